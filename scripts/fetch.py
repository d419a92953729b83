"""Puts what a suite reads into third_party/: `fetch.py torchtitan|torch_npu_wheel`.

If that cannot be done, it prints one line with the cause and the fix, and exits 4. A folder appears under
its final name only once it is whole.
"""

import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

import pins

THIRD_PARTY = pins.ROOT / "third_party"
TORCHTITAN_URL = "https://github.com/pytorch/torchtitan.git"
TORCHTITAN_COMMIT = "73a0e6979dd10b6b1904098eb3c8f62c18ab87ce"  # the release that pyproject.toml pins
PATIENCE_SECONDS = 600


class Unavailable(Exception):
    pass


def torchtitan() -> None:
    fix = "Set TORCHTITAN_DIR to a git checkout of torchtitan, or TORCHTITAN_URL to a mirror."
    if given := os.environ.get("TORCHTITAN_DIR"):
        if not Path(given, "tests", "integration_tests").is_dir():
            raise Unavailable(f"TORCHTITAN_DIR is {given}, which has no tests/integration_tests. {fix}")
        return
    url = os.environ.get("TORCHTITAN_URL") or TORCHTITAN_URL

    def clone(folder: Path) -> None:
        git = ["git", "-C", str(folder), "-c", "http.lowSpeedLimit=1000", "-c", "http.lowSpeedTime=30"]
        failure = "there is no torchtitan checkout, and cloning one failed"
        run([*git, "init", "--quiet"], failure, fix)
        run(
            [*git, "ls-remote", "--", url, "HEAD"], failure, fix, seconds=30
        )  # a firewall may just stay silent
        run([*git, "fetch", "--quiet", "--depth=1", "--", url, TORCHTITAN_COMMIT], failure, fix)
        run([*git, "checkout", "--quiet", "--detach", "FETCH_HEAD"], failure, fix)

    checkout = provide("torchtitan", clone)
    head = run(["git", f"--git-dir={checkout}/.git", "rev-parse", "HEAD"], f"{checkout} is no checkout", fix)
    if head != TORCHTITAN_COMMIT:
        raise Unavailable(
            f"{checkout} is at {head[:12]}, not the pinned {TORCHTITAN_COMMIT[:12]}. "
            "Remove it to have it cloned again, or set TORCHTITAN_DIR to it."
        )


def torch_npu_wheel() -> None:
    """Emulated operators are held against the real wheel. It is only read, so any platform's serves."""
    fix = "Set TORCH_NPU_WHEEL_DIR to a folder with the unpacked torch-npu wheel."
    if given := os.environ.get("TORCH_NPU_WHEEL_DIR"):
        if not Path(given, "torch_npu").is_dir():
            raise Unavailable(f"TORCH_NPU_WHEEL_DIR is {given}, which has no torch_npu/. {fix}")
        return
    if importlib.util.find_spec("torch_npu"):
        return
    version = pins.pinned()["torch"]  # torch-npu is numbered as the torch that it is built for

    def unpack(folder: Path) -> None:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        platform = ["--python-version=3.11", "--platform=manylinux_2_28_x86_64"]
        wanted = f"torch-npu=={version}"
        run([*download, *platform, "--dest", str(folder), wanted], f"pip could not download {wanted}", fix)
        (wheel,) = folder.glob("*.whl")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        wheel.unlink()

    folder = provide("torch_npu_wheel", unpack)
    if not (folder / f"torch_npu-{version}.dist-info").is_dir():
        raise Unavailable(f"{folder} is not torch-npu {version}. Remove it to have it downloaded again.")


def provide(name: str, fill: Callable[[Path], None]) -> Path:
    folder, draft = THIRD_PARTY / name, THIRD_PARTY / f".{name}.draft"
    THIRD_PARTY.mkdir(exist_ok=True)
    with (THIRD_PARTY / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            print(f"Fetching third_party/{name}", file=sys.stderr)
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                fill(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder


def run(command: list[str], failure: str, fix: str, seconds: int = PATIENCE_SECONDS) -> str:
    # Under a git hook these name the hook's repository.
    env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    env["GIT_TERMINAL_PROMPT"] = "0"
    try:
        done = subprocess.run(command, env=env, capture_output=True, errors="replace", timeout=seconds)
    except OSError as error:
        raise Unavailable(f"{failure} ({command[0]}: {error.strerror}). {fix}") from None
    except subprocess.TimeoutExpired:
        raise Unavailable(f"{failure} (no answer in {seconds} s). {fix}") from None
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]
        cause = next((line for line in lines if line.lower().startswith(("fatal", "error"))), lines[-1])
        raise Unavailable(f"{failure} ({cause}). {fix}")
    return done.stdout.strip()


if __name__ == "__main__":
    try:
        {"torchtitan": torchtitan, "torch_npu_wheel": torch_npu_wheel}[sys.argv[1]]()
    except (Unavailable, OSError) as error:
        print(error)
        sys.exit(4)
    except KeyboardInterrupt:
        sys.exit(2)
