"""`verify --against` on consecutive real commits of torchtitan, each against its parent.

python benchmarks/against_commits.py CLONE [--until v0.2.2] [--count 20] [--python PATH]

It takes those that touch llama3, the trainer or its components. The clone is only read.
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from commits import SMALL, check_out, git, results_in, titancheck

TOUCHED = (
    "torchtitan/models/llama3",
    "torchtitan/train.py",
    "torchtitan/trainer.py",
    "torchtitan/components",
)
CHECKS = ("unchanged", "upgrade", "cost")
VALIDATION = "--validation.enable --validation.freq 2 --validation.steps 2 --validation.seq_len 64"


def compare(clone, commit, python, tree):
    """In a repository whose one commit is the parent, and whose uncommitted edits are `commit`."""
    check_out(clone, f"{commit}^", tree)
    git(tree, "init")
    git(tree, "add", ".")
    git(
        tree,
        "-c",
        "user.name=benchmark",
        "-c",
        "user.email=benchmark@example.invalid",
        "commit",
        "-m",
        "parent",
    )
    git(tree, "rm", "-r", ".")
    check_out(clone, commit, tree)
    git(tree, "add", ".")
    flags = (
        "--python",
        python,
        "--backend=cpu",
        "--launcher=warm",
        "--out=out",
        f"--checks={','.join(CHECKS)}",
    )
    done = titancheck("verify", "--against=HEAD", *flags, "--", SMALL, VALIDATION, cwd=tree)
    assert done.returncode in (0, 1), done.stdout + done.stderr
    return results_in(tree / "out")["verify"]["checks"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clone", help="a git clone of torchtitan, with its history")
    parser.add_argument("--until", default="v0.2.2")
    parser.add_argument("--count", type=int, default=20)
    parser.add_argument("--python", default=sys.executable, type=lambda path: Path(path).absolute())
    args = parser.parse_args()
    log = git(
        args.clone, "log", "--first-parent", f"-{args.count}", "--format=%h %s", args.until, "--", *TOUCHED
    )
    counts = Counter()
    for line in reversed(log.decode().splitlines()):
        with tempfile.TemporaryDirectory() as temporary:
            checks = compare(args.clone, line.split()[0], args.python, Path(temporary))
        held = checks["unchanged"]["data"].get("held", "not judged")
        counts.update([held, *(f"{name} {checks[name]['status']}" for name in CHECKS[1:])])
        print(f"{line}: {held}")
        for one in checks.values():
            if one["status"] != "passed" or (one["name"] == "unchanged" and held != "identical"):
                print(f"{one['name']}: {one['detail']}".replace("\n", "\n    "), flush=True)
    print(", ".join(f"{count} {what}" for what, count in counts.items()))


if __name__ == "__main__":
    main()
