"""Runs each block of the manual that a `<!-- run: exit N -->` comment marks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from manual import PAGES, blocks

MARKED = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(blocks(page, "sh"))
    if block[1] is not None
}


def test_some_blocks_are_marked():
    assert len(MARKED) >= 3


@pytest.mark.parametrize("name", MARKED)
def test_the_block_does_what_the_manual_says(tmp_path, name):
    text, code = MARKED[name]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["sh", "-ec", text], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stdout + done.stderr
