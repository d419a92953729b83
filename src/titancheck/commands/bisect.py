"""titancheck bisect GOOD [BAD]: the first commit at which a check fails, or the numbers move."""

import argparse
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from titancheck.cases.definition import ALL_CHECKS
from titancheck.checks import changes
from titancheck.checks.verdict import Verdict
from titancheck.commands import verify
from titancheck.errors import ExitCode, UsageError
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.settings import flags_of, load_settings
from titancheck.report.clean import show
from titancheck.report.store import load
from titancheck.runner.base import BaseTree, find_base, own_clone
from titancheck.runner.halving import first_bad


@dataclass(frozen=True)
class _Outcome:
    failed: dict[str, Verdict]
    refusal: str = ""  # why nothing ran


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("good", metavar="GOOD", help="a commit at which all was well")
    parser.add_argument("bad", metavar="BAD", nargs="?", default="HEAD", help="a later one (default: HEAD)")
    verify.add_config(parser)
    parser.set_defaults(out="test_reports/bisect")


def main(args: argparse.Namespace) -> int:
    settings = load_settings(vars(args))
    if args.against is not None:
        raise UsageError("bisect holds each commit against GOOD. Leave --against out.")
    stack = find_stack(find_target(settings, static=True), settings.stack)
    checkout, good = find_base(stack.sources, args.good, "GOOD")
    commits = checkout.between(good, checkout.commit(args.bad, "BAD"))
    if not commits:
        raise UsageError(f"{args.bad} does not come after {args.good}. Name the earlier commit first.")
    with own_clone(checkout) as tree:
        options = [*flags_of(settings), f"--stack={stack.name}"]
        return _Search(args, tree, good, options).run(commits)


class _Search:
    def __init__(self, args: argparse.Namespace, tree: BaseTree, good: str, options: list[str]) -> None:
        self._args, self._tree, self._good, self._options = args, tree, good, options
        self._outcomes: dict[str, _Outcome] = {}
        self._sought = ""

    def run(self, commits: list[str]) -> int:
        show(f"{len(commits)} commits follow {self._title(self._good)}")
        last = self._verify(commits[-1], self._args.checks)
        if last.refusal:
            raise UsageError(f"{self._title(commits[-1])} cannot run: {last.refusal}")
        if not last.failed:
            show(f"every check passes at {self._title(commits[-1])}")
            return ExitCode.PASSED
        self._sought = next(name for name in ("completes", "unchanged", *last.failed) if name in last.failed)
        if last.failed[self._sought].data.get("place") == "completes":
            raise UsageError(f"{self._title(self._good)} cannot run: {last.failed[self._sought].detail}")
        show(f"{self._title(commits[-1])}: {self._sought} fails")
        suspects = first_bad(commits, self._is_bad)
        if suspects[0] == commits[0] and self._sought != "unchanged" and self._is_bad(self._good):
            raise UsageError(
                f"{self._sought} fails at {self._title(self._good)} too. Name an earlier commit as GOOD."
            )
        self._conclude(suspects)
        return ExitCode.FAILED

    def _is_bad(self, commit: str) -> bool | None:
        outcome = self._verify(commit, self._sought)
        crash = outcome.failed.get("completes") if self._sought != "completes" else None
        if why := outcome.refusal or (crash.detail.partition("\n")[0] if crash else ""):
            show(f"{self._title(commit)}: stepped over, since it cannot run: {why}")
            return None
        show(
            f"{self._title(commit)}: {self._sought} {'fails' if self._sought in outcome.failed else 'passes'}"
        )
        return self._sought in outcome.failed

    def _verify(self, commit: str, checks: str | None) -> _Outcome:
        args, tree, out = self._args, self._tree, self._out(commit)
        tree.switch(commit)
        command = [sys.executable, "-P", "-m", "titancheck", "verify", f"--out={out}", *self._options]
        command += [
            f"--precision={args.precision}",
            f"--reference={args.reference}",
            f"--reference-ngpu={args.reference_ngpu}",
        ]
        command += [f"--checks={checks}"] if checks else []
        if not checks or {ALL_CHECKS, *changes.CHECKS}.intersection(map(str.strip, checks.split(","))):
            command.append(f"--against={self._good}")
        cwd, path = tree.moved(Path.cwd()), tree.search_path(os.environ.get("PYTHONPATH", ""))
        cwd.mkdir(parents=True, exist_ok=True)
        done = subprocess.run(
            [*command, "--", *args.overrides],
            cwd=cwd,
            env=os.environ | {"PYTHONPATH": path},
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode in (ExitCode.PASSED, ExitCode.FAILED):
            verdicts = (one for case in load(out).cases for one in case.checks)
            outcome = _Outcome({one.name: one for one in verdicts if one.status == "failed"})
        else:
            outcome = _Outcome(
                {}, (done.stderr.strip() or "it was interrupted").splitlines()[-1].removeprefix("error: ")
            )
        self._outcomes[commit] = outcome
        return outcome

    def _conclude(self, suspects: list[str]) -> None:
        found, clone = suspects[-1], self._tree.clone
        verdict = self._outcomes[found].failed[self._sought]
        show(f"\n{verdict.detail}\nreport: {self._out(found) / 'report.html'}\n")
        if len(suspects) > 1:
            show(f"the change may be in one that cannot run: {', '.join(map(self._title, suspects[:-1]))}")
        # The lines are those that differ from GOOD, and earlier commits may have written some of them.
        lines = [
            f"{file}:{line}"
            for file, line in verdict.data.get("lines", ())
            if clone.author_of(file, line, found) in suspects
        ]
        show(f"first bad commit: {self._title(found)}")
        show(f"place: {verdict.data.get('place', self._sought)}")
        show(f"file: {', '.join((lines or clone.files_of(found))[:6])}")

    def _out(self, commit: str) -> Path:
        return Path(self._args.out, commit[:9]).absolute()

    def _title(self, commit: str) -> str:
        return f"{commit[:9]} ({self._tree.checkout.subject(commit)})"
