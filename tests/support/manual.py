"""The manual's pages, parsed."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text("utf-8"))


def blocks(page, language):
    """Each block's text, and the exit code that a `<!-- run: exit N -->` above it promises."""
    found = tokens(page)
    for before, token in zip([None, *found], found, strict=False):
        if token.type == "fence" and language in (token.info, None):
            promise = re.match(r"<!-- run: exit (\d) -->", before.content) if before else None
            yield token.content, promise and int(promise[1])
