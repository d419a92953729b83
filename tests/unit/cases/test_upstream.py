import sys

import pytest

from titancheck.cases.arguments import parse_overrides
from titancheck.cases.upstream import find_checkout, upstream_cases
from titancheck.errors import UsageError

FILES = {
    "base_config.toml": "",
    "__init__.py": """
import dataclasses
OverrideDefinitions = dataclasses.make_dataclass(
    "Case", ["override_args", "test_descr", "test_name", ("ngpu", int, 4), ("disabled", bool, False)]
)""",
    "features.py": """
from tests.integration_tests import OverrideDefinitions as Case
def build_features_test_list():
    load = "--checkpoint.initial_load_path artifacts-to-be-uploaded/resume/saved/step-10/"
    second = ["--training.steps 20", load, "--a.csv ./tests/assets/a.csv"]
    return [
        Case([["--compile.enable"], second], "two", "resume"),
        Case([[]], "off", "off", disabled=True),
        Case([["--model.converters quantize.linear.float8"]], "float8", "float8"),
    ]""",
    "models.py": """
from tests.integration_tests import OverrideDefinitions as Case
def build_model_tests_list():
    return [Case([["--activation_checkpoint.mode 'none'"]], "moe", "moe", 8)]""",
}


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "third_party/torchtitan"
    (folder / "tests/integration_tests").mkdir(parents=True)
    for name, text in FILES.items():
        (folder / "tests/integration_tests" / name).write_text(text)
    return folder


def last_run(case):
    return {override.key: override.values for override in parse_overrides(case.override_args[-1])}


def test_a_device_runs_the_case_as_written_but_for_its_paths(checkout):
    [case] = upstream_cases(checkout, "npu", names="resume")
    assert (case.ngpu, case.test_descr, len(case.override_args)) == (4, "two", 2)
    assert last_run(case) == {
        "training.steps": ("20",),
        "checkpoint.initial_load_path": ("{dump}/saved/step-10/",),
        "a.csv": (str(checkout / "tests/assets/a.csv"),),
    }


def test_a_cpu_runs_a_smaller_case_and_says_so(checkout):
    [case] = upstream_cases(checkout, "cpu", names="resume")
    run = last_run(case)
    assert (run["training.steps"], run["training.seq_len"]) == (("8",), ("32",))
    assert run["checkpoint.initial_load_path"] == ("{dump}/saved/step-4/",)
    assert "seq_len 32" in case.test_descr
    assert "aot_eager" in case.test_descr


def test_what_cannot_run_has_a_reason(checkout):
    reasons = {case.test_name: case.reason for case in upstream_cases(checkout, "cpu") if case.disabled}
    assert reasons == {"off": "upstream has disabled it"}
    assert upstream_cases(checkout, "cpu", names="float8")[0].packages == ["torchao"]


def test_reading_leaves_no_trace(checkout):
    before = sys.modules.get("tests")
    assert [case.test_name for case in upstream_cases(checkout, "cpu", suite="models")] == ["moe"]
    assert sys.modules.get("tests") is before
    assert "tests.integration_tests" not in sys.modules
    assert not list(checkout.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"suite": "feature"}, "Did you mean 'features'"),
        ({"names": "moe,resum"}, "Did you mean 'resume'"),
        ({"suite": "features", "names": "moe"}, "upstream's features suite lacks"),
    ],
)
def test_an_unknown_choice_is_refused(checkout, choice, message):
    with pytest.raises(UsageError, match=message):
        upstream_cases(checkout, "cpu", **choice)


def test_a_list_of_another_version_is_refused(checkout):
    (checkout / "tests/integration_tests/models.py").write_text("import recipes_of_tomorrow")
    with pytest.raises(UsageError, match=r"models\.py.*recipes_of_tomorrow"):
        upstream_cases(checkout, "cpu")


def test_the_variable_wins_over_the_clone_even_when_wrong(checkout, tmp_path, monkeypatch):
    monkeypatch.delenv("TORCHTITAN_DIR", raising=False)
    assert find_checkout(tmp_path) == checkout
    monkeypatch.setenv("TORCHTITAN_DIR", str(tmp_path))
    with pytest.raises(UsageError, match="TORCHTITAN_DIR is"):
        find_checkout(tmp_path)


def test_torchtitan_npu_compiles_on_an_npu_only_and_with_its_converter(checkout):
    [case] = upstream_cases(checkout, "npu", npu_stack=True, names="resume")
    assert last_run(case)["model.converters"] == ("npu_bypass_triton_codegen",)
    with pytest.raises(UsageError, match="'resume', which cannot run here: torchtitan-npu compiles"):
        upstream_cases(checkout, "cpu", npu_stack=True, names="resume")
