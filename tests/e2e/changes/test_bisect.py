"""titancheck bisect, over commits of a copy of the trainer."""

import re

from planting import SMALL
from repository import Repository

from titancheck.plan.fingerprint import digest_paths

MODEL = "models/llama3/model/model.py"
HARMLESS = ("train.py", "Training starts", "Training starts, ")
GELU = (MODEL, "F.silu(self.w1(x))", "F.gelu(self.w1(x))")


def bisect(fork, good):
    before = digest_paths([fork.root])
    said = fork.titancheck("bisect", good, "--ngpu=1", "--checks=unchanged", "--", *SMALL.split(), code=1)
    assert digest_paths([fork.root]) == before
    return said


def test_among_eight_commits_it_names_the_one_in_four_comparisons(tmp_path):
    fork = Repository(tmp_path)
    good = fork.git("rev-parse", "HEAD")
    commits = [fork.commit(f"commit {at}", GELU if at == 5 else HARMLESS) for at in range(8)]
    said = bisect(fork, good)
    assert len(re.findall(r"unchanged (?:passes|fails)$", said, re.MULTILINE)) == 4
    commit, place, file = said.splitlines()[-3:]
    assert commit == f"first bad commit: {commits[5][:9]} (commit 5)"
    assert place == "place: layers.0.feed_forward"
    assert re.fullmatch(rf"file: torchtitan/{MODEL}:\d+", file)


def test_it_steps_over_a_commit_that_cannot_run(tmp_path):
    fork = Repository(tmp_path)
    good = fork.git("rev-parse", "HEAD")
    fork.commit("break it", (MODEL, "self.wo(output)", "self.wo(outptu)"))
    fork.commit("mend it", (MODEL, "outptu", "output"))
    guilty = fork.commit("use GELU", GELU)
    said = bisect(fork, good)
    assert "(break it): stepped over, since it cannot run" in said
    assert f"first bad commit: {guilty[:9]}" in said
