"""report.html in Chromium. Needs the `browser` extra, and chromium on PATH or named by $CHROMIUM."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from fake_history import commit, write_nights
from playwright.sync_api import expect, sync_playwright

from titancheck.cli import main
from titancheck.report import store
from titancheck.report.write import write_reports

SAMPLE = store.load(Path(__file__).parents[1] / "samples" / "results_format_1")
HOSTILE = '</pre></script><script>document.title="run"</script><img src=x onerror="alert(1)"> ]]> |'


@pytest.fixture(scope="module")
def browser():
    path = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert path, "Chromium was not found. Install it, or set CHROMIUM to its path."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report that was moved away from its folder. It must fetch nothing and log no error."""
    pages, requests, errors = [], [], []

    def open_page(results, **options):
        write_reports(results, tmp_path / "out", html=True)
        alone = (tmp_path / "out" / "report.html").rename(tmp_path / "alone.html")
        pages.append(page := browser.new_page(offline=True, **options))
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", errors.append)
        page.on("console", lambda message: errors.append(message.text))
        page.goto(alone.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert set(requests) == {(tmp_path / "alone.html").as_uri()}
    assert errors == []


def write_log(path, text):
    path.parent.mkdir(parents=True)
    path.write_text(text)


def test_the_first_screen_has_verdict_cause_and_repro(show):
    page = show(SAMPLE)
    expect(page.locator("#verdict")).to_have_text("failed")
    first = page.locator("#failures article").first
    expect(first.get_by_text("gradients are 0.500 ×")).to_be_in_viewport()
    expect(first.get_by_text("ddp/repro.sh")).to_be_in_viewport()
    expect(first.get_by_role("img", name="Loss by step")).to_be_visible()
    expect(first.get_by_role("img", name="Relative error by parameter")).to_be_visible()
    expect(page.locator("#failures article")).to_have_count(2)
    expect(page.locator("#evidence")).to_contain_text("npu_rms_norm")
    expect(page.locator("#asides")).to_contain_text("needs 4 ranks")


def test_grid_cells_stand_under_their_check(show):
    page = show(SAMPLE)
    cell = page.get_by_title("parity: failed")
    cell.scroll_into_view_if_needed()
    assert cell.bounding_box()["x"] == page.locator(".head").get_by_text("parity").bounding_box()["x"]


def test_filters_and_links(show):
    page = show(SAMPLE)
    shown = page.locator("details.case:visible")
    page.get_by_label("Filter by status").select_option("failed")
    expect(shown).to_have_count(3)
    page.get_by_label("Filter by name").fill("PRE")
    expect(shown).to_have_count(1)
    page.locator("#timeline a.passed text").click()  # to a case that the filters hide
    expect(page.locator("details.case[open]")).to_contain_text("computed in float32")
    expect(page.locator("details.case[open] > summary")).to_be_in_viewport()
    expect(shown).to_have_count(len(SAMPLE.cases))


def test_a_hostile_log_shows_as_text(show, tmp_path):
    write_log(tmp_path / "out/pretrain/rank1.log", "step\n" * 200 + f"{HOSTILE}\0\n")
    page = show(SAMPLE)
    page.locator("#failures").get_by_role("link", name="pretrain").click()
    log = page.locator("details.case[open] .log", has_text="rank 1")
    log.locator("summary").click(position={"x": 30, "y": 8})
    expect(log.locator("pre")).to_be_visible()
    expect(log.locator("pre")).to_contain_text(HOSTILE + "\\x00")
    expect(page).to_have_title("Failed · core · titancheck")
    expect(page.locator("img")).to_have_count(0)


def test_scores_and_boards(show):
    scores = show(SAMPLE).locator(".scores")
    expect(scores.get_by_role("img", name="Scores before and after")).to_be_visible()
    expect(scores).to_contain_text("0.98 (0.94 to 1.00)")
    squares = scores.locator(".board").last.locator("div").first.locator("span")
    expect(squares).to_have_text(list("cargo"))
    c, a, r, g, o = squares.evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    assert (a, g, len({c, a, g})) == (r, o, 3)


def test_on_a_phone_without_scripts(show):
    page = show(SAMPLE, java_script_enabled=False, viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.locator("details.case .name", has_text="fsdp").click()
    expect(page.get_by_text("computed in float32")).to_be_visible()


def test_a_thousand_cases(show):
    cases = tuple(replace(SAMPLE.cases[n % 9], name=f"case{n:04}") for n in range(1000))
    page = show(replace(SAMPLE, cases=cases))
    expect(page.locator("details.case")).to_have_count(1000)
    page.locator("#search").fill("case0999")
    expect(page.locator("details.case:not([hidden]) .name b")).to_have_text(["case0999"])


def test_the_history_shows_since_when_and_the_command(browser, tmp_path):
    write_nights(tmp_path, 9, 12)
    assert main(["report", "--history", str(tmp_path), "--out", str(tmp_path)]) == 0
    page = browser.new_page(offline=True)
    page.goto((tmp_path / "history.html").as_uri())
    expect(page.get_by_text(f"titancheck bisect {commit(5)} {commit(6)}")).to_be_in_viewport()
    passed, failed = (one.bounding_box()["width"] for one in page.locator(".strip").first.locator("i").all())
    assert passed / failed == pytest.approx(2, rel=0.05)
    page.close()
