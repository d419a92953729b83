"""Gives the stack's own model a flavour with the shape of a Hugging Face folder."""

import copy
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..titan import models, tiny
from ..titan.tree import children, sections
from .architecture import SIZES, shape_of

NAME = "huggingface"


def register(folder: Path) -> list[str]:
    """Returns the flags that choose it. The export check holds the result to the folder's config."""
    config = json.loads((folder / "config.json").read_bytes())
    model, shape = shape_of(config)
    models.add_cut(model, NAME, functools.partial(_like, shape), longest=config["max_position_embeddings"])
    return [f"--model.name={model}", f"--model.flavor={NAME}"]


def _like(shape: Mapping[str, Any], stock: Any) -> Any:
    stock = copy.copy(stock)
    if isinstance(getattr(stock, "layers", None), list):
        stock.layers = stock.layers[:1] * shape["n_layers"]
    # Tied layers are kept equal from outside: see feeding.py.
    model = tiny.cut(stock, {**{name: shape[name] for name in SIZES}, "enable_weight_tying": False})
    for section in sections(model):
        for name, _ in children(section):
            if name in shape.keys() - SIZES:
                setattr(section, name, shape[name])
    return model
