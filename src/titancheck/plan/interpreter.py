"""Questions to the interpreter under test: what it has installed, and what its stack says."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from titancheck.environ import environment
from titancheck.errors import UsageError, did_you_mean
from titancheck.plan.target import WORKER, WORKER_ENTRY, Package, Stack, Target

SUPPORTED_TORCHTITAN = ("0.2.2", "0.3.0", "0.4.0")
UNKNOWN_VERSION = "0+unknown"
ENTRIES = {"torchtitan": "torchtitan.train", "torchtitan-npu": "torchtitan_npu.entry"}
PATIENCE_SECONDS = 600
_ALIASES = {"torchtitan_npu": "torchtitan-npu"} | {entry: name for name, entry in ENTRIES.items()}
_IMPORTS_NPU = re.compile(rb"^\s*(?:import|from)\s+torchtitan_npu\b", re.MULTILINE)


def survey(python: str, modules: Sequence[str]) -> tuple[str, dict[str, Package]]:
    """Python's version, and those of `modules` that it would find from here. None is imported."""
    found = run_script(python, [str(WORKER / "survey.py"), *modules], "list its packages")
    return found["python"], {name: Package(v, Path(path)) for name, (v, path) in found["packages"].items()}


def release(version: str) -> tuple[int, ...]:
    """The first two numbers. CANN's "8.3.RC1" is no version that `packaging` reads."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def find_stack(target: Target, name: str | None) -> Stack:
    """The named stack; by default torchtitan-npu where it is installed, unless the backend is cuda."""
    if name is None:
        prefers_npu = "torchtitan_npu" in target.packages and target.backend != "cuda"
        name = "torchtitan-npu" if prefers_npu else "torchtitan"
    name = _ALIASES.get(name, name)
    own = None if name in ENTRIES else _entry_package(target, name)
    titan = _torchtitan(target)
    uses_npu = _imports_npu(_folder(own)) if own else name == "torchtitan-npu"
    layers = [titan]
    if uses_npu:
        if target.backend == "cuda":
            raise UsageError(
                f"{name} does not run on backend cuda. Pass --stack torchtitan or --backend cpu."
            )
        # Its dependency torch-npu breaks `import torch` on a machine without CANN.
        how = "titancheck[npu]" if target.backend == "npu" else "torchtitan-npu with pip's --no-deps"
        layers.insert(0, _installed(target, "torchtitan_npu", f"Run 'sh build.sh -i', or install {how}"))
    if own:
        layers.insert(0, own)
    sources = tuple(dict.fromkeys(map(_folder, layers)))
    return Stack(name, ENTRIES.get(name, name), layers[0].version, sources, uses_npu)


def ask(
    target: Target,
    stack: Stack,
    task: str,
    payload: dict[str, Any],
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> dict[str, Any]:
    """Have worker/<task>.py answer `payload`, in a fresh interpreter with the stack imported."""
    # Devices that were never probed are on other machines, and their stack would not import on this one.
    backend = target.backend if target.device_memory else "cpu"
    with tempfile.TemporaryDirectory(prefix="titancheck-") as folder:
        spec, answer = Path(folder, "spec.json"), Path(folder, "answer.json")
        question = {
            "format": 1,
            "task": task,
            "backend": backend,
            "entry": stack.entry,
            "uses_npu": stack.uses_npu,
            "payload": payload,
            "answer": str(answer),
        }
        spec.write_text(json.dumps(question), "utf-8")
        purpose = f"load {stack.name} on backend {backend}"
        done = _run(target.python, [str(WORKER_ENTRY), str(spec)], purpose, env, cwd)
        if not answer.is_file():
            raise _failure(target.python, purpose, done)
        return dict(json.loads(answer.read_text("utf-8")))


def run_script(
    python: str, arguments: list[str], purpose: str, env: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The JSON object that a script prints on a line of its own; drivers print around it."""
    done = _run(python, arguments, purpose, env)
    for line in reversed(done.stdout.splitlines()):
        if line.startswith('{"'):
            return dict(json.loads(line))
    raise _failure(python, purpose, done)


def _run(
    python: str,
    arguments: list[str],
    purpose: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            [python, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={**environment(), **(env or {})},
            cwd=cwd,
            timeout=PATIENCE_SECONDS,
        )
    except OSError as error:
        raise UsageError(f"cannot start {python}: {error.strerror}. Check --python.") from None
    except subprocess.TimeoutExpired:
        raise UsageError(
            f"{python} did not {purpose} within {PATIENCE_SECONDS} s. Look for a hung driver or file system."
        ) from None


def _failure(python: str, purpose: str, done: subprocess.CompletedProcess[str]) -> UsageError:
    lines = (done.stderr.strip() or done.stdout.strip() or "it printed nothing").splitlines()
    cause = next(
        (line for line in reversed(lines) if re.match(r"[\w.]*(Error|Exception)\b", line)), lines[-1]
    )
    places = re.findall(r'File "([^"<]+)", line (\d+)', done.stderr)
    where = f" (at {':'.join(places[-1])})" if places else ""
    return UsageError(
        f"{python} could not {purpose}, and exited {done.returncode}: {cause}{where}. "
        "Repair that environment, or name another (Python 3.10 or later) with --python."
    )


def _folder(package: Package) -> Path:
    assert package.path
    return package.path


def _installed(target: Target, module: str, fix: str) -> Package:
    if module not in target.packages:
        raise UsageError(
            f"{target.python} has no {module.replace('_', '-')} "
            f"(supported: torchtitan {', '.join(SUPPORTED_TORCHTITAN)}). "
            f"{fix}, or name another interpreter with --python."
        )
    return target.packages[module]


def _torchtitan(target: Target) -> Package:
    titan = _installed(target, "torchtitan", "Run 'sh build.sh -i', or install titancheck[cpu]")
    _installed(target, "torch", "Run 'sh build.sh -i', or install titancheck[cpu]")
    # A tree that names no version is given its chance: its schema is asked for next.
    if titan.version == UNKNOWN_VERSION or any(
        SpecifierSet(f"=={version}.*").contains(titan.version, prereleases=True)
        for version in SUPPORTED_TORCHTITAN
    ):
        return titan
    raise UsageError(
        f"torchtitan {titan.version} at {titan.path} is not supported. "
        f"Install or check out a supported version: {', '.join(SUPPORTED_TORCHTITAN)}."
    )


def _entry_package(target: Target, name: str) -> Package:
    if all(part.isidentifier() for part in name.split(".")):
        _, found = survey(target.python, [name])
        if name in found:
            return found[name]
    raise UsageError(
        f"unknown stack '{name}': {target.python} finds no such module from here. "
        f"{did_you_mean(name, ENTRIES)} An entry module of yours is named as for 'python -m'."
    )


def _imports_npu(source: Path) -> bool:
    files = source.rglob("*.py") if source.is_dir() else [source]
    return any(_IMPORTS_NPU.search(file.read_bytes()) for file in files if file.is_file())
