import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.cases.arguments import Override, parse_overrides, to_argv
from titancheck.errors import UsageError

KEYS = st.from_regex(r"[a-z]{1,6}\.[a-z][a-z_]{0,8}", fullmatch=True)
VALUES = st.text(min_size=1, max_size=12).filter(
    lambda text: text.strip() and not text.lstrip().startswith("--")
)


@pytest.mark.parametrize(
    "written", [["--a.b_c 2"], ["--a.b_c=2"], ["--a.b_c", "2"], ["--a.b-c 2"], [" --a.b_c  2 ", ""]]
)
def test_spellings_agree(written):
    assert parse_overrides(written) == (Override("a.b_c", ("2",)),)


def test_the_subcommand_of_torchtitan_0_3_is_no_value():
    assert parse_overrides(["--compile.enable activation-checkpoint:memory-budget"]) == (
        Override("compile.enable", ()),
        Override("activation_checkpoint.mode", ("memory_budget",)),
    )


def test_one_string_may_hold_several_flags():
    assert to_argv(parse_overrides(["--a.on --b.n 2 --c.path 'x y'"])) == [
        "--a.on",
        "--b.n",
        "2",
        "--c.path",
        "x y",
    ]


@pytest.mark.parametrize("written", [["--a.b", "x y; $(z)"], ["--a.b=x y; $(z)"], ["--a.b 'x y; $(z)'"]])
def test_shell_syntax_stays_text(written):
    assert parse_overrides(written)[0].values == ("x y; $(z)",)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.tuples(KEYS, st.lists(VALUES.filter(lambda text: " --" not in text), max_size=1)), max_size=4)
)
def test_the_trainers_argv_reads_back_the_same(pairs):
    overrides = tuple(Override(key, tuple(values)) for key, values in pairs)
    assert parse_overrides(to_argv(overrides)) == overrides


@pytest.mark.parametrize(
    ("written", "words"), [(["training.steps 2"], "follows no flag"), (["--a.b 'x"], "own string")]
)
def test_unreadable_arguments_name_the_fix(written, words):
    with pytest.raises(UsageError, match=words):
        parse_overrides(written)
