import ast
import itertools
import re
import runpy
import shlex
import subprocess
import tomllib
from dataclasses import fields

import pytest
from manual import PAGES, ROOT, blocks, tokens

from titancheck import OverrideDefinitions, cli
from titancheck.errors import UsageError

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    found = tokens(page)
    titles = [title.content for before, title in itertools.pairwise(found) if before.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    links = [
        child.attrs.get("href") or child.attrs.get("src")
        for token in tokens(page)
        for child in token.children or ()
    ]
    for link in (link for link in links if link and "://" not in link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def check_commands(page):
    for text, _ in blocks(page, None):
        assert not text.rstrip().endswith("\\"), "pasted, this block would wait for another line"
    for text, _ in blocks(page, "sh"):
        subprocess.run(["sh", "-n"], input=text, text=True, check=True)
        for command in re.findall(r"(?m)^(?:\w+=\S+ )*titancheck ([^|>&\n]*)", text.replace("\\\n", " ")):
            name, *rest = shlex.split(command, comments=True)
            cli.parse(name, rest)


@every_page
def test_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


@every_page
def test_commands_and_examples_parse(page):
    check_commands(page)
    assert all(ast.parse(text).body for text, _ in blocks(page, "python"))
    assert all(tomllib.loads(text) for text, _ in blocks(page, "toml"))


@pytest.mark.parametrize(
    ("command", "error"),
    [("titancheck run out \\", AssertionError), ("titancheck run out --nope", UsageError)],
)
def test_a_bad_page_is_refused(tmp_path, command, error):
    page = tmp_path / "page.md"
    page.write_text(f"# Title\n[a](#title) [b](#other) [c](gone.md)\n```sh\n{command}\n```\n")
    assert list(broken_links(page)) == ["#other", "gone.md"]
    with pytest.raises(error):
        check_commands(page)


def test_the_settings_table_is_current():
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    assert runpy.run_path(str(ROOT / "scripts/reference.py"))["current"](page) == page, (
        "run scripts/reference.py"
    )


def test_every_field_of_a_case_is_described():
    page = (ROOT / "docs/writing-cases.md").read_text("utf-8")
    assert [field.name for field in fields(OverrideDefinitions) if f"`{field.name}`" not in page] == []


@pytest.mark.parametrize("readme", ["README.md", "README.zh-CN.md"])
def test_the_readme_lists_every_page(readme):
    text = (ROOT / readme).read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []
