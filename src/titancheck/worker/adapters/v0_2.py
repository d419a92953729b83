"""torchtitan 0.2: a TOML file plus dotted flags. torchtitan-npu 0.2 builds on it."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torchtitan.components.checkpoint import CheckpointManager
from torchtitan.config import ConfigManager
from torchtitan.protocols.train_spec import get_train_spec

from .. import flavours, hf_config
from .v0_2_describing import describe
from .view import View

__all__ = ["describe"]

TINY_MODELS = tuple(flavours.TINY)

# These cast to 16 bits or fewer whatever the job's precision.
_NARROW_CONVERTERS = ("npu_gmm", "npu_quant", "quantize.")
_HALF_ONLY_CONVERTERS = ("npu_dsa", "deepseek_v4_sfa")  # their operators refuse float32
_SHARDED_ONLY_MODELS = ("deepseek_v32", "deepseek_v4")  # they assert that FSDP is on
FUSED = {"experts.w13": {"parts": ["experts.w1", "experts.w3"], "dim": 1}}


def register_tiny(model: str) -> None:
    if "torchtitan_npu" in sys.modules:
        from ..npu import flavours as npu_flavours

        npu_flavours.register()
    if model in flavours.TINY:
        known = get_train_spec(model).model_args
        for name, build in flavours.TINY[model].items():
            known.setdefault(name, build(known["debugmodel"]))


def configure(spec: dict[str, Any]) -> None:
    """Make the trainer parse the spec's arguments, then apply the changes that a check asked for."""
    parse = ConfigManager.parse_args

    @functools.wraps(parse)
    def parse_and_change(self: Any, args: list[str] | None = None) -> Any:
        # The stock default is sys.argv as it was at import, which a forked rank no longer has.
        config = parse(self, sys.argv[1:] if args is None else args)
        for section in spec.get("reset", ()):
            if hasattr(config, section):
                setattr(config, section, type(getattr(config, section))())
        for key, value in spec.get("set", {}).items():
            *path, name = key.split(".")
            owner = functools.reduce(lambda node, part: getattr(node, part, None), path, config)
            if hasattr(owner, name):  # some keys exist in one stack only
                setattr(owner, name, value)
        if spec.get("layout_argv"):
            layout = parse(ConfigManager(type(config)), spec["layout_argv"])
            config.parallelism = layout.parallelism
        if config.model.flavor.startswith("tiny"):
            register_tiny(config.model.name)
        return config

    ConfigManager.parse_args = parse_and_change


def on_trainer(callback: Callable[[View], None]) -> None:
    """Every trainer, whatever its entry module or class, hands itself to the checkpointer."""
    build = CheckpointManager.__init__

    @functools.wraps(build)
    def build_and_tell(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        trainer = self.states["train_state"]
        trainer.checkpointer = self
        callback(View(trainer))

    CheckpointManager.__init__ = build_and_tell


def is_final_sleep(caller: FrameType, seconds: float) -> bool:
    return seconds == 2 and caller.f_code.co_name == "train" and "torchtitan" in caller.f_code.co_filename


def finish_saving(trainer: Any) -> None:
    if trainer.checkpointer.enable:
        trainer.checkpointer._async_wait()


def settings(trainer: Any) -> dict[str, Any]:
    """The resolved config, by dotted key."""

    def flatten(table: dict[str, Any], prefix: str) -> dict[str, Any]:
        flat = {}
        for key, value in table.items():
            flat.update(
                flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
            )
        return flat

    return flatten(dataclasses.asdict(trainer.job_config), "")


def model_facts(trainer: Any) -> dict[str, Any]:
    args, optimizer = trainer.model_args, trainer.job_config.optimizer
    narrow = [name for name in trainer.job_config.model.converters if name.startswith(_NARROW_CONVERTERS)]
    if optimizer.name == "Muon":  # it orthogonalises each update in bfloat16
        narrow.append("Muon")
    if any(
        getattr(module, "use_grouped_mm", False) for part in trainer.model_parts for module in part.modules()
    ):
        narrow.append("grouped matmul")
    tied = getattr(args, "enable_weight_tying", False)
    return {
        "vocab_size": getattr(args, "vocab_size", None),
        "tied": [["tok_embeddings.weight", "output.weight"]] if tied else [],
        "narrow": narrow,
        "compiled_blocks": trainer.job_config.compile.enable,
        "half_only": [name for name in trainer.job_config.model.converters if name in _HALF_ONLY_CONVERTERS],
        "sharded_only": trainer.job_config.model.name in _SHARDED_ONLY_MODELS,
        # torchtitan-npu swaps Muon's state only under FSDP.
        "optimizer_sharded_only": optimizer.name == "Muon" and getattr(optimizer, "swap_optimizer", False),
        "exportable": bool(trainer.train_spec.state_dict_adapter)
        and hf_config.knows(trainer.job_config.model.name, args),
    }


def model_recipe(trainer: Any) -> Any:
    """What `rebuild` needs, fit for pickling."""
    return (
        trainer.job_config.model.name,
        trainer.model_args,
        trainer.train_spec.model_cls,
        trainer.train_spec.state_dict_adapter,
    )


def rebuild(recipe: Any) -> tuple[torch.nn.Module, Any, Callable[[], Any]]:
    """The whole model on the CPU, its state-dict adapter, and a maker of its transformers config."""
    name, args, model_class, adapter_class = recipe
    args = dataclasses.replace(args, attn_type="sdpa", attn_mask_type="causal")
    model = model_class(args)
    return model, adapter_class(args, None), lambda: hf_config.build(name, args, model)
