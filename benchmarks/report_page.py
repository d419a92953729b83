"""How the reports scale: 1,000 cases against 100, each with 57 parameters, two plots and three logs.

Needs the `browser` extra, and chromium on PATH or named by $CHROMIUM.
"""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from titancheck.checks.verdict import Verdict
from titancheck.report.model import CaseResult, Results, Span
from titancheck.report.write import write_reports

# Milliseconds from an action to the frame that shows it.
TIMED = """async () => {{
  const start = performance.now();
  {action};
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}}"""
FILTER = (
    "const box = document.getElementById('search'); box.value = '7'; box.dispatchEvent(new Event('input'))"
)
OPEN = "const row = document.querySelector('.case:not([hidden])'); row.open = true; row.scrollIntoView()"


def make_results(count: int, folder: Path) -> Results:
    chance = random.Random(0)
    folder.mkdir()
    (folder / "test.log").write_text("step: 1  loss: 8.1234  grad_norm: 1.4321  tps: 1,024\n" * 200)
    cases = []
    for n in range(count):
        status, error = ("failed", 0.5) if n % 20 == 0 else ("passed", 1e-6)
        curve = {"steps": [1, 2, 3, 4], "values": [8 - step * chance.random() for step in range(4)]}
        errors = {f"layers.{i}.attention.wq.weight": [error * chance.random(), 1e-4] for i in range(57)}
        data = {"curves": {"reference": curve, "case": curve}, "errors": errors}
        checks = (
            Verdict("completes", "passed", "4 steps"),
            Verdict("parity", status, f"error {n}", data=data),
        )
        span = Span("run 1", n // 4 * 4, n // 4 * 4 + 4, (n % 4 * 2, n % 4 * 2 + 1), ("test.log", "test.log"))
        cases.append(CaseResult(f"case{n}", status, 4.0, checks, log="test.log", spans=(span,)))
    return Results("benchmark", {"backend": "cpu"}, tuple(cases), complete=True)


def measure(count: int, folder: Path, browser: Browser) -> dict[str, float]:
    results = make_results(count, folder)
    start = time.perf_counter()
    write_reports(results, folder, html=True)
    figures = {"write all four reports, ms": (time.perf_counter() - start) * 1000}
    figures["report.html, MB"] = (folder / "report.html").stat().st_size / 1e6
    rounds = []
    for _ in range(5):
        start = time.perf_counter()
        write_reports(replace(results, complete=False), folder, html=False)
        found = {"rewrite after a case, ms": (time.perf_counter() - start) * 1000}
        page = browser.new_page()
        page.goto((folder / "report.html").as_uri())
        found["load in Chromium, ms"] = page.evaluate(
            "performance.getEntriesByType('navigation')[0].domComplete"
        )
        found["filter, ms"] = page.evaluate(TIMED.format(action=FILTER))
        found["open a case, ms"] = page.evaluate(TIMED.format(action=OPEN))
        page.close()
        rounds.append(found)
    return figures | {name: statistics.median(found[name] for found in rounds) for name in rounds[0]}


def main() -> None:
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    if not path:
        sys.exit("Chromium was not found. Install it, or set CHROMIUM to its path.")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        small, large = (measure(count, Path(scratch, str(count)), browser) for count in (100, 1000))
    print(f"{'cases':<28}{100:>10}{1000:>10}{'ratio':>8}")
    for name in small:
        print(f"{name:<28}{small[name]:>10.1f}{large[name]:>10.1f}{large[name] / small[name]:>8.1f}")


if __name__ == "__main__":
    main()
