"""Checks the machine and the versions installed. find_target has already refused a broken accelerator."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from titancheck.plan.interpreter import UNKNOWN_VERSION, release
from titancheck.plan.problem import Problem
from titancheck.plan.target import Stack, Target

MEGABYTE = 2**20
LEAST_DISK = 256 * MEGABYTE
SHARED_MEMORY = Path("/dev/shm")
# Docker's default of 64 MB is enough for gloo, and too little for NCCL's buffers.
LEAST_SHARED_MEMORY = {"cpu": 16 * MEGABYTE, "cuda": 256 * MEGABYTE, "npu": 256 * MEGABYTE}
LEAST_FREE_SHARE = 0.1  # of a device's memory
# What must hold of the second package, where the first is in use.
NEEDS = (
    ("torchtitan", "torch", ">=2.10"),
    ("torchtitan", "tokenizers", "<1"),
    ("torchtitan_npu", "scipy", ""),
)
# For torch-npu 2.10 and later, as torchtitan-npu pairs them. Its release candidates go with an older one.
OLDEST_CANN, OLDEST_FOR_A_CANDIDATE = (9, 0), (8, 5)


def check_environment(target: Target, stacks: Iterable[Stack], out_dir: Path | None) -> list[Problem]:
    messages = [
        *_stack_versions(target, list(stacks)),
        *(_cann_too_old(target) if target.backend == "npu" and target.device_memory else ()),
        *_busy_devices(target),
        *_space(target, out_dir),
    ]
    return [Problem("environment", "", message) for message in messages]


def _stack_versions(target: Target, stacks: list[Stack]) -> Iterator[str]:
    used = {"torchtitan"} if stacks else set()
    if any(stack.uses_npu for stack in stacks):
        used.add("torchtitan_npu")
    versions = target.versions
    for user, needed, wanted in NEEDS:
        if user in used and not (needed in versions and _within(versions[needed], wanted)):
            found = f"has {versions[needed]}" if needed in versions else "has none"
            yield (
                f"{user.replace('_', '-')} needs {needed}{wanted}, and {target.python} {found}. "
                f"Run: {target.python} -m pip install '{needed}{wanted}'"
            )


def _within(version: str, wanted: str) -> bool:
    try:
        return version == UNKNOWN_VERSION or Version(version).base_version in SpecifierSet(wanted)
    except InvalidVersion:
        return True  # a vendor's own numbering says nothing either way


def _cann_too_old(target: Target) -> Iterator[str]:
    torch_npu, cann = target.packages["torch_npu"].version, cann_version()
    oldest = OLDEST_FOR_A_CANDIDATE if "rc" in torch_npu else OLDEST_CANN
    if cann and release(cann) < oldest:
        yield (
            f"torch-npu {torch_npu} needs CANN {'.'.join(map(str, oldest))} or later, and "
            f"ASCEND_HOME_PATH holds {cann}. Upgrade CANN, or source the set_env.sh of a newer one."
        )


def cann_version() -> str | None:
    """From the toolkit's install record, where torch-npu reads it too."""
    home = os.environ.get("ASCEND_HOME_PATH")
    for pattern in ("ascend_*_install.info", "*/ascend_*_install.info") if home else ():
        for record in sorted(Path(home or "").glob(pattern)):
            text = record.read_text("utf-8", "replace") if os.access(record, os.R_OK) else ""
            if found := re.search(r"^version\s*=\s*(\d+\.\d\S*)", text, re.MULTILINE):
                return found[1]
    return None


def _busy_devices(target: Target) -> Iterator[str]:
    tool = "npu-smi info" if target.backend == "npu" else "nvidia-smi"
    for id_, (free, total) in target.device_memory.items():
        if free < LEAST_FREE_SHARE * total:
            yield (
                f"device {id_} is busy: {free // MEGABYTE} of {total // MEGABYTE} MB are free. "
                f"See what holds it with '{tool}', or name others with --devices."
            )


def _space(target: Target, out_dir: Path | None) -> Iterator[str]:
    if out_dir is not None:
        out_dir = out_dir.absolute()
        folder = next(path for path in (out_dir, *out_dir.parents) if os.path.lexists(path))
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            yield f"{folder} is no folder that can be written to. Choose another output folder."
        elif (free := shutil.disk_usage(folder).free) < LEAST_DISK:
            yield (
                f"{folder} has {free // MEGABYTE} MB free, and a run needs {LEAST_DISK // MEGABYTE}. "
                "Free some space, or choose another output folder."
            )
    least = LEAST_SHARED_MEMORY[target.backend if target.device_memory else "cpu"]  # unprobed: not here
    if SHARED_MEMORY.is_dir() and (free := shutil.disk_usage(SHARED_MEMORY).free) < least:
        yield (
            f"{SHARED_MEMORY} has {free // MEGABYTE} MB free, and the ranks need {least // MEGABYTE}. "
            "Clear it, or start the container with --shm-size=1g."
        )
