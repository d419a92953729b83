"""build.sh's set-up: `install.py venv|here [EXTRA]`. Standard library only, for nothing is installed yet.

`venv` brings .venv to the pinned versions. `here` adds what this interpreter lacks, and leaves its torch,
torch-npu and trainers as they are.
"""

import fcntl
import hashlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

sys.path.insert(0, str(Path(__file__).parent))  # `python -I` leaves it out

import pins

VENV = pins.ROOT / ".venv"
STATE = pins.ROOT / "build" / "setup"
STACK = ("torch", "torch-npu", "torchtitan", "torchtitan-npu")
BUILT_TOGETHER = (*STACK, "numpy", "torchvision", "torchao", "triton", "triton-ascend", "safetensors")


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(4)


def plan(extras: Sequence[str], kept: Mapping[str, str], cann: bool) -> list[list[str]]:
    """The arguments of each `pip install`. `kept` holds the user's own packages, which stay."""
    # Beside the user's torch, pip chooses a transformers that goes with their other packages.
    first = [
        one for one in pins.extra("trainer" if "torch" in kept else "cpu") if pins.name_of(one) not in kept
    ]
    npu = [] if "torchtitan-npu" in kept else [f"torchtitan-npu=={pins.pinned()['torchtitan-npu']}"]
    # Over another torchtitan, our torchtitan-npu would become the default stack, and fail.
    if kept.get("torchtitan", "") not in ("", pins.pinned()["torchtitan"]):
        npu = []
    if npu and cann and "torch-npu" not in kept:
        torch = (kept.get("torch") or pins.pinned()["torch"]).partition("+")[0]
        first.append(f"torch-npu=={torch}.*")
    if cann and not {"triton", "triton-ascend"} & kept.keys():
        first.append("triton-ascend")
    first += ["--editable", f".[{','.join(['dev', *extras])}]"]
    # torchtitan-npu asks for torch-npu, which breaks `import torch` where there is no CANN.
    return [first, *([["--no-deps", *npu]] if npu else [])]


def users_packages() -> dict[str, str]:
    """What is installed, and with no version, a trainer that is only on the path."""
    on_path = [name for name in STACK if importlib.util.find_spec(name.replace("-", "_"))]
    return dict.fromkeys(on_path, "") | pins.installed()


def install(extras: Sequence[str], ours: bool) -> None:
    kept = {} if ours else users_packages()
    held = STATE / "held.txt"
    held.write_text("".join(f"{name}=={kept[name]}\n" for name in BUILT_TOGETHER if kept.get(name)), "utf-8")
    constraints = ["--constraint", str(held)]
    # The lock belongs to the pinned torch. Beside the user's own it would upgrade half their environment.
    if pins.LOCK.exists() and ("torch" not in kept or Path(sys.prefix).resolve() == VENV.resolve()):
        constraints += ["--constraint", str(pins.LOCK)]
    pip = [sys.executable, *(["-I"] if ours else []), "-m", "pip", "install", "-qq"]  # errors alone
    pip.append("--disable-pip-version-check")
    for arguments in plan(extras, kept, cann=Path(os.environ.get("ASCEND_HOME_PATH") or "/none").is_dir()):
        if subprocess.run([*pip, *constraints, *arguments], cwd=pins.ROOT).returncode:
            refuse(
                f"pip could not install into {sys.prefix}; its reason is above. "
                "Mend that, or set PYTHON to another interpreter, and run build.sh again."
            )


def forget_half_installed(since: float) -> None:
    """pip writes INSTALLER last, yet takes a package that it was stopped in the middle of for whole."""
    for about in Path(sysconfig.get_path("purelib")).glob("*.dist-info"):
        if not (about / "INSTALLER").exists() and about.stat().st_mtime >= since:
            shutil.rmtree(about)


def set_up(extras: Sequence[str], ours: bool) -> None:
    record = STATE / f"{hashlib.sha256(os.fsencode(Path(sys.prefix).resolve())).hexdigest()[:16]}.json"
    unfinished = record.with_suffix(".unfinished")
    project = pins.project()
    lock = pins.LOCK.read_text("utf-8") if pins.LOCK.exists() else ""
    inputs = [str(pins.ROOT), sys.version, project["project"], project.get("tool", {}).get("hatch"), lock]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    try:
        last = json.loads(record.read_bytes())
        done = last["inputs"] == digest and set(extras) <= set(last["extras"]) and last["ours"] >= ours
        done = done and last["installed"].items() <= pins.installed().items()
    except (OSError, ValueError, KeyError):
        done = False
    if unfinished.exists():
        forget_half_installed(unfinished.stat().st_mtime)
    elif done:
        return

    print(f"Setting up {sys.prefix}, which takes a few minutes the first time", flush=True)
    unfinished.touch()
    install(extras, ours)
    now = {"format": 1, "inputs": digest, "extras": extras, "ours": ours, "installed": pins.installed()}
    record.write_text(json.dumps(now), "utf-8")
    unfinished.unlink()


def make_venv() -> Path:
    python = VENV / "bin" / "python"
    if python.is_symlink() and not python.exists():
        refuse(f"the Python that made {VENV} is gone. Remove that folder, and run build.sh again.")
    steps: list[list[str | Path]] = []
    if not python.exists():
        steps.append([sys.executable, "-I", "-m", "venv", "--without-pip", VENV])
    if not any(VENV.glob("lib/*/site-packages/pip-*.dist-info/RECORD")):
        steps.append([python, "-I", "-m", "ensurepip", "--default-pip"])
    if any(subprocess.run(step, stdout=subprocess.DEVNULL).returncode for step in steps):
        refuse(f"could not make {VENV}; the reason is above. On Debian, install python3-venv.")
    return python


def main(mode: str, *extras: str) -> int:
    if mode == "inside":
        set_up(extras, ours=True)
        return 0
    STATE.mkdir(parents=True, exist_ok=True)
    with (STATE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another build.sh may be setting up
        if mode == "venv":
            # Isolated, so that what is on PYTHONPATH is not taken for installed.
            return subprocess.run([make_venv(), "-I", __file__, "inside", *extras]).returncode
        set_up(extras, ours=False)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(2)
    except OSError as error:
        refuse(f"set-up cannot use {error.filename}: {error.strerror}. Mend that, and run build.sh again.")
