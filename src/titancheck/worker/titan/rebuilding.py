"""Some trainers build a model's config for one layout and one length. A change to either builds it again."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

from .find import find, optional, place
from .tree import sections

_ATTENTION = "torchtitan.models.common.attention"
_TRANSFORM = "torchtitan.config.transform:ContextParallelTransform"
_SPLIT_FORMS = {
    "FlexInnerAttention": "cp_attention:AllGatherKVFlexInnerAttention",
    "SlidingWindowFlexInnerAttention": "cp_attention:AllGatherKVSlidingWindowFlexInnerAttention",
    "VarlenInnerAttention": "cp_attention:UlyssesVarlenInnerAttention",
    "MLAAttention": "cp_mla:AllGatherKVMLAFlexAttention",
}


def model_of_recipe(recipe: Callable[[], Any], layout: dict[str, Any], length: int | None) -> tuple[Any, str]:
    """The recipe's model and its flavour, built with these fields of parallelism and this length."""
    flavours = ["custom"]

    def build(flavour: str, stock: Callable[..., Any], **how: Any) -> Any:
        flavours.append(flavour)
        if "parallelism" in how:
            how["parallelism"] = dataclasses.replace(how["parallelism"], **layout)
        return stock(**how | ({"seq_len": length} if length else {}))

    with contextlib.ExitStack() as patches:
        for table in _tables():
            watched = {
                name: (functools.partial(build, name, row[0]), *row[1:]) for name, row in table.items()
            }
            patches.enter_context(patch.dict(table, watched))
        # The rest of this config is thrown away, and no longer fits. The trainer validates the real one.
        if optional(validate := "torchtitan.trainer:validate_model_training_config"):
            patches.enter_context(patch.object(*place("", validate)))
        if layout.get("context_parallel_degree") == 1 and (transform := optional(_TRANSFORM)):
            patches.enter_context(patch.object(transform, "transform", lambda _, model: model))
        return recipe().model, flavours[-1]


def split_context(model: Any) -> None:
    """Give the attention its context-parallel form, unless it has one."""
    split = find("context-parallel attention", f"{_ATTENTION}.cp_attention:CPInnerAttention.Config")
    if not any(isinstance(section, split) for section in sections(model)):
        forms = {
            optional(f"{_ATTENTION}:{one}"): optional(f"{_ATTENTION}.{two}")
            for one, two in _SPLIT_FORMS.items()
        }
        known = {whole: form for whole, form in forms.items() if whole and form}
        find("the context-parallel transform", _TRANSFORM)(inner_attention_map=known).transform(model)


def _tables() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        table = vars(module).get("MODEL_FLAVORS") if name.endswith(".flavors") else None
        if table and all(isinstance(row, tuple) for row in table.values()):
            yield table
