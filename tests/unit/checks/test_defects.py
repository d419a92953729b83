import importlib.util
import shutil
from pathlib import Path

import pytest
from fake_records import LAYOUT

from titancheck.checks.defects import Defect, load_defects, matching
from titancheck.errors import UsageError
from titancheck.plan.code import holds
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
    assert [one.id for one in load_defects().values() if not (one.code and one.is_in("0", PINNED))] == []


def test_the_pinned_stacks_hold_the_code_of_every_shipped_rule():
    assert [rule.name for rule in stack_rules() if not holds(rule.code, PINNED)] == []


@pytest.mark.parametrize(
    ("version", "model", "binds"), [("0.2.2", "a", True), ("0.2.3", "a", False), ("0.2.2", "b", False)]
)
def test_a_users_defect_binds_its_versions_and_conditions(version, model, binds):
    defect = Defect("x", "x", "torchtitan", {}, {"model.name": "a|b, !b"}, versions="==0.2.2")
    assert bool(matching([defect], {"torchtitan": version}, [], {"model.name": model})) == binds


def test_a_project_can_withdraw_a_defect_that_it_fixed(tmp_path):
    (tmp_path / "d.toml").write_text(f'[[defect]]\nid = "{PP}"\nfixed = true')
    assert load_defects().keys() - load_defects([tmp_path / "d.toml"]).keys() == {PP}


def test_a_malformed_entry_is_refused(tmp_path):
    (tmp_path / "d.toml").write_text('[[defect]]\nid = "x"')
    with pytest.raises(UsageError, match="malformed"):
        load_defects([tmp_path / "d.toml"])
