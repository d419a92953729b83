"""Upstream torchtitan's own integration cases, read from a checkout."""

import os
import runpy
import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from titancheck.cases.arguments import Override, parse_overrides, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.theirs import in_its_folder
from titancheck.errors import UsageError, did_you_mean

SUITES = {"features": "build_features_test_list", "models": "build_model_tests_list"}
LISTS = Path("tests/integration_tests")
BASE_CONFIG = LISTS / "base_config.toml"

_ASSETS = {
    "model.hf_assets_path": "tests/assets/tokenizer",
    "training.dataset_path": "tests/assets/c4_test",
    "validation.dataset_path": "tests/assets/c4_test",
}
_UPSTREAM_STEPS, _CPU_STEPS = 10, 4
# Upstream's sizes take minutes a step on a CPU. The profiler's period shrinks too, or it would never fire.
_ON_CPU = (
    "--training.seq_len 32",
    f"--training.steps {_CPU_STEPS}",
    "--training.mixed_precision_param float32",
    "--comm.train_timeout_seconds 300",  # eight ranks may share two cores
)
_ON_CPU_WITH = {
    "profiling.enable_profiling": [f"--profiling.profile_freq {_CPU_STEPS}"],
    "profiling.enable_memory_snapshot": [f"--profiling.profile_freq {_CPU_STEPS}"],
    "validation.enable": ["--validation.seq_len 32", "--validation.steps 2"],
}
_SHRUNK = f"on CPU: seq_len 32, float32, {_CPU_STEPS} steps for {_UPSTREAM_STEPS}"
_NOT_THE_TRAINER = {"test_generate": "its second run is upstream's generation script, not the trainer"}


def find_checkout(project: Path) -> Path:
    """TORCHTITAN_DIR, else the project's clone."""
    named = os.environ.get("TORCHTITAN_DIR")
    checkout = Path(named).expanduser().absolute() if named else project / "third_party" / "torchtitan"
    if not (checkout / BASE_CONFIG).is_file():
        problem = f"TORCHTITAN_DIR is {checkout}, which" if named else str(checkout)
        raise UsageError(
            f"{problem} has no {BASE_CONFIG}. Set TORCHTITAN_DIR to a git checkout of torchtitan v0.2.2, "
            "or let 'ONLY_UPSTREAM_SMOKE=true sh build.sh -s' clone one."
        )
    return checkout


def upstream_cases(
    checkout: Path, backend: str, *, npu_stack: bool = False, suite: str = "all", names: str = "all"
) -> list[OverrideDefinitions]:
    """The cases of `suite` that are among the comma-separated `names`, fitted to stack and backend."""
    if suite != "all" and suite not in SUITES:
        raise UsageError(f"UPSTREAM_TEST_SUITE is '{suite}'. {did_you_mean(suite, [*SUITES, 'all'])}")
    suites = list(SUITES) if suite == "all" else [suite]
    cases = [_adopt(theirs, checkout) for name in suites for theirs in _read(checkout, name)]
    cases = [_for_torchtitan_npu(case) if npu_stack and not case.disabled else case for case in cases]
    cases = [_for_a_cpu(case) if backend == "cpu" else case for case in cases]
    if names == "all":
        return cases
    wanted, known = [name.strip() for name in names.split(",")], [case.test_name for case in cases]
    for name in wanted:
        if name not in known:
            raise UsageError(
                f"UPSTREAM_TEST_NAME has '{name}', which upstream's {' or '.join(suites)} suite lacks. "
                + did_you_mean(name, known)
            )
    chosen = [case for case in cases if case.test_name in wanted]
    for case in chosen:
        if case.disabled or backend not in case.backends:
            raise UsageError(
                f"UPSTREAM_TEST_NAME has '{case.test_name}', which cannot run here: {case.reason}."
            )
    return chosen


def _read(checkout: Path, suite: str) -> list[Any]:
    """Upstream's lists import its `tests` package, whose name is likely taken here: lend it for a moment."""
    file, package = checkout / LISTS / f"{suite}.py", ".".join(LISTS.parts)
    taken = {name: sys.modules.get(name) for name in (LISTS.parts[0], package)}
    try:
        sys.modules.update({name: ModuleType(name) for name in taken})
        vars(sys.modules[package]).update(runpy.run_path(str(checkout / LISTS / "__init__.py")))
        return list(runpy.run_path(str(file))[SUITES[suite]]())
    except Exception as error:
        raise UsageError(
            f"cannot read upstream's cases from {file} ({type(error).__name__}: {error}). "
            "Check out torchtitan v0.2.2 there."
        ) from None
    finally:
        for name, module in taken.items():
            if module is None:
                del sys.modules[name]
            else:
                sys.modules[name] = module


