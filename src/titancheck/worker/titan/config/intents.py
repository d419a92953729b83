"""From what a launch is for to the settings that bring it about."""

import copy
import dataclasses
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ...protocol import Intents, Source
from ..find import NotFound
from . import batch, flags
from .settings import Settings

Values = dict[str, Any]
TYPES = ("training.dtype", "training.mixed_precision_param")
# By their names, so that a fork's own switch, or one that has moved, is met too.
CONVERTING = re.compile(r"converters$|^override\.imports$")
SWAPPING = re.compile(r"offload$|\.(swap_optimizer|virtual_optimizer|virtual_allocator)$")
_OUTPUT = re.compile(
    r"^checkpoint\.folder$|[._](save|dump|out|output|log|trace)s?_(\w+_)?(folder|file|dir|path|prefix)$"
)
_TRACKING = re.compile(r"\.enable_(wandb|mlflow|swanlab|comet|neptune|clearml)$")
_SAVING = {"checkpoint.enable": True, "checkpoint.load_only": False}


def wanted(settings: Settings, source: Source, flagged: Collection[str]) -> dict[str, Callable[[], Values]]:
    """For each intent that is stated, in order, a function that gives its settings as things then stand."""
    intents = source.intents

    def present(values: Values) -> Values:
        """For a feature that a trainer need not have."""
        return {key: value for key, value in values.items() if key in settings}

    def at_most(key: str, most: Any) -> Values:
        return {} if key in flagged else {key: min(settings[key], most)}

    table: dict[str, Callable[[], Values]] = {
        "like": lambda: _like(settings, intents.like),
        "most_steps": lambda: at_most("training.steps", intents.most_steps),
        "longest_sequence": lambda: at_most(
            "training.seq_len", _largest_divisor(settings["training.seq_len"], intents.longest_sequence or 1)
        ),
        "log_each_step": lambda: {"metrics.log_freq": 1},
        "undisturbed": lambda: {
            "checkpoint.enable": False,
            **present(dict.fromkeys(("validation.enable", "profiling.enable_profiling"), False)),
            **present({"profiling.enable_memory_snapshot": False}),
        },
        "layout": lambda: _layout(settings, intents.layout or ()),
        "plain": lambda: _plain(settings),
        "comparable": lambda: present(
            {
                "training.disable_cuda_graphs": True,  # a replayed graph calls no hook
                "training.cuda_graph_per_microbatch_group": False,
                "optim.enable_cuda_graph": False,
                "training.dataloader.max_num_documents": None,  # made-up batches hold more documents
                "model.load_balance_loss": False,  # by its definition it depends on how a batch is split
            }
        ),
        "uncompiled": lambda: present({"compile.enable": False}),
        "float32": lambda: {TYPES[1]: "float32", **present({TYPES[0]: "float32"})},
        "least_adam_eps": lambda: present(
            {"optimizer.eps": max(settings.get("optimizer.eps", 0), intents.least_adam_eps or 0)}
        ),
        "seeded": lambda: {"debug.seed": settings["debug.seed"] or 0},
        "deterministic": lambda: {
            "debug.deterministic": True,
            **present({"debug.deterministic_warn_only": True}),
        },
        "steps": lambda: {"training.steps": intents.steps},
        "local_batch": lambda: {batch.LOCAL: intents.local_batch},
        "global_batch": lambda: {batch.GLOBAL: intents.global_batch},
        "resume": lambda: {
            "checkpoint.enable": True,
            "checkpoint.load_only": True,
            "checkpoint.load_step": -1,
        },
        "without_loader_state": lambda: {
            "checkpoint.exclude_from_loading": sorted(
                {*settings["checkpoint.exclude_from_loading"], "dataloader"}
            )
        },
        "save_every": lambda: {
            **_SAVING,
            **{"checkpoint.interval": intents.save_every, "checkpoint.last_save_in_hf": False},
        },
        "export": lambda: {
            **_SAVING,
            **{"checkpoint.last_save_model_only": True, "checkpoint.last_save_in_hf": True},
            "checkpoint.export_dtype": "float32",
        },
        "import_from": lambda: {
            **{"checkpoint.enable": True, "checkpoint.load_only": True, "checkpoint.load_step": -1},
            **{"checkpoint.initial_load_path": intents.import_from, "checkpoint.initial_load_in_hf": True},
            "checkpoint.initial_load_model_only": True,
        },
        "settings": lambda: intents.settings,
        "model_from": dict,  # neither is a matter of settings
        "samples": dict,
        "contained": lambda: _contained(settings, Path(source.out)),
    }
    assert table.keys() == {field.name for field in dataclasses.fields(Intents)}
    return {name: values for name, values in table.items() if name in intents.stated()}


def _like(settings: Settings, theirs: Values) -> Values:
    """Without what names the other stack's own modules and converters."""
    ours = settings.everything()
    return {
        key: value
        for key, value in theirs.items()
        if key in settings and value != ours[key] and not (key.startswith("job.") or CONVERTING.search(key))
    }


def _largest_divisor(length: int, most: int) -> int:
    """It is the likeliest to keep the factors that the model and the layout need."""
    return next((one for one in range(most, most // 2, -1) if length % one == 0), most)


def _layout(settings: Settings, argv: Collection[str]) -> Values:
    config = copy.copy(settings.config)
    config.parallelism = type(config.parallelism)()
    fresh = Settings(config)
    # The microbatch is written last, and a count of microbatches would change the local batch with it.
    keys = [key for key in fresh.slots if key.startswith("parallelism.") and key not in batch.KEYS[3:]]
    values = {key: fresh[key] for key in keys}
    if "parallelism.enable_async_tensor_parallel" in values:  # it may live in another section
        values["parallelism.enable_async_tensor_parallel"] = False
    return values | flags.typed(settings, flags.read(argv))


def _plain(settings: Settings) -> Values:
    values: Values = {"activation_checkpoint.mode": "none", "compile.enable": False}
    for key in settings.slots:
        if CONVERTING.search(key) and not isinstance(settings[key], bool) and settings[key]:
            if not isinstance(settings[key], list | tuple):
                raise NotFound("a list of converters to empty", key)
            values[key] = []
        elif SWAPPING.search(key) and settings[key] is True:
            values[key] = False
    if "optimizer.swap_optimizer" in values and settings.get("optimizer.early_step_in_backward"):
        values["optimizer.early_step_in_backward"] = False  # swapping overrode it
    return values


def _contained(settings: Settings, out: Path) -> Values:
    """The trainer would write into a real job's folders, resume from its checkpoints, and prune them."""
    dump = Path(settings["job.dump_folder"])
    values: Values = {key: False for key in settings.slots if _TRACKING.search(key)}
    for key in filter(_OUTPUT.search, settings.slots):
        if key == "job.dump_folder" or not (given := settings[key]) or not isinstance(given, str):
            continue
        # torchtitan's own are relative to the dump folder. A port's may be to the working directory.
        from_dump = key.endswith(("_folder", ".folder", "_prefix", "save_config_file"))
        target = (dump / given if from_dump else Path(given)).resolve()
        in_a_case = (
            out.name
            and target.is_relative_to(out.resolve())
            and target.relative_to(out.resolve()).parts[1:2] == ("dump",)
        )
        if not (in_a_case or target.is_relative_to(dump.resolve())):
            name = "checkpoint" if key == "checkpoint.folder" else target.name
            values[key] = name if from_dump else str(dump / name)
    return values
