"""Questions to the interpreter under test: what it has installed, and what its stack says."""

import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from titancheck.environ import environment
from titancheck.errors import UsageError, did_you_mean
from titancheck.plan.target import WORKER_ENTRY, Package, Stack, Target
from titancheck.worker import protocol
from titancheck.worker.checkout import package_in, root_of
from titancheck.worker.protocol import Question, Subject, Survey, Surveyed

T = TypeVar("T")
UNKNOWN_VERSION = "0+unknown"
ENTRIES = {"torchtitan": "torchtitan.train", "torchtitan-npu": "torchtitan_npu.entry"}
PATIENCE_SECONDS = 600
_ALIASES = {entry: name for name, entry in ENTRIES.items()} | dict.fromkeys(
    ("torchtitan_npu", "torchtitan_npu.train"), "torchtitan-npu"
)
_IMPORTS_NPU = re.compile(rb"^\s*(?:import|from)\s+torchtitan_npu\b", re.MULTILINE)


def survey(python: str, modules: Sequence[str]) -> Surveyed:
    """Those of `modules` that it would find from here. None is imported."""
    return ask(python, Subject("cpu", "", False), Survey(tuple(modules)), Surveyed, "list its packages")


def packages_in(found: Surveyed) -> dict[str, Package]:
    return {name: Package(version, Path(path)) for name, (version, path) in found.packages.items()}


def release(version: str) -> tuple[int, ...]:
    """The first two numbers. CANN's "8.3.RC1" is no version that `packaging` reads."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def find_stack(target: Target, name: str | None) -> Stack:
    """The named stack, else the checkout that we stand in, else torchtitan-npu where that can run."""
    if name is None and (root := root_of(Path.cwd())):
        name = package_in(root)
    if name is None:
        prefers_npu = "torchtitan_npu" in target.packages and target.backend != "cuda"
        name = "torchtitan-npu" if prefers_npu else "torchtitan"
    name = _ALIASES.get(name, name)
    own = None if name in ENTRIES else _entry_package(target, name)
    install = f"Run 'sh build.sh -i', or install titancheck[{_extra_for(target)}]"
    titan, _ = (_installed(target, module, install) for module in ("torchtitan", "torch"))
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
    entry = ENTRIES.get(name, name)
    if (
        name == "torchtitan-npu"
        and not (sources[0] / "entry.py").exists()
        and (sources[0] / "train.py").exists()
    ):
        entry = "torchtitan_npu.train"
    return Stack(name, entry, layers[0].version, sources, uses_npu)


def _extra_for(target: Target) -> str:
    """`cpu` would replace the torch that is there, and so break a torch-npu."""
    if target.backend == "npu":
        return "npu"
    return "trainer" if "torch" in target.packages else "cpu"


def ask(
    python: str,
    subject: Subject,
    question: Question,
    answer: type[T],
    purpose: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> T:
    """Have the worker answer, in a fresh interpreter."""
    with tempfile.TemporaryDirectory(prefix="titancheck-") as folder:
        spec = Path(folder, "spec.json")
        spec.write_text(protocol.spec_text(subject, question), "utf-8")
        done = _run(python, [str(WORKER_ENTRY), str(spec)], purpose, env, cwd)
        if not protocol.answer_path(spec).is_file():
            raise _failure(python, purpose, done)
        return protocol.loads(answer, protocol.answer_path(spec).read_bytes())


def ask_stack(
    target: Target, stack: Stack, env: Mapping[str, str], cwd: Path, question: Question, answer: type[T]
) -> T:
    # Devices that were never probed are on other machines, and their stack would not import on this one.
    backend = target.backend if target.device_memory else "cpu"
    purpose = f"load {stack.name} with torch {target.packages['torch'].version} on backend {backend}"
    return ask(target.python, stack.on(backend), question, answer, purpose, env, cwd)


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
            f"{target.python} has no {module.replace('_', '-')}. "
            f"{fix}, or name another interpreter with --python."
        )
    return target.packages[module]


def _entry_package(target: Target, name: str) -> Package:
    if all(part.isidentifier() for part in name.split(".")):
        found = packages_in(survey(target.python, [name]))
        if name in found:
            return found[name]
    raise UsageError(
        f"unknown stack '{name}': {target.python} finds no such module from here. "
        f"{did_you_mean(name, ENTRIES)} An entry module of yours is named as for 'python -m'."
    )


def _imports_npu(source: Path) -> bool:
    files = source.rglob("*.py") if source.is_dir() else [source]
    return any(_IMPORTS_NPU.search(file.read_bytes()) for file in files if file.is_file())
