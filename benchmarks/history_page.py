"""How the history scales: 100 runs of 200 cases against 10 runs of 20.

python benchmarks/history_page.py [SCREENSHOT.png]

Needs the `browser` extra, and chromium on PATH or named by $CHROMIUM.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from titancheck.cli import main as titancheck

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from fake_history import write_nights

PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def measure(browser, nights, cases, screenshot):
    """The seconds to write the page, and to open it up to its first frame."""
    with tempfile.TemporaryDirectory() as folder:
        write_nights(Path(folder), nights, cases)
        began = time.perf_counter()
        titancheck(["report", "--history", folder, "--out", folder])
        written, opened = time.perf_counter() - began, []
        for _ in range(5):
            page = browser.new_page(viewport={"width": 1280, "height": 1200})
            page.goto(Path(folder, "history.html").as_uri())
            opened.append(page.evaluate(PAINTED) / 1000)
        if screenshot:
            page.screenshot(path=screenshot)
    return written, statistics.median(opened)


def main(screenshot=None):
    with sync_playwright() as playwright:
        path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        browser = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        small, large = measure(browser, 10, 20, None), measure(browser, 100, 200, screenshot)
    for what, one, other in zip(("write", "open"), small, large, strict=True):
        print(f"{what}: {one:.2f} s and {other:.2f} s, a ratio of {other / one:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
