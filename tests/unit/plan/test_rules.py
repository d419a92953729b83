from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.cli import main
from titancheck.plan.expression import MissingFactError, holds, names_in
from titancheck.plan.rules import Rule, rule_table, stack_rules
from titancheck.plan.scenario_file import read_scenarios

PROJECT = Path(__file__).parents[3]


def joined(parts, operators):
    return st.builds("({} {} {})".format, parts, st.sampled_from(operators), parts)


NUMBERS = st.recursive(
    st.sampled_from(["a", "b", "2", "-3"]),
    lambda inner: joined(inner, ["+", "-", "*", "//", "%"]),
    max_leaves=4,
)
COMPARISONS = joined(NUMBERS, ["==", "!=", "<", "<=", ">", ">="]) | NUMBERS.map("({} not in [a, 2])".format)
CONDITIONS = st.recursive(
    COMPARISONS, lambda inner: joined(inner, ["and", "or"]) | inner.map("(not {})".format), max_leaves=3
)


def outcome(function):
    try:
        return function()
    except ZeroDivisionError:
        return "division by zero"


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(CONDITIONS, st.integers(-4, 4), st.integers(-4, 4))
def test_a_condition_means_what_it_means_in_python(text, a, b):
    facts = {"a": a, "b": b}
    assert outcome(lambda: holds(text, facts)) == outcome(lambda: eval(text, dict(facts)))


@pytest.mark.parametrize("text", ["len(a)", "a[0]", "'x'.upper", "2 ** 9", "a = 1", "", "[a for a in b]"])
def test_nothing_else_is_a_condition(text):
    with pytest.raises(ValueError):
        names_in(text)


def test_logic_gives_true_or_false():
    assert holds("(a or b) + (a and b) == 2", {"a": 4, "b": 8})


def test_a_huge_text_is_an_arithmetic_error():
    with pytest.raises(ArithmeticError, match="too long"):
        holds("name * 99999999999 == ''", {"name": "llama"})


def test_a_missing_fact_is_not_false():
    assert holds("a.b == true or unread", {"a.b": True})
    with pytest.raises(MissingFactError, match="unread"):
        holds("a.b == true or unread", {"a.b": False})


@pytest.mark.parametrize(
    ("version", "platform", "role", "binds"),
    [
        ("0.30.0", "cuda", "ffn", True),
        ("0.30.0rc1", "cuda", "ffn", True),
        ("0.4.0", "cuda", "ffn", False),
        ("0.30.0", "npu", "ffn", False),
        ("0.30.0", "cuda", "attention", False),
    ],
)
def test_scope(version, platform, role, binds):
    rule = Rule(
        name="r",
        reason="why",
        require="false",
        versions={"vllm": ">=0.30"},
        platforms=["cuda"],
        roles=["ffn"],
    )
    assert rule.binds({"vllm": version}, platform, role) is binds


def test_the_example_holds_the_table_that_preflight_rules_prints():
    rules = read_scenarios(PROJECT / "examples/afd/scenarios.toml").rules
    assert f"\n\n{rule_table(rules)}\n\n" in (PROJECT / "examples/afd/README.md").read_text("utf-8") + "\n"


def test_preflight_prints_every_rule_of_the_stacks(capsys):
    assert main(["preflight", "--rules"]) == 0
    printed = capsys.readouterr().out
    assert [rule.name for rule in stack_rules() if f"| `{rule.name}` |" not in printed] == []
