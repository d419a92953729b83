import pytest

from titancheck.pytest_plugin.distributed_outcomes import SILENT, STUCK, Outcome, merge

PASSED = Outcome("passed")


def test_the_first_failure_leads_and_equal_ones_are_shown_once():
    echo = Outcome("failed", "connection closed", "echo's trace", order=2)
    merged = merge({0: echo, 1: echo, 2: PASSED, 3: Outcome("failed", "planted", "cause's trace", order=1)})
    assert (merged.status, merged.summary) == ("failed", "rank 3: planted")
    assert merged.detail.endswith("--- rank 3 ---\ncause's trace\n\n--- ranks 0, 1 ---\necho's trace")


@pytest.mark.parametrize("status", ["failed", STUCK, SILENT])
def test_no_skip_hides_a_rank_in_trouble(status):
    assert merge({0: Outcome("skipped", "later"), 1: Outcome(status, "trouble", order=9)}).status == "failed"


def test_a_test_passes_only_if_it_ran_everywhere():
    assert merge({0: PASSED, 1: PASSED}).status == "passed"
    assert merge({0: PASSED, 1: Outcome("skipped", "no")}) == Outcome("skipped", "rank 1: no")


def test_without_torchrun_a_marked_test_says_how_to_run_it(pytester):
    pytester.makepyfile("""
        import pytest

        @pytest.mark.distributed(dp=2, tp=2)
        def test_marked():
            raise AssertionError

        def test_plain(world_size, rank):
            assert (world_size, rank) == (1, 0)
    """)
    result = pytester.runpytest("-rs")
    result.assert_outcomes(passed=1, skipped=1)
    result.stdout.fnmatch_lines(["*needs 4 ranks, not 1: torchrun --nproc_per_node=4*"])


@pytest.mark.parametrize("arguments", ["0", "'two'", "4, tp=2", "2, 2"])
def test_a_malformed_marker_is_a_usage_error(arguments, pytester):
    pytester.makepyfile(f"import pytest\n@pytest.mark.distributed({arguments})\ndef test_it(): pass")
    result = pytester.runpytest()
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*test_it: the distributed marker takes*"])
