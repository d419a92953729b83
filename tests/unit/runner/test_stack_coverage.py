import shutil
import subprocess
import sys

from titancheck.runner.footprint import stack_files
from titancheck.runner.stack_coverage import read_lines, write_html

STACK = "def train(rank):\n    if rank:\n        return 1\n    return 0\n\n\ndef never():\n    return 2\n"
WARM_PARENT = """
import os
from titancheck.worker import linecov
linecov.start(["stack"], None)
import stack
linecov.stop()
for rank in range(2):
    if not os.fork():
        linecov.start(["stack"], f"rank{rank}.json")
        stack.train(rank)
        linecov.stop()
        os._exit(0)
    os.wait()
"""


def test_forked_ranks_combine_with_what_their_parent_imported(tmp_path):
    first = tmp_path / "copy [1]"
    (first / "stack").mkdir(parents=True)
    (first / "stack/__init__.py").write_text(STACK)
    (first / "stack/unused.py").write_text("x = 1\ny = 2\n")
    subprocess.run([sys.executable, "-c", WARM_PARENT], cwd=first, check=True)
    (first / "rank2.json").write_text('{"format": 1, "li')

    files = stack_files([shutil.copytree(first / "stack", tmp_path / "elsewhere/stack")])
    assert read_lines([first / "rank0.json"], files) == {"stack/__init__.py": {1, 2, 4, 7}}
    lines = read_lines(first.glob("rank*.json"), files)
    assert lines == {"stack/__init__.py": {1, 2, 3, 4, 7}}
    assert write_html(lines, files, tmp_path / "html") == 100 * 5 / 8
    assert "unused.py" in (tmp_path / "html/index.html").read_text()
