import pytest
from fake_records import LAYOUT

from titancheck.checks.defects import Defect, load_defects, matching
from titancheck.errors import UsageError

PP, DDP = "pp-gradients-not-normalised", "ddp-gradients-averaged-twice"


@pytest.mark.parametrize(
    ("version", "degrees", "expected"),
    [
        ("0.2.2", {}, []),
        ("0.2.2+copy", {"pp": 2}, [PP, "pp-shape-inference-counts-tokens"]),
        ("0.2.3", {"pp": 2}, []),
        ("0.2.2", {"dp_replicate": 2, "dp_shard": 1}, [DDP]),
        ("0.2.2", {"dp_replicate": 2}, []),
    ],
)
def test_a_defect_binds_its_versions_and_layouts(version, degrees, expected):
    found = matching(load_defects().values(), {"torchtitan": version}, LAYOUT | degrees)
    assert [defect.id for defect in found] == expected


@pytest.mark.parametrize(("model", "holds"), [("a", True), ("b", False), ("c", False)])
def test_a_condition_may_name_alternatives(model, holds):
    defect = Defect("x", "x", "torchtitan", "==0.2.2", {}, {"model.name": "a|b, !b"})
    assert bool(matching([defect], {"torchtitan": "0.2.2"}, {"model.name": model})) == holds


def test_a_project_can_withdraw_a_defect_that_it_fixed(tmp_path):
    (tmp_path / "d.toml").write_text(f'[[defect]]\nid = "{PP}"\nfixed = true')
    assert load_defects().keys() - load_defects([tmp_path / "d.toml"]).keys() == {PP}


def test_a_malformed_entry_is_refused(tmp_path):
    (tmp_path / "d.toml").write_text('[[defect]]\nid = "x"')
    with pytest.raises(UsageError, match="malformed"):
        load_defects([tmp_path / "d.toml"])
