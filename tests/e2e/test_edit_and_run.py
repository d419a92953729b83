"""Between commands a keeper holds the libraries. Every edit must still take effect."""

import json
import os
import signal
import site
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest
from planting import SMALL, copy_of_trainer, edit, run_cases, write_cases

from titancheck import OverrideDefinitions

LIBRARY = """
import os
from torch.nn.functional import softsign

IMPORTED_BY, WORD, VARIABLE = os.getpid(), "first", os.environ.get("LIBRARY_MODE")
try:
    from optional_part import PART
except ImportError:
    PART = None
"""
# What a rank really got, as it ends.
WITNESS = """
import atexit, json, os, library

def _tell():
    got = {"stack": "first", "library": library.WORD, "variable": library.VARIABLE, "part": library.PART}
    got |= {"bound": library.softsign.__name__, "later": os.environ.get("LATER"), "by": library.IMPORTED_BY}
    with open("got.json", "w") as file:
        json.dump(got, file)

atexit.register(_tell)
"""
WAITING = "waiting for a change; Ctrl-C ends\n"
CASE = OverrideDefinitions([[SMALL, "--training.steps 1"]], "", "one", 1, checks=[], stack="torchtitan")


class Loop:
    """An interpreter of its own, so that no other test shares its keeper."""

    def __init__(self, home):
        self.root, self.python = home / "fork", home / "env/bin/python"
        venv.create(home / "env", symlinks=True)
        (self.packages,) = home.glob("env/lib/*/site-packages")
        (self.packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
        (self.packages / "library.py").write_text(LIBRARY)
        copy_of_trainer(self.root)
        with (self.root / "torchtitan/__init__.py").open("a") as file:
            file.write(WITNESS)
        self.env = {"PYTHONHASHSEED": "1", "TITANCHECK_KEEP_WARM": "120"}  # one parent is enough here

    def run(self):
        """What the rank got, and whether from a process that was there before the command."""
        before = {keeper.pid for keeper in self.keepers()}
        done, _ = run_cases(self.root, [CASE], "--python", self.python, env=self.env)
        assert done.returncode == 0, done.stdout
        got = json.loads((self.root / "got.json").read_text())
        return got | {"warm": got["by"] in before}

    def keepers(self):
        everyone = psutil.process_iter(["cmdline"])
        return [one for one in everyone if (one.info["cmdline"] or [""])[0] == str(self.python)]


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    loop = Loop(tmp_path_factory.mktemp("loop"))
    assert not loop.run()["warm"]
    yield loop
    for keeper in loop.keepers():
        keeper.kill()


def test_an_edit_of_the_stack_takes_effect_in_a_warm_command(loop):
    edit(loop.root / "torchtitan", [("__init__.py", '"stack": "first"', '"stack": "second"')])
    loop.env["LATER"] = "set"  # nothing reads it at import
    got = loop.run()
    assert (got["stack"], got["later"], got["warm"]) == ("second", "set", True)


def test_an_edit_of_a_package_takes_effect_though_its_size_and_time_stay(loop):
    file = loop.packages / "library.py"
    about = file.stat()
    edit(loop.packages, [("library.py", '"first"', '"other"')])
    os.utime(file, ns=(about.st_atime_ns, about.st_mtime_ns))
    for compiled in loop.packages.glob("__pycache__/library.*"):  # which Python itself would take for current
        compiled.unlink()
    assert loop.run()["library"] == "other"


def test_a_change_of_the_environment_takes_effect(loop):
    loop.env["LIBRARY_MODE"] = "strict"
    assert loop.run()["variable"] == "strict"


def test_a_module_that_a_package_had_not_found_takes_effect(loop):
    assert loop.run()["warm"]
    (loop.root / "optional_part.py").write_text("PART = 'there'\n")
    assert loop.run()["part"] == "there"


def test_a_library_that_the_stack_no_longer_imports_is_gone(loop):
    assert loop.run()["warm"]
    package, lean = loop.root / "torchtitan", 'os, sys\nlibrary = sys.modules.get("library")'
    edit(package, [("__init__.py", "os, library", lean)])
    run_cases(loop.root, [CASE], "--python", loop.python, env=loop.env)
    assert "'NoneType' object has no attribute 'WORD'" in (loop.root / "out/one/test.log").read_text()
    edit(package, [("__init__.py", lean, "os, library")])
    loop.env["TZ"] = "UTC"  # for a new keeper, which holds the library again
    loop.run()


def test_a_patch_that_comes_before_a_library_reaches_it(loop):
    assert loop.run()["warm"]
    patch = "import torch.nn.functional as F\nF.softsign = F.silu\nimport atexit"
    edit(loop.root / "torchtitan", [("__init__.py", "import atexit", patch)])
    assert loop.run()["bound"] == "silu"


def test_one_keeper_stays_and_ends_when_idle(loop):
    loop.env |= {"TITANCHECK_KEEP_WARM": "1", "TZ": "Pacific/Apia"}
    loop.run()
    deadline = time.monotonic() + 120
    assert loop.keepers()
    while loop.keepers():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def test_watch_runs_what_a_save_can_affect_and_outlives_a_syntax_error(tmp_path):
    root = copy_of_trainer(tmp_path / "fork")
    qwen = OverrideDefinitions([["--model.name qwen3"]], "", "qwen", 1, checks=[], stack="torchtitan")
    file = write_cases(root / "cases.py", [CASE, qwen])
    command = [sys.executable, "-m", "titancheck", "run", "out", "--watch", "--cases", file, "--backend=cpu"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*command, "--cache-dir", tmp_path / "cache"], cwd=root, **output) as watcher:

        def next_round():
            said = "".join(iter(lambda: watcher.stdout.readline() or pytest.fail("it ended"), WAITING))
            cases = json.loads(Path(root, "out/results.json").read_text())["cases"]
            return said, {case["name"]: case["status"] for case in cases}

        try:
            assert next_round()[1] == {"one": "passed", "qwen": "passed"}
            cases = file.read_text()
            file.write_text(cases + "(")
            assert "cases.py" in next_round()[0].partition("error:")[2]
            file.write_text(cases)
            assert next_round()[1] == {"one": "not_run", "qwen": "not_run"}
            planted = (
                "models/qwen3/model/model.py",
                "        return output\n",
                "        return output / 0\n",
            )
            edit(root / "torchtitan", [planted])
            said, statuses = next_round()
            assert statuses == {"one": "not_run", "qwen": "failed"}
            assert "qwen3/model/model.py changed" in said
        finally:
            watcher.send_signal(signal.SIGTERM)
        assert watcher.wait(60) == 2
