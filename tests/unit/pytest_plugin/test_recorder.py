import errno
import json

import pytest

import titancheck.pytest_plugin.front  # noqa: F401 (pytester forgets imports, and native modules load once)
from titancheck.cli import main
from titancheck.pytest_plugin import recorder
from titancheck.report.write import holding

CASES = "from titancheck import OverrideDefinitions as Case\ndef generate_smoke_tests():\n    return [{}]\n"


def recorded(pytester):
    return json.loads((pytester.path / "out/results.json").read_text())


def test_plain_tests_become_results(pytester):
    pytester.makepyfile(
        """
        import pytest
        @pytest.fixture
        def leaky():
            yield
            raise OSError("in teardown")
        def test_passes(record_property): record_property("layouts", ["tp=2"])
        def test_fails(): assert 1 == 2
        def test_leaks(leaky): pass
        def test_skips(): pytest.skip("needs an NPU")
        def test_known(): pytest.xfail("a defect")
        """
    )
    assert pytester.runpytest("--titancheck-out=out").ret == 1
    cases = recorded(pytester)["cases"]
    assert [case["status"] for case in cases] == ["passed", "failed", "failed", "not_run", "known_defect"]
    assert (cases[0]["evidence"]["layouts"], cases[3]["reason"]) == (["tp=2"], "needs an NPU")


def test_a_plain_tests_time_includes_setting_up_its_fixtures(pytester):
    pytester.makeconftest(
        """
        import pytest
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_makereport():
            report = yield
            report.duration = {"setup": 200, "call": 3, "teardown": 0}[report.when]
            return report
        """
    )
    pytester.makepyfile("def test_one(): pass\ndef test_two(): pass")
    assert pytester.runpytest("--titancheck-out=out").ret == 0
    assert [case["seconds"] for case in recorded(pytester)["cases"]] == [203, 203]


def test_an_interrupted_session_is_incomplete_and_keeps_its_results(pytester):
    pytester.makepyfile("def test_one(): pass\ndef test_two(): raise KeyboardInterrupt")
    assert pytester.runpytest("--titancheck-out=out", no_reraise_ctrlc=True).ret == 2
    assert (recorded(pytester)["complete"], len(recorded(pytester)["cases"])) == (False, 1)


def test_a_second_session_keeps_out_of_a_folder_that_is_in_use(pytester):
    pytester.makepyfile(
        test_second="def test_two(): pass",
        test_first="""
        import subprocess, sys
        def test_one():
            command = [sys.executable, "-m", "pytest", "test_second.py", "--titancheck-out=out"]
            second = subprocess.run(command, capture_output=True, text=True)
            assert second.returncode == 4 and "another run is using" in second.stderr
        """,
    )
    assert pytester.runpytest("test_first.py", "--titancheck-out=out").ret == 0
    assert [case["name"] for case in recorded(pytester)["cases"]] == ["test_first.py::test_one"]
    assert pytester.runpytest("test_second.py", "--titancheck-out=out").ret == 0


def test_a_session_of_skips_is_not_green(pytester):
    pytester.makepyfile("import pytest\ndef test_one(): pytest.skip('no')")
    assert pytester.runpytest("--titancheck-out=out").ret == 5


def test_missing_evidence_fails_a_passing_session(pytester, monkeypatch):
    monkeypatch.setenv("TITANCHECK_REQUIRE", "npu")
    pytester.makepyfile("def test_one(): pass")
    assert pytester.runpytest("--titancheck-out=out").ret == 1


def test_cases_are_items_that_k_selects(pytester):
    pytester.makepyfile(test_cases=CASES.format("Case([[]], '', 'fsdp'), Case([[]], '', 'tp')"))
    pytester.runpytest("--collect-only", "-q", "-k", "tp").stdout.fnmatch_lines(
        ["test_cases.py::tp", "*1/2*"]
    )


def test_duplicate_names_are_bad_usage_under_plain_pytest(pytester):
    pytester.makepyfile(test_cases=CASES.format("Case([[]], '', 'a'), Case([[]], '', 'a')"))
    done = pytester.runpytest()
    assert done.ret == 4
    assert "Traceback" not in done.stdout.str()


