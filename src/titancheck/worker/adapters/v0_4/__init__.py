"""torchtitan 0.4: a Python recipe, and no dotted flags. The TOML file and the flags are laid over it here."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torchtitan.config import ConfigLoader
from torchtitan.models.common.attention import VarlenInnerAttention
from torchtitan.models.common.moe import RoutedExperts
from torchtitan.trainer import Trainer

from ..tiny import TINY
from . import exporting, loading, models
from .describing import describe
from .draft import Draft
from .engine_view import EngineView
from .exporting import model_recipe, rebuild

__all__ = ["describe", "model_recipe", "rebuild"]

TINY_MODELS = tuple(TINY)
FUSED: dict[str, Any] = {}

_loaded: list[loading.Loaded] = []


def register_tiny(model: str) -> None:
    models.registry(model)


def configure(spec: dict[str, Any]) -> None:
    """Make the trainer load the spec's arguments, with the changes that a check asked for."""
    load = ConfigLoader.load

    @functools.wraps(load)
    def load_and_change(self: Any, args: list[str] | None = None) -> Any:
        _loaded[:] = [loading.load(sys.argv[1:] if args is None else args, spec)]
        self._load_config = lambda *_: _loaded[0].config
        return load(self, ["--module=", "--config="])

    ConfigLoader.load = load_and_change


def on_trainer(callback: Callable[[EngineView], None]) -> None:
    build = Trainer.__init__

    @functools.wraps(build)
    def build_and_tell(self: Any, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        view = EngineView(self)
        callback(view)
        view.count_steps()

    Trainer.__init__ = build_and_tell


def is_final_sleep(caller: FrameType, seconds: float) -> bool:
    return seconds == 2 and caller.f_code.co_name == "train" and "torchtitan" in caller.f_code.co_filename


def finish_saving(trainer: Any) -> None:
    if trainer.config.checkpointer:
        trainer.engine.checkpointer.maybe_wait_for_saving()


def settings(trainer: Any) -> dict[str, Any]:
    """The resolved config, by dotted key."""
    return Draft(trainer.config).read() | (_loaded[0].names if _loaded else {})


def model_facts(trainer: Any) -> dict[str, Any]:
    model = trainer.config.model
    casts = {"grouped matmul": RoutedExperts.Config, "variable-length attention": VarlenInnerAttention.Config}
    narrow = [name for name, kind in casts.items() if any(model.traverse(kind))]
    tied = getattr(model, "enable_weight_tying", False)
    # A replayed graph calls no hook.
    graphs = {"training.cuda_graph_per_microbatch_group": False, "optim.enable_cuda_graph": False}
    graphs["training.disable_cuda_graphs"] = True
    return {
        "vocab_size": getattr(model, "vocab_size", None),
        "tied": [["tok_embeddings.weight", "lm_head.weight"]] if tied else [],
        "narrow": narrow + ["quantisation"] * trainer.engine.has_quantization,
        "half_only": [],
        "sharded_only": False,
        "optimizer_sharded_only": False,
        "exportable": exporting.knows(trainer),
        "notes": _loaded[0].notes if _loaded else [],
        "compiled_blocks": False,  # it compiles single functions
        "parity_needs": {
            "training.dataloader.max_num_documents": None,  # made-up batches hold more documents
            "model.load_balance_loss": False,  # by its definition it depends on how a batch is split
            **(graphs if trainer.engine.device.type == "cuda" else {}),
        },
    }
