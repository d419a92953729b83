"""Rewrites docs/suites.md's table of the upstream cases that cannot run everywhere, from a checkout."""

import re
from pathlib import Path

from titancheck import OverrideDefinitions
from titancheck.cases.upstream import SUITES, find_checkout, upstream_cases

PROJECT = Path(__file__).parents[1]
PAGE = PROJECT / "docs/suites.md"


def where(case: OverrideDefinitions) -> str:
    if case.disabled:
        return f"not run: {case.reason}"
    if "cpu" not in case.backends:
        return f"{' or '.join(case.backends).upper()}: {case.reason}"
    return "".join(["anywhere", *(f", with {package}" for package in case.packages)])


def current(page: str, checkout: Path) -> str:
    rows = ["| list | case | ranks | under torchtitan | under torchtitan-npu |", "|---|---|---|---|---|"]
    for suite in SUITES:
        by_stack = [upstream_cases(checkout, "cpu", npu_stack=npu, suite=suite) for npu in (False, True)]
        for plain, patched in zip(*by_stack, strict=True):
            if where(plain) == where(patched) == "anywhere":
                continue
            second = "the same" if where(patched) == where(plain) else where(patched)
            rows.append(f"| {suite} | `{plain.test_name}` | {plain.ngpu} | {where(plain)} | {second} |")
    return re.sub(r"(?s)(?<=<!-- cases -->\n).*(?=<!-- /cases -->)", lambda _: "\n".join(rows) + "\n", page)


if __name__ == "__main__":
    PAGE.write_text(current(PAGE.read_text("utf-8"), find_checkout(PROJECT)), "utf-8")
