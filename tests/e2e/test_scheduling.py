"""The pool, the cache, shards, --changed-since and --base, in real runs over a git copy of torchtitan."""

import itertools
import json
import os

import pytest
from planting import results_in
from repository import Repository

from titancheck.launch.host import usable_cores
from titancheck.plan.fingerprint import digest_paths

CASES = """
from titancheck import OverrideDefinitions as Case

def generate_smoke_tests():
    short = "--training.steps 2"
    return [
        Case([[short]], "", "llama", ngpu=1, checks=[]),
        Case([[short, "--model.name qwen3"]], "", "qwen", ngpu=1, checks=[]),
        Case([[short]], "", "fsdp", checks=["parity"]),
        *(Case([[short]], "", name, checks=[]) for name in ("one", "two")),
        Case([[short, "--training.dataloader.num_workers 1"]], "", "worker", ngpu=1, checks=[]),
        Case([[short, "--experimental.custom_import hooks"]], "", "hooked", checks=["parity"]),
    ]
"""
HOOKS = """
import os
from torchtitan.models.llama3.model.model import FeedForward

if os.environ.get("WORLD_SIZE") == "1":
    from plain_path import FACTOR

    FeedForward.forward = lambda self, x, stock=FeedForward.forward: FACTOR * stock(self, x)
"""
QWEN = "models/qwen3/model/model.py"
LLAMA = "models/llama3/model/model.py"


class Fork(Repository):
    def __init__(self, home):
        super().__init__(home)
        (home / "cases.py").write_text(CASES)

    def end_forward_with(self, file, statement):
        path = self.root / "torchtitan" / file
        before, _, after = path.read_text().rpartition("return output")
        path.write_text(before + statement + after)

    def run(self, names, *options, code=0):
        command = ["titancheck", "run", "out", "--cases", "cases.py", "--test_name", names, *options]
        return self.finish(self.start(*command), code)

    def results(self, out="out"):
        return results_in(self.home / out)


@pytest.fixture
def fork(tmp_path):
    return Fork(tmp_path)


def assert_no_core_was_shared(*results):
    spans = [span for cases in results for case in cases.values() for span in case["spans"]]
    assert len(spans) > 1 and all(set(span["devices"]) <= set(usable_cores()) for span in spans)
    for one, other in itertools.combinations(spans, 2):
        if set(one["devices"]) & set(other["devices"]):
            assert min(one["end"], other["end"]) - max(one["start"], other["start"]) < 0.1


def test_two_shards_share_the_pool_and_merge(fork):
    command = ["titancheck", "run", "--cases", "cases.py", "--test_name", "llama,qwen,one,two"]
    durations = {
        "titancheck": "durations",
        "format": 1,
        "seconds": {"llama": 9, "qwen": 1, "one": 2, "two": 3},
    }
    (fork.home / "cases.durations.json").write_text(json.dumps(durations))
    for process in [fork.start(*command, f"out/{i}", "--shard", f"{i}/2") for i in (1, 2)]:
        fork.finish(process, 0)
    assert [sorted(fork.results(f"out/{i}")) for i in (1, 2)] == [["llama"], ["one", "qwen", "two"]]
    assert_no_core_was_shared(fork.results("out/1"), fork.results("out/2"))

    fork.finish(fork.start("titancheck", "report", "out/1", "out/2", "--out", "all"), 0)
    assert len(fork.results("all")) == 4
    assert "shard 1/2 is missing" in fork.finish(fork.start("titancheck", "report", "out/2"), 1)


def test_xdist_workers_share_the_pool_and_their_durations_are_saved(fork):
    fork.run("one,two", "-n", "2", "--save-durations")
    assert_no_core_was_shared(fork.results())
    assert sorted(json.loads((fork.home / "cases.durations.json").read_text())["seconds"]) == ["one", "two"]


def test_an_edit_never_meets_a_stale_reference(fork):
    def from_cache():
        fork.run("fsdp", "--stack-coverage")
        assert (fork.home / "out/fsdp/runs/reference/coverage.rank0").exists()
        return "from the cache" in (fork.home / "out/fsdp/test.log").read_text()

    assert [from_cache(), from_cache()] == [False, True]
    # Other numbers from a file of the same size and age: against the old reference, parity would fail.
    stat = (path := fork.root / "torchtitan" / LLAMA).stat()
    fork.end_forward_with(LLAMA, "return 2*output")
    path.write_text(path.read_text().replace("# Copyright", "# Copyrig", 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert not from_cache()


def test_what_only_a_reference_or_a_loaders_worker_runs_is_not_stale(fork):
    (fork.home / "hooks.py").write_text(HOOKS)
    (fork.home / "plain_path.py").write_text("FACTOR = 1\n")
    fork.run("hooked,worker", "--changed-since", "HEAD")
    (fork.home / "plain_path.py").write_text("FACTOR = 2.0\n")
    said = fork.run("hooked", "--changed-since", "HEAD", code=1)
    assert "plain_path.py changed" in said and "FAILED hooked · parity" in said

    fork.end_forward_with(QWEN, "return +output")  # coverage would spare a case that has no worker
    assert "chose worker: since it last passed, its code changed" in fork.run(
        "worker", "--changed-since", "HEAD"
    )


def test_a_change_chooses_its_case_and_the_base_tells_who_broke_what(fork):
    assert "no coverage is recorded" in fork.run("llama,qwen", "--changed-since", "HEAD")
    assert "model.py" in (fork.home / "out/stack_coverage/index.html").read_text()

    assert "chose 0 of 2 cases" in fork.run("llama,qwen", "--changed-since", "HEAD")

    fork.end_forward_with(QWEN, "raise ValueError('an old fault')")
    fork.commit()
    said = fork.run("llama,qwen", "--changed-since", "HEAD~1", code=1)
    assert f"chose qwen: it runs code in torchtitan/{QWEN}" in said
    assert {name: case["status"] for name, case in fork.results().items()} == {
        "llama": "not_run",
        "qwen": "failed",
    }

    fork.end_forward_with(LLAMA, "raise ValueError('a new fault')")
    checkout = [fork.root, *sorted((fork.root / ".git").iterdir())]
    before = digest_paths(checkout)
    fork.run("llama,qwen", "--base", "HEAD", code=1)
    assert {name: case["on_base"] for name, case in fork.results().items()} == {
        "llama": "new",
        "qwen": "failing",
    }
    assert digest_paths(checkout) == before


@pytest.mark.parametrize("options", [(), ("-n", "2")])
def test_an_empty_shard_passes_and_knows_the_whole_plan(fork, options):
    fork.run("llama", "--shard", "2/2", *options)
    results = json.loads((fork.home / "out/results.json").read_text())
    assert (results["shard"], results["planned"], results["cases"]) == ([2, 2], ["llama"], [])


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--shard", "3/2", "I from 1 to N"),
        ("--base", "mian", "no commit"),
        ("--changed-since", "", "no commit"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(fork, option, value, message):
    said = fork.run("llama", option, value, code=4)
    assert message in said and "Traceback" not in said and not (fork.home / "out/llama").exists()
