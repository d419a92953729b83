import pytest

from titancheck import OverrideDefinitions as Case
from titancheck.cases.loading import load_suite, validate
from titancheck.cases.selection import named, with_needs
from titancheck.errors import UsageError

IMPORT = "from titancheck import OverrideDefinitions\n"


def case(name, **more):
    return Case([[]], "", name, **more)


@pytest.mark.parametrize(
    ("cases", "words"),
    [
        ([case("a"), case("A")], "two cases"),
        *(
            ([case(name)], "folder of its own")
            for name in ("../a", "a/b", "/a", "..", "", "a b", "results.json")
        ),
        ([Case([], "", "a")], "no run"),
        ([Case(["--training.steps 2"], "", "a")], "list of runs"),
        ([Case([["steps"]], "", "a")], "follows no flag"),
        ([case("a", ngpu=0)], "ngpu"),
        ([case("a", checks=[1])], "list of strings"),
        ([case("a", env_vars={"A;B": "1"})], "env_vars"),
        ([case("a", env_vars={"A": 1})], "env_vars"),
        ([case("a", timeout=0)], "timeout"),
        ([case("a", backends=["gpu"])], "unknown backend"),
        ([case("a", parameter_map={"w13": {"dim": 1}})], "parameter_map"),
        ([case("pretrain"), case("b", needs=["pretrian"])], "Did you mean 'pretrain'"),
        ([case("a", needs=["b"]), case("b", needs=["a"])], "need each other"),
    ],
)
def test_malformed_cases_are_refused(cases, words):
    with pytest.raises(UsageError, match=words):
        validate(cases)


def test_one_check_may_stand_alone():
    assert case("a", checks="all").checks == ["all"]


def test_torchtitans_own_style_of_list_loads(tmp_path):
    file = tmp_path / "features.py"
    file.write_text(
        f"{IMPORT}def build_features_test_list():\n return [OverrideDefinitions([[]], 'd', 'n', 4, "
        "skip_rocm_test=True)]"
    )
    assert [(one.test_name, one.ngpu) for one in load_suite(file).cases] == [("n", 4)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = (", r"cases.py:2: SyntaxError"),
        ("def generate_smoke_tests():\n  return [OverrideDefinitions(nam='x')]", r"cases.py:3: TypeError"),
        ("def generate_smoke_tests():\n  pass", "must return a list"),
        ("", "no generate_smoke_tests"),
    ],
)
def test_a_broken_file_is_named_with_its_line(tmp_path, text, words):
    (tmp_path / "cases.py").write_text(IMPORT + text)
    with pytest.raises(UsageError, match=words):
        load_suite(tmp_path / "cases.py")


def test_selection_brings_what_a_case_needs():
    cases = [case("pretrain"), case("sft", needs=["pretrain"]), case("lora", needs=["sft"]), case("other")]
    assert with_needs(cases, named(cases, "lora")) == {"pretrain", "sft", "lora"}
    assert named(cases, "all") == ()
    with pytest.raises(UsageError, match="Did you mean 'lora'"):
        named(cases, "sft,lorra")
