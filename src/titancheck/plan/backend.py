"""Chooses the backend. An accelerator that was asked for, or is present, either works or is an error."""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.plan.interpreter import UNKNOWN_VERSION, packages_in, release, run_script, survey
from titancheck.plan.settings import USUAL_RANKS, Settings
from titancheck.plan.target import WORKER, Package, Target
from titancheck.plan.visibility import VARIABLES, only_devices, visible_devices

PACKAGES = (
    *("torch", "torchtitan", "torchtitan_npu", "torch_npu"),
    *("torchao", "triton", "transformers", "tokenizers", "scipy", "verifiers"),
)
# What each driver creates. WSL has no device node for a GPU, only the library.
DEVICE_FILES = {
    "npu": ("dev/davinci[0-9]*",),
    "cuda": ("dev/nvidia[0-9]*", "usr/lib/wsl/lib/libcuda.so.1"),
}
REMOTE_LAUNCHERS = ("slurm", "ssh")
ROCM_FILE = "dev/kfd"
ROOT = Path("/")
NOUNS = {"npu": "NPU", "cuda": "GPU"}
_FIXES = {
    "npu": "Check 'npu-smi info', source CANN's set_env.sh, and install the torch-npu made for this torch",
    "cuda": "Check 'nvidia-smi', and install a CUDA build of torch that suits the driver",
}


def find_target(settings: Settings, *, static: bool = False) -> Target:
    """The interpreter under test and its backend. `static` trusts the settings, and probes nothing."""
    python = find_python(settings.python)
    packages = packages_in(surveyed := survey(python, PACKAGES))
    on_cpu = Target(
        python, surveyed.python, packages, "cpu", "asked for", (), "CPU", {}, surveyed.distributions
    )
    if settings.backend == "cpu":
        return on_cpu
    if settings.backend != "auto":
        asked = replace(on_cpu, backend=settings.backend, device_name=NOUNS[settings.backend])
        if static:
            return replace(asked, backend_reason="asked for, and not probed", devices=settings.devices or ())
        if settings.launcher in REMOTE_LAUNCHERS:
            # The devices are on other hosts, where a rank that finds none fails.
            return replace(
                asked, backend_reason="asked of the nodes", devices=tuple(range(settings.ngpu or USUAL_RANKS))
            )
        return _probe(asked, settings.devices)
    if static:
        return replace(on_cpu, backend_reason="no device was probed")
    reason = "no accelerator was found"
    if settings.launcher in REMOTE_LAUNCHERS:
        reason += " on this host, and --backend names none for the nodes"
    for backend in VARIABLES:
        if sign := _sign_of(backend, packages):
            if visible_devices(backend) != {}:
                found = replace(on_cpu, backend=backend, backend_reason=f"{sign} is present")
                if settings.launcher in REMOTE_LAUNCHERS:
                    return replace(
                        found, devices=tuple(range(settings.ngpu or USUAL_RANKS)), device_name=NOUNS[backend]
                    )
                return _probe(found, settings.devices)
            reason = f"{VARIABLES[backend]} hides every {NOUNS[backend]}"
    if settings.devices:
        raise UsageError(
            f"--devices names accelerators, but {reason}. Leave it out, or pass --backend cpu to ignore it."
        )
    return replace(on_cpu, backend_reason=reason)


def find_python(name: str | None) -> str:
    if name is None:
        return sys.executable
    if found := shutil.which(name):
        return str(Path(found).absolute())  # not resolved: a virtual environment's python is a link
    raise UsageError(f"--python is '{name}', which is no program. Give the path of a Python interpreter.")


def _sign_of(backend: str, packages: Mapping[str, Package]) -> Path | None:
    patterns = DEVICE_FILES[backend]
    if backend == "cuda" and "torch" in packages and "rocm" in packages["torch"].version:
        patterns = (ROCM_FILE,)  # alone it means little: laptops with AMD graphics have it
    return next((path for pattern in patterns for path in sorted(ROOT.glob(pattern))), None)


def _probe(target: Target, wanted: tuple[int, ...] | None) -> Target:
    backend, noun, variable = target.backend, NOUNS[target.backend], VARIABLES[target.backend]

    def broken(cause: str, fix: str = _FIXES[backend]) -> UsageError:
        return UsageError(
            f"backend {backend} ({target.backend_reason}) cannot run: {cause}. {fix}, or pass --backend cpu."
        )

    visible = visible_devices(backend)
    if visible == {}:
        raise broken(f"{variable} hides every {noun}", "Unset it")
    if visible and (hidden := [id_ for id_ in wanted or () if id_ not in visible]):
        raise broken(f"device {hidden[0]} is not in {variable}={os.environ[variable]}", "Choose among those")
    if "torch" not in target.packages:
        raise broken(f"{target.python} has no torch", "Install it")
    if backend == "npu" and (lack := _ascend_lacks(target)):
        absent = "" if _sign_of(backend, target.packages) else "no NPU was found (no /dev/davinci*), and "
        raise broken(absent + lack)

    ids = list(wanted or visible or ())
    env = only_devices(backend, ids) if ids else {}
    if backend == "cuda":
        env["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    source = (WORKER / "devices.py").read_text("utf-8")
    found = run_script(target.python, ["-c", source, backend], f"probe the {noun}s", env)
    if "error" in found or not found["devices"]:
        raise broken(f"no {noun} can be used ({found.get('error', 'torch counts none')})")
    ids = (sorted(ids) if backend == "npu" else ids) or list(range(len(found["devices"])))
    if len(found["devices"]) < len(ids):
        raise broken(
            f"device {ids[len(found['devices'])]} does not exist", f"Correct --devices or {variable}"
        )
    devices = dict(zip(ids, found["devices"], strict=True))
    for id_, device in devices.items():
        if "error" in device:
            raise broken(f"device {id_} is busy or broken ({device['error']})", "Name others with --devices")
    return replace(
        target,
        devices=wanted or tuple(ids),
        device_name=devices[ids[0]]["name"],
        device_memory={id_: (device["free"], device["total"]) for id_, device in devices.items()},
    )


def _ascend_lacks(target: Target) -> str | None:
    if "torch_npu" not in target.packages:
        return f"{target.python} has no torch-npu"
    torch, torch_npu = (target.packages[name].version for name in ("torch", "torch_npu"))
    if UNKNOWN_VERSION not in (torch, torch_npu) and release(torch) != release(torch_npu):
        return f"torch-npu {torch_npu} was not built for torch {torch}"
    for variable in ("ASCEND_HOME_PATH", "ASCEND_OPP_PATH"):
        folder = os.environ.get(variable)
        if not folder or not Path(folder).is_dir():
            state = f"names {folder}, which does not exist" if folder else "is not set"
            return f"torch-npu is installed without CANN ({variable} {state})"
    return None
