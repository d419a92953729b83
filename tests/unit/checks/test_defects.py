import importlib.util
import shutil
from pathlib import Path

import pytest
from fake_records import LAYOUT

from titancheck.checks.defects import load_defects, matching
from titancheck.errors import UsageError
from titancheck.plan.code import is_in_source
from titancheck.plan.rules import stack_rules

PP, DDP = "pp-gradients-not-normalised", "ddp-gradients-averaged-twice"
PINNED = [Path(importlib.util.find_spec(name).origin).parent for name in ("torchtitan", "torchtitan_npu")]


def found_in(source, version, **facts):
    defects = matching(load_defects().values(), {"torchtitan": version}, [source], LAYOUT | facts)
    return [defect.id for defect in defects]


@pytest.mark.parametrize(
    ("version", "degrees", "expected"),
    [
        ("0.2.2", {}, []),
        ("7.0+fork", {"pp": 2}, [PP, "pp-shape-inference-counts-tokens"]),
        ("0.2.2", {"dp_replicate": 2, "dp_shard": 1}, [DDP]),
        ("0.2.2", {"dp_replicate": 2}, []),
    ],
)
def test_a_shipped_defect_binds_its_layouts_whatever_the_version(version, degrees, expected):
    assert found_in(PINNED[0], version, **degrees) == expected


@pytest.mark.parametrize(
    ("old", "new", "stays"),
    [
        ("(losses)) / global_valid_tokens", "(losses))  # / global_valid_tokens\n", False),
        ("(losses)) / global_valid_tokens", "(\nlosses,\n))/global_valid_tokens", True),
    ],
    ids=["mended", "formatted"],
)
def test_a_shipped_defect_follows_its_code(tmp_path, old, new, stays):
    (fork := tmp_path / "torchtitan").mkdir()
    file = Path(shutil.copy(PINNED[0] / "train.py", fork))
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    assert (PP in found_in(fork, "0.2.2", pp=2)) == stays


def test_the_pinned_stacks_hold_the_code_of_every_shipped_defect():
    absent = [one.id for one in load_defects().values() if not (one.code and one.is_in("0", PINNED))]
    assert absent == [
        "gpt-oss-experts-return-bfloat16",
        "gpt-oss-bias-added-per-tp-rank",
        "gpt-oss-bias-gradient-summed-under-tp",
        "cp-shuffles-positions",
        "partial-gradients-not-clipped",
        "split-backward-never-trains-the-last-norm",
        "split-backward-breaks-recomputation",
        "split-backward-loses-the-routing",
        "cut-documents-keep-their-positions",
        "router-input-gradient-summed-twice",
        "tp-needs-sequence-parallelism",
        "npu-v4-cannot-be-validated",
    ]  # of later commits, and of torch 2.10


def test_the_pinned_stacks_hold_the_code_of_every_shipped_rule():
    absent = [rule.name for rule in stack_rules() if not is_in_source(rule.code, PINNED)]
    # torchtitan-npu mends the first, and the second is in torch-npu.
    assert absent == ["profile-fits-its-period", "ring-needs-newer-torch-npu"]


@pytest.fixture
def users(tmp_path):
    def load(text):
        head = '[[defect]]\nid = "x"\nsummary = "x"\npackage = "torchtitan"\nversions = "==0.2.2"\n'
        (tmp_path / "d.toml").write_text(text if text.startswith("[[") else head + text)
        return load_defects([tmp_path / "d.toml"])

    return load


@pytest.mark.parametrize(
    ("when", "holds"),
    [
        ('{ "model.name" = "a|b, !b" }', True),
        ('{ "model.name" = "!A" }', False),
        ('{ tp = "<2", dp_shard = ">=2" }', True),
        ('{ tp = ">1" }', False),
        ('{ "debug.seed" = ">1" }', False),
        ('{ tp = 1, uses_npu = false, "model.converters" = "one,!three", "never.set" = "none" }', True),
        ("\"tp < 2 and 'one' in model.converters\"", True),
        ('"never.set > 1"', False),
    ],
)
def test_a_users_defect_binds_its_versions_and_conditions(users, when, holds):
    defect = users(f'signature = {{ error = "x" }}\nwhen = {when}')["x"]
    facts = LAYOUT | {
        "model.name": "a",
        "uses_npu": False,
        "debug.seed": None,
        "model.converters": ["one", "two"],
    }
    assert bool(matching([defect], {"torchtitan": "0.2.2"}, [], facts)) == holds
    assert not matching([defect], {"torchtitan": "0.2.3"}, [], facts)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f'[[Defect]]\nid = "{PP}"\nfixed = true', "1: unknown key 'Defect'. Did you mean 'defect'"),
        (f'[[defect]]\nid = "{PP.upper()}"\nfixed = true', f"2: no known defect .* Did you mean '{PP}'"),
        (f'[[defect]]\nid = "{PP}"\nfixed = "false"', "3: .*true or false"),
        ('signature = { eror = "x" }', "6: unknown key 'eror'. Did you mean 'error'"),
        ('signature = { error = "(" }', "6: .*no regular expression"),
        ('signature = { gradient_factor = "1/dp" }', "6: .*Write a degree"),
        ('signature = { error = "x" }\nwhen = { dp_shrad = "1" }', "7: .*Did you mean 'dp_shard'"),
        ('signature = { error = "x" }\nwhen = { tp = "<<" }', "7: .*no condition"),
    ],
)
def test_a_mistake_is_named_with_its_line(users, text, words):
    with pytest.raises(UsageError, match=f"d.toml:{words}"):
        users(text)


def test_a_misspelt_key_of_the_config_is_an_error(users):
    defect = users('signature = { error = "x" }\nwhen = "training.seq_lem > 1"')["x"]
    with pytest.raises(UsageError, match=r"Did you mean 'training\.seq_len'"):
        matching([defect], {"torchtitan": "0.2.2"}, [], {"training.seq_len": 2})


def test_a_project_can_withdraw_a_defect_that_it_fixed(tmp_path):
    (tmp_path / "d.toml").write_text(f'[[defect]]\nid = "{PP}"\nfixed = true')
    assert load_defects().keys() - load_defects([tmp_path / "d.toml"]).keys() == {PP}


def test_a_malformed_entry_is_refused(tmp_path):
    (tmp_path / "d.toml").write_text('[[defect]]\nid = "x"')
    with pytest.raises(UsageError, match="malformed"):
        load_defects([tmp_path / "d.toml"])
