"""Models by name and flavour."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from ..tiny import TINY


def registry(model: str) -> dict[str, Any]:
    """The model's own table of flavours, with the tiny ones added."""
    package = _package(model)
    known: dict[str, Any] = next(table for name, table in vars(package).items() if name.endswith("_configs"))
    for name, cut in TINY.get(model, {}).items():
        known.setdefault(name, partial(_tiny, model, cut, known["debugmodel"]))
    return known


def model_spec(model: str, flavour: str) -> Any:
    if flavour not in (known := registry(model)):
        raise ValueError(f"unknown {model} flavour '{flavour}'. Choose from: {', '.join(known)}.")
    return _package(model).model_registry(flavour)


def _package(model: str) -> Any:
    return importlib.import_module(f"torchtitan.models.{model}")


def _tiny(model: str, cut: Callable[..., Any], stock: Callable[..., Any], **how: Any) -> Any:
    layers = {name: value for name, value in how.items() if name != "num_mtp_layers"}
    if model == "deepseek_v3":
        layers["router_score_func"] = "softmax"
    return cut(_package(model), stock(**how), layers)
