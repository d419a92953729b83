"""titancheck report: merge results, decide the gate, and publish it."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from titancheck.errors import ExitCode, UsageError
from titancheck.plan.settings import add_flags, load_settings
from titancheck.report import comment, gate, markdown, store
from titancheck.report.annotations import annotations
from titancheck.report.clean import clean, show
from titancheck.report.index import write_index
from titancheck.report.merge import merge
from titancheck.report.model import Results
from titancheck.report.sources import find_results
from titancheck.report.terminal import shown, summary_lines
from titancheck.report.write import claim, holding, write_reports, write_views, writing_to

_GATE_OPTIONS = (
    "out",
    "require",
    "fail_on_flaky",
    "title",
    "attempt",
    "job_summary",
    "annotations",
    "comment",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "folders",
        nargs="*",
        type=Path,
        metavar="DIR",
        help="output folders of runs, or the folder above them",
    )
    add("--out", type=Path, metavar="DIR", help="where the merged reports go")
    add_flags(parser, ["require", "fail_on_flaky"])
    add("--title", help="the name in the reports; each title has its own comment (default: the folder's)")
    add("--attempt", type=int, metavar="N", help="the number in the summary (default: GitHub's, else 1)")
    add("--job-summary", action="store_true", help="append the summary to $GITHUB_STEP_SUMMARY")
    add("--annotations", action="store_true", help="print failures as GitHub Actions annotations")
    add("--comment", action="store_true", help="add or update a comment on the pull or merge request")
    add(
        "--history",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="only write history.html, from the many runs there",
    )
    add("--index", type=Path, metavar="DIR", help="only write DIR/README.md, which lists the suites in DIR")
    add(
        "--not-run",
        action="append",
        default=[],
        metavar="'SUITE: REASON'",
        help="for --index; may be repeated",
    )


def main(args: argparse.Namespace) -> int:
    if args.history:
        return _history(args)
    if args.index:
        return _index(args)
    if args.not_run or not args.folders:
        raise UsageError("name the output folders of runs, or --index DIR, which alone takes --not-run.")
    if args.attempt is not None and args.attempt < 1:
        raise UsageError(f"--attempt is {args.attempt}. It must be 1 or more.")
    if args.job_summary and not os.environ.get("GITHUB_STEP_SUMMARY"):
        raise UsageError("--job-summary needs GITHUB_STEP_SUMMARY. Outside GitHub Actions, read summary.md.")
    thread = comment.find_thread(os.environ) if args.comment else None
    parts = find_results(args.folders, args.out)
    first, *others = parts
    whole_run = not others and not parts[first].shard and (first / store.FILE_NAME).exists()
    in_place = whole_run and (args.out or first).resolve() == first
    if not in_place and args.out and args.out.resolve() in parts:
        raise UsageError(f"--out {args.out} holds results to be merged. Choose a folder of its own.")
    folder = args.out or (first if in_place else Path.cwd())
    merged = merge(parts, folder)
    results = gate.decide(replace(merged, suite=args.title or merged.suite), load_settings(vars(args)))

    if in_place:
        with holding(folder):
            write_views(results, folder, html=True, attempt=args.attempt)
    elif args.out:
        with holding(folder):
            if (folder / store.FILE_NAME).exists() and not store.load(folder).merged_from:
                raise UsageError(f"--out {args.out} holds the results of a run. Choose a folder of its own.")
            claim(folder)
            origins = tuple(os.path.relpath(source, folder.resolve()) for source in parts)
            write_reports(replace(results, merged_from=origins), folder, html=True, attempt=args.attempt)
    else:
        print("No reports are written: --out DIR asks for them.")
    print("\n".join(summary_lines(results, folder)), flush=True)
    verdict = ExitCode.PASSED if gate.is_green(results) else ExitCode.FAILED
    try:
        _publish(clean(results), folder, args, thread)
    except UsageError as error:
        print(f"error: {error}", file=sys.stderr)
        return verdict or ExitCode.USAGE_ERROR  # a red gate stays the news
    return verdict


def _publish(results: Results, folder: Path, args: argparse.Namespace, thread: comment.Thread | None) -> None:
    summary = markdown.render(results, folder, args.attempt)
    if args.annotations:
        for line in annotations(results, folder):
            print(line)
    if args.job_summary:
        path = Path(os.environ["GITHUB_STEP_SUMMARY"])
        with writing_to(path), path.open("a", encoding="utf-8") as file:
            file.write(f"\n{summary}\n")
    if thread:
        print(f"comment: {comment.publish(summary, thread)}")


def _history(args: argparse.Namespace) -> int:
    from titancheck.report import history, history_page  # Jinja is slow to import

    if args.folders or args.index or args.not_run or any(getattr(args, name) for name in _GATE_OPTIONS[1:]):
        raise UsageError("--history decides no gate, and takes nothing but --out. Make two commands of it.")
    runs = history.read_runs(args.history)
    tracks = history.tracks(runs)
    page = history_page.write(tracks, len(runs), args.out or Path("test_reports/history"))
    for track in (one for one in tracks if one.since):
        show("\n  ".join(filter(None, [f"{track.name} {track.since}", track.bisect])))
    print(f"history of {len(tracks)} cases in {len(runs)} runs: {shown(page)}")
    return ExitCode.PASSED


def _index(args: argparse.Namespace) -> int:
    if args.folders or any(getattr(args, name) for name in _GATE_OPTIONS):
        raise UsageError(
            "--index only lists suites, and takes nothing but --not-run. Make two commands of it."
        )
    not_run = {}
    for entry in args.not_run:
        suite, _, reason = (part.strip() for part in entry.partition(":"))
        if not suite or not reason:
            raise UsageError(f"--not-run is '{entry}'. It must read 'suite: reason'.")
        not_run[suite] = reason
    print(f"index: {shown(write_index(args.index, not_run))}")
    return ExitCode.PASSED
