"""Whether titancheck still fits torchtitan: `verify` on the first commit of each month, healthy and faulty.

python benchmarks/commits.py CLONE [--since 2026-01] [--commits A,B] [--python PATH]...

Each commit runs under the first interpreter that can import it. The clone is only read.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import SMALL, put_one_rank_off, results_in, titancheck


def git(clone, *arguments):
    return subprocess.run(["git", "-C", clone, *arguments], check=True, capture_output=True).stdout


def first_of_each_month(clone, since):
    log = git(clone, "log", "--first-parent", "--reverse", "--format=%cs %h").decode().splitlines()
    months = itertools.groupby(sorted(log, key=lambda line: line[:7]), key=lambda line: line[:7])
    return [next(lines).split()[1] for month, lines in months if month >= since]


def check_out(clone, commit, tree):
    folders = git(clone, "ls-tree", "--name-only", commit).decode().split()
    packages = [name for name in folders if name.startswith("torchtitan")]
    archive = git(clone, "archive", commit, *packages, "assets/version.txt", "tests/assets/tokenizer")
    subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)


def verify(tree, python, checks):
    """Each check's status, or why none ran."""
    flags = ("--python", python, "--backend", "cpu", "--checks", checks, "--out", "out")
    done = titancheck("verify", *flags, "--", SMALL, cwd=tree)
    if done.returncode not in (0, 1):
        return {}, " ".join((done.stderr or done.stdout).split())[-300:]
    checks = results_in(tree / "out")["verify"]["checks"]
    failed = (f"{name}: {one['detail']}" for name, one in checks.items() if one["status"] == "failed")
    return {name: one["status"] for name, one in checks.items()}, " ".join(next(failed, "").split())[:300]


def try_commit(clone, commit, pythons):
    """Whether all is as it should be, and the cells of its row."""
    with tempfile.TemporaryDirectory() as temporary:
        tree = Path(temporary)
        check_out(clone, commit, tree)
        for python in pythons:
            healthy, problem = verify(tree, python, "all")
            if " could not load " not in problem:
                break
        put_one_rank_off(tree)
        faulty, found = verify(tree, python, "parity") if healthy else ({}, "")
    caught = faulty.get("completes") == "passed" and "tok_embeddings.weight" in found
    passed = ", ".join(name for name, status in healthy.items() if status == "passed")
    cells = [Path(python).parents[1].name, problem or passed, "caught" if caught else f"MISSED {found}"]
    return caught and not problem and healthy["parity"] == "passed", cells


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", help="a git clone of torchtitan, with its history")
    parser.add_argument("--since", default="2026-01", metavar="YYYY-MM")
    parser.add_argument("--commits", metavar="A,B", help="these, and not the first of each month")
    parser.add_argument("--python", action="append", type=lambda path: Path(path).absolute())
    args = parser.parse_args()
    commits = args.commits.split(",") if args.commits else first_of_each_month(args.clone, args.since)
    print("| commit | environment | healthy | one rank's gradient 2% off |\n|---|---|---|---|")
    right = 0
    for commit in commits:
        good, cells = try_commit(args.clone, commit, args.python or [sys.executable])
        named = git(args.clone, "log", "-1", "--format=%cs %h", commit).decode().strip()
        print(f"| {' | '.join([named, *cells])} |", flush=True)
        right += good
    print(f"\n{right} of {len(commits)} commits pass when healthy and fail with the fault")
    return right < len(commits)


if __name__ == "__main__":
    sys.exit(main())
