"""A model's config. It is built for one layout and one length, so a change to either builds it again."""

import contextlib
import dataclasses
import importlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

from torchtitan import trainer
from torchtitan.config import ConfigLoader
from torchtitan.config.transform import ContextParallelTransform
from torchtitan.models.common import attention
from torchtitan.models.common.activation import Softmax
from torchtitan.models.common.attention import cp_attention, cp_mla
from torchtitan.models.common.moe import BatchWiseLoadBalanceLoss, MicrobatchWiseLoadBalanceLoss

from ..tiny import TINY

_CONTEXT_PARALLEL = {
    attention.FlexInnerAttention: cp_attention.AllGatherKVFlexInnerAttention,
    attention.SlidingWindowFlexInnerAttention: cp_attention.AllGatherKVSlidingWindowFlexInnerAttention,
    attention.VarlenInnerAttention: cp_attention.UlyssesVarlenInnerAttention,
    attention.MLAAttention: cp_mla.AllGatherKVMLAFlexAttention,
}


def registry(model: str) -> dict[str, Any]:
    """The model's own table of flavours, with the tiny ones added."""
    known: dict[str, Any] = _module(model).MODEL_FLAVORS
    for name, cut in TINY.get(model, {}).items():
        stock, longest = known["debugmodel"]
        known.setdefault(name, (partial(_tiny, model, cut, stock), longest))
    return known


def by_name(model: str, flavour: str, parallelism: Any, length: int | None) -> Any:
    if flavour not in (known := registry(model)):
        raise ValueError(f"unknown {model} flavour '{flavour}'. Choose from: {', '.join(known)}.")
    # Not the builder's default, varlen, which computes in 16 bits whatever the job's precision.
    how = {"parallelism": parallelism, "seq_len": length, "attn_backend": "flex"}
    return _module(model).build_model_config(flavour, **how)


def name_of(config: Any) -> str:
    """`torchtitan.models.llama3.model` holds llama3."""
    parts = type(config).__module__.split(".")
    return parts[-2] if len(parts) > 1 else parts[0]


def call_recipe(recipe: dict[str, str]) -> Any:
    return ConfigLoader._load_config(recipe.get("module", ""), recipe.get("config", ""))


def of_recipe(recipe: dict[str, str], layout: dict[str, Any], length: int | None) -> tuple[Any, str]:
    """The recipe's model and its flavour, built with these fields of parallelism and this length."""
    flavours = ["custom"]

    def build(flavour: str, stock: Callable[..., Any], **how: Any) -> Any:
        flavours.append(flavour)
        if "parallelism" in how:
            how["parallelism"] = dataclasses.replace(how["parallelism"], **layout)
        return stock(**how | ({"seq_len": length} if length else {}))

    with contextlib.ExitStack() as patches:
        for table in _tables():
            watched = {name: (partial(build, name, row[0]), *row[1:]) for name, row in table.items()}
            patches.enter_context(patch.dict(table, watched))
        # The rest of this config is thrown away, and no longer fits. The trainer validates the real one.
        patches.enter_context(patch.object(trainer, "validate_model_training_config"))
        if layout.get("context_parallel_degree") == 1:
            patches.enter_context(patch.object(ContextParallelTransform, "transform", lambda _, model: model))
        return call_recipe(recipe).model, flavours[-1]


def split_context(config: Any) -> None:
    """Give the attention its context-parallel form, unless it has one."""
    if not any(config.traverse(cp_attention.CPInnerAttention.Config)):
        ContextParallelTransform(inner_attention_map=_CONTEXT_PARALLEL).transform(config)


def balancing_losses(config: Any) -> list[Any]:
    kinds = (BatchWiseLoadBalanceLoss.Config, MicrobatchWiseLoadBalanceLoss.Config)
    return [loss for kind in kinds for _, loss, _, _ in config.traverse(kind)]


def _module(model: str) -> Any:
    return importlib.import_module(f"torchtitan.models.{model}.flavors")


def _tables() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        table = vars(module).get("MODEL_FLAVORS") if name.endswith(".flavors") else None
        if table and all(isinstance(row, tuple) for row in table.values()):
            yield table


def _tiny(model: str, cut: Callable[..., Any], stock: Callable[..., Any], **how: Any) -> Any:
    layout = how["parallelism"]
    layers = {"attn_backend": how["attn_backend"], "enable_sp": layout.enable_sequence_parallel}
    if model == "deepseek_v3":
        layers |= {"router_score_func": Softmax.Config(), "enable_ep": layout.expert_parallel_degree > 1}
    return cut(_module(model), stock(**how), layers)
