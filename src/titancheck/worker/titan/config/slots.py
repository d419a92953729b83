"""A config's fields by dotted key. A key goes by its name in torchtitan 0.2, and by the trainer's own."""

import functools
import typing
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ... import values
from ...protocol import Type
from ..tree import children, is_section

# A place where a key or a section may live, and its name in torchtitan 0.2. The first that fits counts.
_MOVED = {
    "dump_folder": "job.dump_folder",
    "debug.print_config": "job.print_config",
    "debug.save_config_file": "job.save_config_file",
    "hf_assets_path": "model.hf_assets_path",
    "model_converters.converters": "model.converters",
    "dataloader.dataset": "training.dataset",
    "dataloader.dataset_path": "training.dataset_path",
    "dataloader": "training.dataloader",
    "validator.dataloader.dataset": "validation.dataset",
    "validator.dataloader.dataset_path": "validation.dataset_path",
    "validator": "validation",
    "profiler": "profiling",
    "training.max_context_length": "training.seq_len",
    "optim.max_norm": "training.max_norm",
    "garbage_collector.gc_freq": "training.gc_freq",
    "optim.lr_scheduler": "lr_scheduler",
    "create_seed_checkpoint": "checkpoint.create_seed_checkpoint",
    "checkpointer": "checkpoint",
    "comm.backend": "comm.mode",
    "compile.enable_async_tensor_parallel": "parallelism.enable_async_tensor_parallel",
    "parallelism.pipeline_parallel_module_fqns_per_model_part": "parallelism.module_fqns_per_model_part",
    "activation_checkpoint.force_recompute_mm_shapes_by_fqns": (
        "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns"
    ),
}


@dataclass(frozen=True)
class Slot:
    read: Callable[[], Any]
    write: Callable[[Any], object]
    type: Callable[[], Type]
    flag: str | None = None  # the trainer's own key, if its parser can set this
    field: tuple[Any, str] | None = None  # the class and its field, if the setting is one


def usual_name(key: str) -> str:
    for place, name in _MOVED.items():
        if key == place or key.startswith(f"{place}."):
            return name + key.removeprefix(place)
    return key


def places_of(key: str) -> list[str]:
    moved = (
        place + key.removeprefix(name) for place, name in _MOVED.items() if f"{key}.".startswith(f"{name}.")
    )
    return [key, *moved]


def fields_of(section: Any, prefix: str, whole: Callable[[str, Any], bool]) -> Iterator[tuple[str, Slot]]:
    """By the trainer's own keys. A section for which `whole` holds is left out."""
    for name, value in children(section):
        key = prefix + name
        if name.startswith("_") or whole(key, value):
            continue
        if is_section(value):
            yield from fields_of(value, f"{key}.", whole)
        else:
            read, write = functools.partial(getattr, section, name), functools.partial(setattr, section, name)
            yield (
                key,
                Slot(read, write, functools.partial(_type, type(section), name), key, (type(section), name)),
            )


def _type(owner: type, name: str) -> Type:
    return values.type_of(_hints(owner).get(name))


@functools.cache
def _hints(owner: type) -> dict[str, Any]:
    try:
        return typing.get_type_hints(owner)
    except Exception:  # a name that exists only for type checkers
        return {name: field.type for name, field in vars(owner)["__dataclass_fields__"].items()}