def _adopt(theirs: Any, checkout: Path) -> OverrideDefinitions:
    name = theirs.test_name
    # Upstream runs inside its checkout. There its torchtitan/ would shadow the one under test.
    assets = [
        Override(key, (f"./{path}",)) for key, path in _ASSETS.items() if any((checkout / path).glob("*"))
    ]
    runs = [
        [Override(o.key, tuple(_relocated(value, checkout, name) for value in o.values)) for o in run]
        for run in ([*assets, *parse_overrides(run)] for run in theirs.override_args)
    ]
    converters = [value for run in runs for o in run if o.key == "model.converters" for value in o.values]
    case = OverrideDefinitions(
        [to_argv(run) for run in runs],
        theirs.test_descr,
        name,
        theirs.ngpu,
        checks=["completes"],  # as in upstream's own runner
        packages=["torchao"] if any("quantize." in converter for converter in converters) else [],
        skip_rocm_test=getattr(theirs, "skip_rocm_test", False),
    )
    if theirs.disabled or name in _NOT_THE_TRAINER:
        return replace(case, disabled=True, reason=_NOT_THE_TRAINER.get(name, "upstream has disabled it"))
    return case


def _relocated(value: str, checkout: Path, name: str) -> str:
    if value.startswith("./tests/"):
        return str(checkout / value)
    return in_its_folder(value, name)


def _for_torchtitan_npu(case: OverrideDefinitions) -> OverrideDefinitions:
    """Add what that stack demands for a feature, or say that it refuses the feature."""
    given = _given(case)
    model = given.get("model.name", ("llama3",))[0]
    deepseek, extra, reason = model.startswith("deepseek"), [], ""
    if deepseek and given.get("parallelism.expert_tensor_parallel_degree", ("1",)) != ("1",):
        return replace(case, disabled=True, reason="torchtitan-npu refuses expert tensor parallelism")
    if "compile.enable" in given:
        if not deepseek and model != "llama3":
            return replace(case, disabled=True, reason=f"torchtitan-npu does not compile {model}")
        extra = [] if deepseek else ["--model.converters npu_bypass_triton_codegen"]
        reason = "torchtitan-npu compiles through torch-npu's own Inductor"
    elif "profiling.enable_profiling" in given:
        extra = ["--job.custom_config_module torchtitan_npu.config.custom_config"]
        reason = "torchtitan-npu profiles with CANN's profiler"
    runs = [[*extra, *run] for run in case.override_args]
    return replace(case, override_args=runs, backends=("npu",), reason=reason) if reason else case


def _for_a_cpu(case: OverrideDefinitions) -> OverrideDefinitions:
    extra, note = [*_ON_CPU, *(flag for key in _given(case) for flag in _ON_CPU_WITH.get(key, ()))], _SHRUNK
    if "compile.enable" in _given(case):
        # The graphs are captured as on a device. C++ kernels for them would take minutes, and prove nothing.
        extra.append("--compile.backend aot_eager")
        note += ", compiled with the aot_eager backend"
    runs = [[*extra, *to_argv(_with_fewer_steps(parse_overrides(run)))] for run in case.override_args]
    return replace(case, override_args=runs, test_descr=f"{case.test_descr} ({note})")


def _given(case: OverrideDefinitions) -> dict[str, tuple[str, ...]]:
    return {one.key: one.values for run in case.override_args for one in parse_overrides(run)}


def _with_fewer_steps(run: Iterable[Override]) -> Iterable[Override]:
    for override in run:
        if override.key == "training.steps":
            values = [str(max(1, int(value) * _CPU_STEPS // _UPSTREAM_STEPS)) for value in override.values]
        else:
            values = [v.replace(f"/step-{_UPSTREAM_STEPS}/", f"/step-{_CPU_STEPS}/") for v in override.values]
        yield Override(override.key, tuple(values))
