import pytest

from titancheck.errors import UsageError
from titancheck.triage.engine import diagnose_text
from titancheck.triage.signatures import load_signatures

SIGN = "[[signature]]\nname = '{0}'\nclass = '{0}'\nrole = 'evidence'\npattern = 'ledger'\nweight = {1}\n"


def raised(message, function="run", statement="call()"):
    return f'  File "lib.py", line 7, in {function}\n    {statement}\n{message}'


def load(tmp_path, text):
    (tmp_path / "own.toml").write_text(text)
    return load_signatures([tmp_path / "own.toml"])


@pytest.mark.parametrize(
    ("kind", "log"),
    [
        ("code", raised("AssertionError", "forward", "assert x.shape == y.shape")),
        ("config", raised("AssertionError", "__init__", "assert config.layers > 0")),
        ("checkpoint", raised("AssertionError", "load_checkpoint", "assert found")),
        ("data", raised("AssertionError: the dataset has no rows")),
        ("rendezvous", "[ERROR] agent: host not found"),
        ("unknown", raised("ValueError: no")),
    ],
)
def test_signs_add_up(kind, log):
    assert diagnose_text(log).kind == kind


def test_the_advice_says_that_the_class_was_weighed():
    assert "No signature knows this error" in diagnose_text(raised("KeyError: 'x'")).advice


@pytest.mark.parametrize(
    ("data", "device", "kind"), [(3, 2, "data"), (2, 3, "device"), (3, 3, "unknown"), (1.5, 1, "unknown")]
)
def test_a_tie_or_too_little_gives_no_class(tmp_path, data, device, kind):
    signatures = load(tmp_path, SIGN.format("data", data) + SIGN.format("device", device))
    found = diagnose_text("RuntimeError: the ledger is off", signatures)
    assert (found.kind, found.cause) == (kind, "RuntimeError: the ledger is off")


def test_evidence_alone_fails_no_log(tmp_path):
    assert not diagnose_text("the ledger is off", load(tmp_path, SIGN.format("data", 9))).failed


def test_a_projects_fallback_comes_before_the_evidence(tmp_path):
    own = "[[signature]]\nname='a'\nclass='data'\nrole='fallback'\npattern='^TypeError'\nadvice='Look.'"
    assert diagnose_text(raised("TypeError: x"), load(tmp_path, own)).advice == "Look."


def test_evidence_needs_a_class(tmp_path):
    with pytest.raises(UsageError, match="'class' is missing"):
        load(tmp_path, SIGN.format("data", 1).replace("class = 'data'\n", ""))
