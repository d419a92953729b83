"""What is under test: an interpreter, its stacks, and the backend that they run on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from titancheck.worker.protocol import Subject

WORKER = Path(__file__).parent.parent / "worker"
WORKER_ENTRY = WORKER / "entry.py"


@dataclass(frozen=True)
class Package:
    version: str
    path: Path | None  # the folder that `import` finds


@dataclass(frozen=True)
class Stack:
    name: str  # "torchtitan", "torchtitan-npu", or the user's entry module
    entry: str  # the module that is run as __main__
    version: str
    sources: tuple[Path, ...]  # the code under test: the entry's package first, then what it builds on
    uses_npu: bool  # it imports torch_npu, so the cpu backend emulates that

    @property
    def is_users(self) -> bool:
        return self.name not in ("torchtitan", "torchtitan-npu")

    @property
    def package_names(self) -> tuple[str, ...]:
        """Those whose versions it depends on, by import name."""
        return ("torch", "torchtitan", "torchtitan_npu") if self.uses_npu else ("torch", "torchtitan")

    def on(self, backend: str) -> Subject:
        return Subject(backend, self.entry, self.uses_npu)


@dataclass(frozen=True)
class Target:
    python: str
    python_version: str
    packages: Mapping[str, Package]  # by import name; only what is installed
    backend: str  # "cpu", "cuda" or "npu"
    backend_reason: str  # why it was taken, for the terminal
    devices: tuple[int, ...]  # empty on cpu; plan/visibility.py turns them into a variable
    device_name: str
    device_memory: Mapping[int, tuple[int, int]] = field(default_factory=dict)  # bytes free and in all
    distributions: Mapping[str, str] = field(default_factory=dict)  # the version of all that is installed

    @property
    def versions(self) -> dict[str, str]:
        return {name: package.version for name, package in self.packages.items()}


def sources_of(stacks: Iterable[Stack]) -> list[Path]:
    return list(dict.fromkeys(source for stack in stacks for source in stack.sources))
