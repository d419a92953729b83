"""Runs the blocks of the manual that a `<!-- run: exit N -->` comment marks, a page's in one folder."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, blocks

MARKED = {page.stem: [block for block in blocks(page, "sh") if block[1] is not None] for page in PAGES}
SHOWN = {page.stem: "".join(text for text, _ in blocks(page, "text")) for page in PAGES}


def test_some_blocks_are_marked():
    assert sum(map(len, MARKED.values())) >= 7


@pytest.mark.parametrize("page", [page for page, marked in MARKED.items() if marked])
def test_the_blocks_do_what_the_manual_says(tmp_path, page):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    said = ""
    for text, code in MARKED[page]:
        done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        said += done.stdout + done.stderr
    assert "Traceback" not in said
    if page == "debugging":
        assert [line for line in SHOWN[page].splitlines() if line not in said] == [], said
