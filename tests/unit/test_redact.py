import pytest

from titancheck.worker.redact import is_secret, redact

SECRET_NAMES = (
    "HF_TOKEN WANDB_API_KEY AWS_SECRET_ACCESS_KEY PGPASSWORD db_pass OBS_SK CI_JOB_JWT npmAuthToken"
)
PLAIN_NAMES = (
    "TOKENIZERS_PARALLELISM MAX_TOKENS EOS_TOKEN HF_TOKEN_PATH PWD OLDPWD PATH SSH_AUTH_SOCK GIT_AUTHOR_NAME "
    "KEYBOARD TASK_QUEUE_ENABLE BYPASS_CACHE"
)


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_value_of_a_secret_variable_is_masked(name):
    assert is_secret(name)
    assert redact("got s3cr3t-value, twice s3cr3t-value", {name: "s3cr3t-value"}) == "got ***, twice ***"


@pytest.mark.parametrize("name", PLAIN_NAMES.split())
def test_other_variables_stay(name):
    assert not is_secret(name, "some-value")
    assert redact("got some-value", {name: "some-value"}) == "got some-value"


def test_switches_and_short_values_do_not_shred_the_text():
    env = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "DB_PASSWORD": "test"}
    assert redact("step 1: test.log DB_PASSWORD=test", env) == "step 1: test.log DB_PASSWORD=***"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("https://me:p@ss@example.org/a@b", "https://***@example.org/a@b"),
        ("https://example.org/?a=1&access_token=abc&b=2", "https://example.org/?a=1&access_token=***&b=2"),
        ("Authorization: Bearer " + "a" * 20, "Authorization: Bearer ***"),
        ("using ghp_" + "x" * 36, "using ***"),
    ],
)
def test_credentials_are_known_by_their_form(text, clean):
    assert redact(text, {}) == clean
    assert is_secret("ANYTHING", text)
    assert not is_secret("REMOTE", "ssh://git@example.org/repo")


def test_other_spellings_of_a_value():
    env = {"DEPLOY_KEY": "first line/of it\nsecond line", "A_TOKEN": "first line"}
    assert redact("first line/of it | second line | first line/of it\\nsecond line", env) == "*** | *** | ***"
    assert redact("first%20line", env) == "***"
