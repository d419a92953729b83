"""Lists in the styles of the trainers' own runners, read by a real worker."""

import pytest

from titancheck.cases.selection import excluded
from titancheck.errors import UsageError
from titancheck.plan.settings import Settings
from titancheck.plan.suites import as_asked, suite_in

PACKAGE = """
from dataclasses import dataclass

@dataclass
class OverrideDefinitions:
    override_args: tuple = ((),)
    test_descr: str = "default"
    test_name: str = "default"
    ngpu: int = 4
    env_vars: object = ()
    configs: tuple = ()
    use_golden: bool = False
    check_loss: bool = False
    check_resume: bool = False
    expected_steps: object = None
    verify_ema_checkpoint: bool = False
    nnodes: int = 1
"""


@pytest.fixture
def read(tmp_path):
    folder = tmp_path / "tests/integration_tests"
    for file, text in {tmp_path / "torchtitan/train.py": "", folder / "__init__.py": PACKAGE}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    (tmp_path / "tests/__init__.py").touch()

    def load(*cases, more="", **flags):
        listed = ", ".join(f"OverrideDefinitions({case})" for case in cases)
        (folder / "features.py").write_text(
            "from tests.integration_tests import OverrideDefinitions\n"
            f"def recipe(): pass\ndef build_features_test_list(): return [{listed}]\n{more}"
        )
        return as_asked(suite_in(folder / "features.py", Settings(), flags), flags)

    return load


def test_variables_may_be_a_mapping_or_words_for_a_shell(read):
    cases = read("test_name='a', env_vars={'A': 1}", """test_name='b', env_vars=['A="x y" B=1=2']""").cases
    assert [case.env_vars for case in cases] == [{"A": "1"}, {"A": "x y", "B": "1=2"}]


def test_each_of_configs_is_a_run_and_overrides_reach_them_all(read):
    (case,) = read("override_args=(), configs=[recipe, recipe]", overrides=["--training.steps", "2"]).cases
    run = ["--module", "tests.integration_tests.features", "--config", "recipe", "--training.steps", "2"]
    assert case.override_args == [run, run]


def test_a_field_that_asks_for_a_verdict_becomes_a_check(read):
    (case,) = read("check_loss=True, check_resume=True, expected_steps=[range(1, 3)], use_golden=True").cases
    assert (case.checks, case.expected_steps) == (["default", "baseline", "resume"], [[1, 2]])


def test_a_fake_process_group_drops_no_verdict_that_was_asked_for(read):
    (case,) = read("check_resume=True, env_vars={'COMM_MODE': 'fake_backend'}").cases
    assert (case.checks, case.ngpu, case.env_vars["NGPU"]) == (["completes", "resume"], 1, "4")


def test_a_field_that_cannot_be_honoured_is_refused_by_name(read):
    suite = read("test_name='a', verify_ema_checkpoint=True, nnodes=2", "test_name='b'")
    assert suite.refusals == {"a": "titancheck cannot honour verify_ema_checkpoint=True, nnodes=2"}


def test_suites_are_chosen_and_cases_excluded_as_by_their_runner(read):
    more = "def build_model_tests_list(): return [OverrideDefinitions(test_name=name) for name in 'bc']"
    cases = read("test_name='a'", more=more, test_suite="models").cases
    assert ([case.test_name for case in cases], excluded(cases, "c")) == (["b", "c"], {"c"})
    with pytest.raises(UsageError, match="Did you mean 'features'"):
        read("test_name='a'", more=more, test_suite="featurs")


def test_a_list_that_fails_is_named_with_its_line(read):
    with pytest.raises(UsageError, match=r"features\.py:4: ModuleNotFoundError"):
        read("", more="import absent_helper")
