"""A torchtitan 0.3 config, read and written by dotted key in the spelling of 0.2 or of 0.3."""

import functools
from typing import Any

from torchtitan.components.loss import CrossEntropyLoss
from torchtitan.distributed.activation_checkpoint import FullAC, MemoryBudgetAC, SelectiveAC

from ..dotted import MODE, MODEL, OPTIMIZER, SETTLED, leaves, renamed
from . import flavours

# A key or a section of 0.2, and where 0.3 has it.
MOVED = {
    "job.dump_folder": "dump_folder",
    "job.print_config": "debug.print_config",
    "job.save_config_file": "debug.save_config_file",
    "model.hf_assets_path": "hf_assets_path",
    "training.dataset": "dataloader.dataset",
    "training.dataset_path": "dataloader.dataset_path",
    "training.dataloader": "dataloader",
    "validation.dataset": "validator.dataloader.dataset",
    "validation.dataset_path": "validator.dataloader.dataset_path",
    "validation": "validator",
    "profiling": "profiler",
    "parallelism.enable_async_tensor_parallel": "compile.enable_async_tensor_parallel",
    "activation_checkpoint.per_op_sac_force_recompute_mm_shapes_by_fqns": (
        "activation_checkpoint.force_recompute_mm_shapes_by_fqns"
    ),
}
RECOMPUTATION = {
    "selective": SelectiveAC.Config,
    "full": FullAC.Config,
    "memory_budget": MemoryBudgetAC.Config,
}
_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8}  # torch's defaults


def native(key: str) -> str:
    return renamed(key, MOVED)


def classic(key: str) -> str:
    return renamed(key, {new: old for old, new in MOVED.items()})


def read(config: Any) -> dict[str, Any]:
    """Every setting, under its 0.2 key where it has one."""
    own = leaves(config, without=["model_spec"])
    found = {classic(key): value for key, value in own if key != "activation_checkpoint"}
    modes = (mode for mode, kind in RECOMPUTATION.items() if isinstance(config.activation_checkpoint, kind))
    found[MODE] = next(modes, "none")
    found |= dict(zip(MODEL, (config.model_spec.name, config.model_spec.flavor), strict=True))
    for group in _adam_groups(config)[-1:]:  # the last pattern takes the parameters that are left
        options = _ADAM | group.optimizer_kwargs
        values = (group.optimizer_name, options["lr"], *options["betas"], options["eps"])
        found |= dict(zip(OPTIMIZER, (*values, options.get("weight_decay")), strict=True))
    return found


def write(config: Any, key: str, value: Any) -> bool:
    """Says whether this config has such a setting."""
    if key in SETTLED:
        return bool(value == SETTLED[key])
    if key == MODE:
        if value != read(config)[MODE]:
            config.activation_checkpoint = None if value == "none" else RECOMPUTATION[value]()
        return True
    if key in OPTIMIZER:
        for group in _adam_groups(config):
            _write_to_group(group, key.partition(".")[2], value)
        return bool(_adam_groups(config))
    *path, name = native(key).split(".")
    owner = functools.reduce(lambda node, part: getattr(node, part, None), path, config)
    if hasattr(owner, name):
        setattr(owner, name, value)
        return True
    # As in 0.2, an option of another mode of recomputation is there, and does nothing.
    return path == ["activation_checkpoint"] and any(hasattr(kind, name) for kind in RECOMPUTATION.values())


def write_model(config: Any, model: str, flavour: str) -> None:
    config.model_spec = flavours.model_spec(model, flavour)
    for _, loss, _, _ in config.traverse(CrossEntropyLoss.Config):
        loss.global_vocab_size = config.model_spec.model.vocab_size


def reset(config: Any, section: str) -> None:
    if section == "activation_checkpoint":
        config.activation_checkpoint = None
    elif hasattr(config, name := native(section)):
        setattr(config, name, type(getattr(config, name))())


def _adam_groups(config: Any) -> list[Any]:
    groups = getattr(config.optimizer, "param_groups", ())
    return [group for group in groups if group.optimizer_name in ("Adam", "AdamW")]


def _write_to_group(group: Any, name: str, value: Any) -> None:
    if name == "name":
        group.optimizer_name = value
    elif name.startswith("beta"):
        first, second = (_ADAM | group.optimizer_kwargs)["betas"]
        group.optimizer_kwargs["betas"] = (value, second) if name == "beta1" else (first, value)
    else:
        group.optimizer_kwargs[name] = value
