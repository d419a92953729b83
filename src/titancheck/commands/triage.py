"""titancheck triage: say why the runs in these logs failed."""

import argparse
import json
import sys
from collections.abc import Iterator
from typing import Any

import webencodings

from titancheck.errors import ExitCode, UsageError
from titancheck.plan.settings import add_flags, load_settings
from titancheck.report.clean import inert
from titancheck.triage.batch import STDIN, Triaged, triage_paths
from titancheck.triage.cascades import link_cascades
from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.grouping import group_failures
from titancheck.triage.signatures import load_signatures


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help="a log, JUnit XML, a folder, or - for standard input"
    )
    parser.add_argument("--json", action="store_true", help="print a list with an object for each file")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if any log shows a failure")
    parser.add_argument(
        "--encoding",
        default="utf-8",
        help="of logs with no byte-order mark, such as gb18030 (default: utf-8)",
    )
    add_flags(parser, ["signatures"])


def main(args: argparse.Namespace) -> int:
    if not args.paths and sys.stdin.isatty():
        raise UsageError("name a log or a folder, or pipe a log in. See 'titancheck triage --help'.")
    if not webencodings.lookup(args.encoding):
        raise UsageError(f"unknown encoding '{args.encoding}'. Name one such as gb18030, big5 or utf-16le.")
    signatures = load_signatures(load_settings(vars(args)).signatures)
    results, unread = triage_paths(args.paths or [STDIN], signatures, args.encoding)
    results = link_cascades(results)
    for each in unread:
        if not each.is_error:
            print(inert(f"unread {each.file} · {each.reason}"), file=sys.stderr)
    if results:
        print(json.dumps(_as_json(results), indent=2) if args.json else inert("\n".join(_as_text(results))))
    if errors := [f"cannot read {each.file}: {each.reason}" for each in unread if each.is_error]:
        raise UsageError(inert("\n".join(errors)))
    failed = any(result.diagnosis.failed for result in results)
    return ExitCode.FAILED if failed and args.exit_code else ExitCode.PASSED


def _as_json(results: list[Triaged]) -> list[dict[str, Any]]:
    groups = group_failures((result.file, result.diagnosis) for result in results)
    group_of = {name: number for number, names in enumerate(groups, 1) for name in names}
    return [
        {
            "file": result.file,
            **result.diagnosis.to_json(),
            "group": group_of.get(result.file),
            "follows": result.follows,
            "tests": [{"name": name, **diagnosis.to_json()} for name, diagnosis in result.tests],
        }
        for result in results
    ]


def _as_text(results: list[Triaged]) -> Iterator[str]:
    failures: dict[str, Diagnosis] = {}
    for result in results:
        if result.tests:
            failures |= {f"{result.file}::{name}": diagnosis for name, diagnosis in result.tests}
        elif result.diagnosis.failed and not result.follows:
            failures[result.file] = result.diagnosis
    groups = group_failures(failures.items())
    for first, *others in groups:
        yield from _describe(first, failures[first])
        yield from (f"  same cause: {name}" for name in others)
        yield ""
    for result in results:
        if result.follows:
            yield f"BLOCKED {result.file} · by {result.follows}\n  {result.diagnosis.cause}\n"
        elif not result.diagnosis.failed:
            yield " · ".join(filter(None, (f"ok {result.file}", "none", result.diagnosis.advice)))
    if len(results) > 1:
        failed = sum(result.diagnosis.failed for result in results)
        yield f"{failed} of {len(results)} logs failed; distinct causes: {len(groups)}"


def _describe(name: str, diagnosis: Diagnosis) -> Iterator[str]:
    facts = [f"FAILED {name}" + (f":{diagnosis.line}" if diagnosis.line else ""), diagnosis.kind]
    facts += [f"rank {diagnosis.rank}"] if diagnosis.rank is not None else []
    facts += ["transient"] if diagnosis.transient else []
    yield " · ".join(facts)
    if diagnosis.cause:
        yield f"  {diagnosis.cause}"
    yield from (f"    at {call}" for call in diagnosis.chain)
    yield f"  next: {diagnosis.advice}"
