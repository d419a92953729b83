"""The workflows of `init`, against what GitHub and GitLab do with them."""

import re
import subprocess
from fnmatch import fnmatchcase

import pytest
import yaml

from titancheck.commands.init import DATA


def template(name):
    return yaml.safe_load(re.sub(r"@[A-Z]+@", '""', (DATA / "init" / name).read_text()))


@pytest.mark.parametrize("job", ["nightly", "device"])
def test_a_case_with_a_dot_in_its_name_is_not_uploaded_with_its_checkpoints(job):
    github = template("github.yml")["jobs"][job]["steps"][-1]["with"]["path"].split()
    gitlab = template("gitlab.yml")[f"titancheck-{job}"]["artifacts"]["paths"]
    for paths in (github, gitlab):
        names = [path.rpartition("/")[2] for path in paths]
        assert "results.json" in names
        assert not any(fnmatchcase("deepseek_v3.2", name) for name in names)


@pytest.mark.parametrize(
    ("labels", "accepts"),
    [("numbers-change", True), ("a,numbers-change,b", True), ("no-numbers-change", False)],
)
def test_only_the_whole_label_accepts_a_change(labels, accepts):
    rule = template("gitlab.yml")["titancheck-cpu"]["rules"][0]["if"]
    assert bool(re.search(rule.split("/")[1], labels)) == accepts


@pytest.mark.parametrize(
    ("against", "target", "expected"),
    [("base", "", "base"), ("base", "tip", "tip"), ("", "tip", ""), ("mine", "tip", "mine")],
)
def test_a_merged_result_is_held_against_the_commit_it_was_merged_into(against, target, expected):
    step = template("gitlab.yml")["titancheck-cpu"]["script"][-2]
    env = {
        "TITANCHECK_AGAINST": against,
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": "base",
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target,
    }
    script = f'{step}\nprintf %s "$TITANCHECK_AGAINST"'
    assert subprocess.check_output(["/bin/sh", "-ec", script], env=env, text=True) == expected


@pytest.mark.parametrize("name", ["cpu", "nightly", "device"])
def test_a_gitlab_job_that_hangs_has_time_left_to_upload(name):
    job = template("gitlab.yml")[f"titancheck-{name}"]
    count, unit = job["timeout"].split()
    minutes = int(count) * {"minutes": 1, "hours": 60}[unit]
    assert int(job["variables"]["RUNNER_SCRIPT_TIMEOUT"].removesuffix("m")) < minutes
