"""The small view of a config that is the same for every trainer."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

from ...protocol import RunConfig, Schedule
from .. import converters
from ..find import optional
from . import batch
from .intents import CONVERTING, SWAPPING, TYPES
from .settings import Settings

_NO_BEARING = (
    *("job.config_file", "job.dump_folder", "job.description", "training.steps", "metrics.log_freq"),
    *("checkpoint.", "validation.", "profiling."),
)
_INPUT = re.compile(r"(?<!save)_(path|csv)$")
# The reference's own intents give these, and its precision is told apart by `RunConfig.types`.
_NOT_IN_A_REFERENCE = ("parallelism.", "activation_checkpoint.", "compile.", "quantize.", *batch.KEYS, *TYPES)


def view_of(settings: Settings, values: dict[str, Any]) -> RunConfig:
    """`values` is `settings.everything()`."""
    computing = {key: value for key, value in values.items() if not key.startswith(_NO_BEARING)}
    plain = {
        key: value
        for key, value in computing.items()
        if not (key.startswith(_NOT_IN_A_REFERENCE) or CONVERTING.search(key) or SWAPPING.search(key))
    }
    saves = bool(values.get("checkpoint.enable") and not values.get("checkpoint.load_only"))
    return RunConfig(
        steps=settings["training.steps"],
        seq_len=values.get("training.seq_len", 0),
        local_batch=values.get(batch.LOCAL, 0),
        microbatch=values.get(batch.MICRO, 1),
        seed=values.get("debug.seed"),
        deterministic=bool(values.get("debug.deterministic")),
        types=tuple(values[key] for key in TYPES if key in values),
        compiled=bool(optional("compile.enable", on=settings.config)),
        converters=converter_names(settings),
        plain=not (
            values.get("activation_checkpoint.mode", "none") != "none"
            or values.get("compile.enable")
            or converters.quantising
            or any(
                one
                for key, one in values.items()
                if SWAPPING.search(key) or (CONVERTING.search(key) and one is not True)
            )
        ),
        inputs=tuple(
            str(Path(one).absolute())
            for key, one in values.items()
            if _INPUT.search(key)
            and one
            and isinstance(one, str)
            and (values.get("checkpoint.enable") or "load" not in key)
        ),
        tokenizer=str(Path(values.get("model.hf_assets_path", "")).absolute()),
        seed_checkpoint=bool(values.get("checkpoint.create_seed_checkpoint")),
        saves=saves,
        exports=saves and bool(values.get("checkpoint.last_save_in_hf")),
        export_type=values.get("checkpoint.export_dtype", "")
        if saves and values.get("checkpoint.last_save_model_only")
        else "",
        reduce_type=values.get("training.mixed_precision_reduce", ""),
        max_norm=values.get("training.max_norm"),
        schedule=_schedule(values),
        loads_weights=bool(
            values.get("checkpoint.enable")
            and (values.get("checkpoint.initial_load_path") or values.get("checkpoint.initial_load_in_hf"))
        ),
        loader_workers=values.get("training.dataloader.num_workers", 0),
        endless_data=all(values.get(f"training.dataloader.{key}", True) for key in ("infinite", "repeat")),
        checkpoint_folder=str(Path(values.get("job.dump_folder", ""), values.get("checkpoint.folder", ""))),
        computation=_digest(computing),
        plain_computation=_digest(plain),
    )


def _schedule(values: dict[str, Any]) -> Schedule | None:
    keys = [f"lr_scheduler.{name}" for name in ("warmup_steps", "decay_ratio", "decay_type", "min_lr_factor")]
    total = values.get("lr_scheduler.total_steps") or values["training.steps"]
    return Schedule(total, *(values[key] for key in keys)) if values.keys() >= set(keys) else None


def converter_names(settings: Settings) -> tuple[str, ...]:
    listed = [converters.name_of(one) for one in settings.get("model.converters") or () if one]
    return tuple(listed or converters.changed)


def _digest(values: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
