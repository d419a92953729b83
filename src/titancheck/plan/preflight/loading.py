"""What a run would start from, given the folders as they are now."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from titancheck.errors import near_miss
from titancheck.plan.code import Code, is_in_source
from titancheck.worker.protocol import Value

INITIAL, IN_HF, STEP = "checkpoint.initial_load_path", "checkpoint.initial_load_in_hf", "checkpoint.load_step"
_STATES = ("model", "optimizer", "lr_scheduler", "dataloader", "train_state")
_CHECKPOINTER = "torchtitan/components/**/*.py"
_YIELDS_TO_ANY_FOLDER = Code(files=_CHECKPOINTER, has=r"if not [\w.]+\(self\.folder\):\s+model_only =")
_DEMANDS_THE_FOLDER = Code(files=_CHECKPOINTER, has="not found because checkpoint.folder")


@dataclass(frozen=True)
class LoadingProblem:
    key: str
    message: str
    fails: bool = True  # else the trainer goes on, from other weights than the user means


def misspelt_states(config: Mapping[str, Value]) -> Iterator[LoadingProblem]:
    """The trainer looks at these only when it resumes. A fork may have more states than we know."""
    key = "checkpoint.exclude_from_loading"
    for name in config.get(key) or () if config.get("checkpoint.enable") else ():
        if name not in _STATES and (meant := near_miss(name, _STATES)):
            yield LoadingProblem(
                key, f"{key} holds '{name}', on which a resume would fail. Did you mean '{meant}'?"
            )


def never_loaded(config: Mapping[str, Value], cwd: Path, *, turned_off: bool) -> Iterator[LoadingProblem]:
    """A file that has checkpoints `turned_off` in so many words may hold a placeholder for a path."""
    path = config.get(INITIAL)
    if path and not config.get("checkpoint.enable") and (not turned_off or _listing(cwd / path) is not None):
        outcome = "the run starts from random weights. Set checkpoint.enable"
        yield LoadingProblem(INITIAL, f"{INITIAL} is ignored while checkpoints are off: {outcome}.", False)


def start_of(
    config: Mapping[str, Value], cwd: Path, sources: Sequence[Path], *, fresh: bool
) -> Iterator[LoadingProblem]:
    """A `fresh` run gets an empty dump folder, whatever the config names."""
    if not config.get("checkpoint.enable"):
        return
    folder = cwd / config.get("job.dump_folder", "") / config.get("checkpoint.folder", "")
    names = None if fresh else _listing(folder)
    steps = sorted(int(found[1]) for name in names or () if (found := re.fullmatch(r"step-(\d+)", name)))
    step, key = config.get(STEP, -1), INITIAL if config.get(INITIAL) else IN_HF
    if step != -1 and step not in steps:
        if names is None:
            what = "the run's checkpoint folder is new" if fresh else f"{folder} does not exist"
            fails = is_in_source([_DEMANDS_THE_FOLDER], sources)
            outcome = "" if fails else ", so the trainer ignores it, and starts at step 1"
            if fails or step > 0:
                yield LoadingProblem(
                    STEP, f"{STEP} is {step}, and {what}{outcome}. Name the folder of that run.", fails
                )
        else:
            held = f"the steps {', '.join(map(str, steps[-10:]))}" if steps else "no checkpoint"
            yield LoadingProblem(
                STEP, f"{STEP} is {step}, and {folder} holds {held}. Name one that is there, or -1."
            )
            return
    if not config.get(key):
        return
    if steps:
        outcome = f"the run resumes from step {steps[-1] if step == -1 else step} in {folder}"
        yield LoadingProblem(
            key, f"{key} is ignored: {outcome}. To start afresh, name a new job.dump_folder.", False
        )
    elif names is not None and is_in_source([_YIELDS_TO_ANY_FOLDER], sources):
        outcome = f"{folder} exists, and holds no checkpoint, so the run starts from random weights"
        yield LoadingProblem(key, f"{key} is ignored: {outcome}. Remove that folder.", False)
    else:
        yield from _initial_weights(config, cwd)


def _initial_weights(config: Mapping[str, Value], cwd: Path) -> Iterator[LoadingProblem]:
    key = INITIAL if config.get(INITIAL) else "model.hf_assets_path"
    if "://" in config.get(key, "://"):
        return
    folder = cwd / config[key]
    names = _listing(folder)
    if names is None:
        yield LoadingProblem(key, f"{key}: {folder} does not exist. Name a checkpoint's folder.")
        return
    in_hf, in_dcp = (any(name.endswith(ending) for name in names) for ending in (".safetensors", ".metadata"))
    if config.get(IN_HF) and not in_hf:
        yield LoadingProblem(
            key, f"{key}: {folder} holds no .safetensors file, which {IN_HF} asks for. Name one that does."
        )
    elif not config.get(IN_HF) and not in_dcp:
        inside = max((name for name in names if name.startswith("step-")), default=None)
        fix = (
            f"Set {IN_HF}."
            if in_hf
            else f"Name one step's folder, such as {folder / (inside or 'step-1000')}."
        )
        yield LoadingProblem(
            key, f"{key}: {folder} holds no .metadata, so it is no checkpoint of the trainer's. {fix}"
        )


def _listing(folder: Path) -> list[str] | None:
    try:
        return os.listdir(folder)  # noqa: PTH208 (only the names)
    except (OSError, ValueError):
        return None
