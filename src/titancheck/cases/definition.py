"""The one class that users write."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

DEFAULT_CHECKS, ALL_CHECKS = "default", "all"
CHANGE_CHECKS = "against"  # those against another side, which every case gets when one is named


@dataclass(frozen=True)
class OverrideDefinitions:
    """A test case: runs of the trainer over the base config, in order, sharing one dump folder.

    Each inner list of `override_args` is a run. docs/writing-cases.md describes every field.
    """

    override_args: Sequence[Sequence[str]] = ((),)
    test_descr: str = "default"
    test_name: str = "default"
    ngpu: int = 2
    disabled: bool = False
    _: KW_ONLY
    checks: Sequence[str] = (DEFAULT_CHECKS,)
    env_vars: Mapping[str, str] = field(default_factory=dict)
    timeout: float | None = None
    needs: Sequence[str] = ()
    stack: str | None = None
    launcher: str | None = None
    backends: Sequence[str] = ("cpu", "cuda", "npu")
    packages: Sequence[str] = ()  # optional ones, without which the case is not run
    reason: str = ""  # why the case is disabled, or kept off a backend
    reference: Sequence[str] = ()  # overrides that give parity's reference its layout
    reference_ngpu: int = 1
    parameter_map: Mapping[str, Any] = field(default_factory=dict)  # what a converter renamed or fused
    precision: str = "float32"  # what parity computes in: "float32", or "native" to keep the case's own
    scenario: str | None = None
    expected_steps: Sequence[Sequence[int]] | None = None  # those that each run must take
    skip_rocm_test: bool = False  # upstream's case lists set it

    def __post_init__(self) -> None:
        if isinstance(self.checks, str):
            object.__setattr__(self, "checks", [self.checks])


@dataclass(frozen=True, kw_only=True)
class Stage(OverrideDefinitions):
    """A case whose work is a function of the session and its plan, as SFT's are. It returns the result."""

    work: Callable[..., Any] = field(repr=False)
    writes: Sequence[str] = ()  # in its folder, besides what any case does
