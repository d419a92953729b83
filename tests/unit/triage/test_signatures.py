import pytest

from titancheck.errors import UsageError
from titancheck.triage.engine import diagnose_text
from titancheck.triage.signatures import load_signatures

OWN = (
    "[[signature]]\nname = 'quota'\nclass = 'environment'\npattern = 'lease expired'\nadvice = 'Renew it.'\n"
)


def load(tmp_path, text):
    (tmp_path / "own.toml").write_text(text)
    return load_signatures([tmp_path / "own.toml"])


def test_a_projects_signature_comes_before_the_built_in_ones(tmp_path):
    log = "RuntimeError: lease expired, CUDA out of memory"
    assert diagnose_text(log).kind == "out_of_memory"
    found = diagnose_text(log, load(tmp_path, OWN))
    assert (found.kind, found.advice, found.signature) == ("environment", "Renew it.", "quota")


def test_the_same_name_replaces_a_built_in(tmp_path):
    signatures = load(tmp_path, OWN.replace("quota", "disk-full"))
    assert diagnose_text("OSError: No space left on device", signatures).kind == "unknown"


def test_noise_silences_an_error(tmp_path):
    signatures = load(
        tmp_path, "[[signature]]\nname = 'exporter'\nrole = 'noise'\npattern = ['metrics push']"
    )
    log = "ConnectionError: metrics push failed"
    assert diagnose_text(log).failed
    assert not diagnose_text(log, signatures).failed


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN.replace("advice", "advise"), "Did you mean 'advice'"),
        (OWN.replace("environment", "enviroment"), "Did you mean 'environment'"),
        (OWN.replace("advice = 'Renew it.'", ""), "'advice' is missing"),
        (OWN.replace("lease", "(?<!x)"), "bad pattern"),
        (OWN.replace("lease expired", "a|"), "matches an empty line"),
        (OWN.replace("'lease expired'", "[1]"), "text in quotes"),
        (OWN + "transient = 'yes'", "true or false"),
        (OWN.replace("environment", "numerics") + "transient = true", "would hide"),
        (OWN.replace("[[signature]]", "[signature]"), "must be a list"),
        ("format = 2\n" + OWN, "Upgrade"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, text, message):
    with pytest.raises(UsageError, match=f"own.toml.*{message}"):
        load(tmp_path, text)