def test_a_strangers_function_of_the_same_name_is_not_called(pytester):
    pytester.makepyfile("def generate_smoke_tests(): raise SystemExit\ndef test_one(): pass")
    pytester.runpytest().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("case", "flags", "code", "words"),
    [
        ("Case([[]], '', 'fsdp')", ["--test_name", "fdsp"], 4, "Did you mean 'fsdp'"),
        ("Case([[]], '', 'a')", ["--config_path", "absent.toml"], 4, "cannot read"),
        ("Case([[]], '', 'a', checks=['partiy'])", [], 4, "Did you mean 'parity'"),
        ("Case([[]], '', 'a')", ["--launcher", "worm"], 4, "Did you mean 'warm'"),
        ("Case([[]], '', 'a')", ["--test_name", "a", "-k", "b"], 1, "another option left it out"),
        ("Case([[]], '', 'a', disabled=True)", [], 5, "nothing ran"),
        ("Case([[]], '', 'a', 8)", ["--test_name", "a", "--ngpu", "2"], 1, "asked for by name"),
    ],
)
def test_run_never_exits_0_without_running(pytester, capsys, case, flags, code, words):
    file = pytester.makepyfile(cases=CASES.format(case))
    assert main(["run", "out", "--cases", str(file), "--backend", "cpu", *flags]) == code
    printed = "".join(capsys.readouterr())
    assert words in printed
    assert "Traceback" not in printed


def test_run_takes_cases_that_another_module_makes(pytester):
    pytester.makepyfile(maker=CASES.format("Case([[]], '', 'a', disabled=True)"))
    file = pytester.makepyfile(
        cases="import maker\ndef generate_smoke_tests(): return maker.generate_smoke_tests()"
    )
    main(["run", "out", "--cases", str(file), "--backend", "cpu"])
    assert [case["name"] for case in recorded(pytester)["cases"]] == ["a"]


def test_pytest_addopts_drops_no_case(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k nothing")
    file = pytester.makepyfile(cases=CASES.format("Case([[]], '', 'a', disabled=True)"))
    main(["run", "out", "--cases", str(file), "--backend", "cpu"])
    assert [case["name"] for case in recorded(pytester)["cases"]] == ["a"]


def test_reports_are_not_rewritten_after_every_case(pytester, monkeypatch):
    sizes, write = [], recorder.write_reports
    monkeypatch.setattr(
        recorder,
        "write_reports",
        lambda *given, **how: (sizes.append(len(given[0].cases)), write(*given, **how)),
    )
    monkeypatch.setattr(recorder, "_SAVING_SHARE", 1e-9)
    file = pytester.makepyfile(
        cases=CASES.format("Case([[]], '', f'c{n}', disabled=True) for n in range(50)")
    )
    main(["run", "out", "--cases", str(file), "--backend", "cpu"])
    assert len(sizes) <= 4 and sizes[-1] == 50


def test_a_write_that_fails_is_no_bug_of_ours(pytester, monkeypatch, capsys):
    def full(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded", "test.log")

    monkeypatch.setattr("titancheck.runner.session.Session.preflight", lambda *_: [])
    monkeypatch.setattr("titancheck.runner.session.judge", full)
    file = pytester.makepyfile(cases=CASES.format("Case([[]], '', 'a')"))
    assert main(["run", "out", "--cases", str(file), "--backend", "cpu"]) == 4
    assert "cannot use test.log: Disk quota exceeded" in capsys.readouterr().err


def test_a_cases_file_in_utf_16_is_named_as_that(pytester, capsys):
    (pytester.path / "cases.py").write_text(CASES.format(""), "utf-16")
    assert main(["list", "--cases", "cases.py"]) == 4
    assert "Save it as UTF-8" in capsys.readouterr().err


def test_xdists_workers_keep_out_of_a_folder_that_is_in_use(pytester):
    pytester.makepyfile(test_cases=CASES.format("Case([[]], '', 'a', disabled=True)"))
    with holding(pytester.path / "test_reports/pytest"):
        done = pytester.runpytest_subprocess("-n", "1")
    assert done.ret != 0 and "another run is using" in done.stdout.str()
