"""torchtitan 0.3: a Python recipe plus dotted flags. Keys of 0.2, and its TOML file, are translated."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torchtitan.components.checkpointer import BaseCheckpointManager
from torchtitan.components.quantization.utils import has_quantization
from torchtitan.config import ConfigManager
from torchtitan.models.common.attention import VarlenAttention
from torchtitan.models.common.moe import GroupedExperts

from ..tiny import TINY
from ..view import View
from . import exporting, flavours, keys, loading
from .describing import describe
from .exporting import model_recipe, rebuild

__all__ = ["describe", "model_recipe", "rebuild"]

TINY_MODELS = tuple(TINY)
FUSED: dict[str, Any] = {}

_loaded: list[loading.Loaded] = []


def register_tiny(model: str) -> None:
    flavours.registry(model)


def configure(spec: dict[str, Any]) -> None:
    """Make the trainer parse the spec's arguments, then apply the changes that a check asked for."""
    parse = ConfigManager.parse_args

    def parse_over(manager: Any, config: Any, flags: list[str]) -> Any:
        manager._load_config = lambda _: (config, flags)
        return parse(manager, [])

    @functools.wraps(parse)
    def parse_and_change(self: Any, args: list[str] | None = None) -> Any:
        for model in TINY_MODELS:  # a recipe may ask for a tiny flavour too
            register_tiny(model)
        loaded = loading.load(sys.argv[1:] if args is None else args)
        _loaded[:] = [loaded]
        config = parse_over(self, loaded.config, loaded.flags)
        for section in spec.get("reset", ()):
            keys.reset(config, section)
        changes = spec.get("set", {})
        for key, value in changes.items():
            keys.write(config, key, value)  # some keys exist in one stack only
        if changes.get("model.converters") == []:
            config.override.imports = []  # these swap modules, as converters did
        if spec.get("layout_argv"):
            layout = loading.load(spec["layout_argv"])
            config.parallelism = parse_over(ConfigManager(), layout.config, layout.flags).parallelism
        return config

    ConfigManager.parse_args = parse_and_change


def on_trainer(callback: Callable[[View], None]) -> None:
    """Every trainer, whatever its entry module or class, hands itself to the checkpointer's builder."""
    build = BaseCheckpointManager.Config.build

    @functools.wraps(build)
    def build_and_tell(self: Any, **kwargs: Any) -> Any:
        trainer = kwargs["states"]["train_state"]
        checkpointer = trainer.checkpointer = build(self, **kwargs)
        callback(View(trainer))
        return checkpointer

    BaseCheckpointManager.Config.build = build_and_tell


def is_final_sleep(caller: FrameType, seconds: float) -> bool:
    return seconds == 2 and caller.f_code.co_name == "train" and "torchtitan" in caller.f_code.co_filename


def finish_saving(trainer: Any) -> None:
    if trainer.checkpointer.enable:
        trainer.checkpointer.maybe_wait_for_saving()


def settings(trainer: Any) -> dict[str, Any]:
    """The resolved config, by dotted key."""
    return keys.read(trainer.config) | (_loaded[0].recipe if _loaded else {})


def model_facts(trainer: Any) -> dict[str, Any]:
    model = trainer.model_config
    casts = {"grouped matmul": GroupedExperts.Config, "variable-length attention": VarlenAttention.Config}
    narrow = [name for name, kind in casts.items() if any(model.traverse(kind))]
    tied = getattr(model, "enable_weight_tying", False)
    return {
        "vocab_size": getattr(model, "vocab_size", None),
        "tied": [["tok_embeddings.weight", "lm_head.weight"]] if tied else [],
        "narrow": narrow + ["quantisation"] * has_quantization(model),
        "half_only": [],
        "sharded_only": False,
        "optimizer_sharded_only": False,
        "exportable": exporting.knows(trainer.config.model_spec),
        "notes": _loaded[0].notes if _loaded else [],
        "compiled_blocks": trainer.config.compile.enable,
        # A replayed graph calls no hook.
        "parity_needs": {"training.disable_cuda_graphs": True} if trainer.device.type == "cuda" else {},
    }
