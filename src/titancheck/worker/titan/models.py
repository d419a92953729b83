"""Models by name and flavour, with the tiny flavours added."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ..protocol import TWIN
from . import tiny, twin
from .find import NotFound, find, optional
from .tree import sections

_STOCK_FLAVOURS = ("debugmodel", "smoketest")
_ours: set[tuple[str, str]] = set()


def train_spec(model: str) -> Any:
    """None where the trainer has recipes instead."""
    get = optional("torchtitan.protocols.train_spec:get_train_spec")
    return get and get(model)


def flavours(model: str) -> dict[str, Any]:
    """The stack's own table. A row is a config, its builder, or the builder with a longest sequence."""
    if spec := train_spec(model):
        return spec.model_args
    for name in _modules(model):
        for attribute, table in optional(f"{name}:__dict__", default={}).items():
            if isinstance(table, dict) and attribute.endswith(("_configs", "_FLAVORS")):
                return table
    raise NotFound(f"the flavours of {model}", *(f"{name}:*_configs" for name in _modules(model)))


def offer_tiny_flavours() -> None:
    for model in tiny.FLAVOURS:
        # A model that cannot be imported or cut must fail only the runs that use it, which try again.
        with contextlib.suppress(Exception):
            add_tiny(model)


def add_tiny(model: str) -> None:
    if "torchtitan_npu" in sys.modules:
        from ..npu import flavours as npu_flavours

        if optional("torchtitan_npu.models.deepseek_v32:deepseekv32_args"):
            _ours.update(npu_flavours.register())
        elif model == "deepseek_v32":
            add_flavour(model, "tiny", tiny.SPARSE | npu_flavours.kernel_sizes(npu_flavours.V32_KERNEL_SIZES))
    for name, sizes in tiny.FLAVOURS.get(model, {}).items():
        add_flavour(model, name, sizes)


def add_flavour(model: str, name: str, sizes: tiny.Sizes) -> None:
    """A flavour of the stack's own under that name stays."""
    if name not in flavours(model):
        add_cut(model, name, functools.partial(tiny.cut, sizes=sizes))
        _ours.add((model, name))


def add_cut(model: str, name: str, cut: Callable[[Any], Any], longest: int | None = None) -> None:
    """What `cut` makes of the stock debug flavour."""
    table, stocks = flavours(model), ("debugmodel_moe",) if name.endswith("_moe") else _STOCK_FLAVOURS
    stock = next((table[one] for one in stocks if one in table), None)
    if stock is None:
        raise NotFound(f"a small flavour of {model} to cut", *stocks)
    table[name] = _cut_row((stock[0], longest) if longest and isinstance(stock, tuple) else stock, cut)


def add_twin(model: str, name: str) -> None:
    table, stock = flavours(model), name.removeprefix(TWIN)
    if name not in table and stock in table:
        table[name] = _cut_row(table[stock], _twin)
        _ours.add((model, name))


def _twin(stock: Any) -> Any:
    if "torchtitan_npu" in sys.modules and any(hasattr(one, "index_topk") for one in sections(stock)):
        from ..npu import flavours as npu

        return twin.cut(stock, list(npu.kernel_sizes(npu.V32_KERNEL_SIZES | npu.V4_KERNEL_SIZES)))
    return twin.cut(stock)


def add_small(model: str, flavour: str) -> None:
    """If the name is that of a tiny flavour or a twin."""
    if flavour.startswith(TWIN):
        add_twin(model, flavour)
    elif flavour.startswith("tiny"):
        add_tiny(model)


def least_length(model: str, flavour: str) -> int:
    """Of a sequence, for a tiny flavour or a twin."""
    if "torchtitan_npu" not in sys.modules or not (flavour == "tiny" or flavour.startswith(TWIN)):
        return 0
    from ..npu import flavours as npu_flavours

    return npu_flavours.least_length(model)


def is_ours(model: str, flavour: str) -> bool:
    return (model, flavour) in _ours


def build(model: str, flavour: str, parallelism: Any, length: int) -> Any:
    """What a recipe would hold for this flavour: a model's spec, or its config."""
    add_small(model, flavour)
    if flavour not in (known := flavours(model)):
        raise ValueError(f"unknown {model} flavour '{flavour}'. Choose from: {', '.join(known)}.")
    candidates = (
        f"{module}:{name}" for module in _modules(model) for name in ("model_registry", "build_model_config")
    )
    builder = find(f"the builder of {model}", *candidates)
    takes = inspect.signature(builder).parameters
    how = {"parallelism": parallelism, "seq_len": length}
    if "attn_backend" in takes and takes["attn_backend"].default == "varlen":
        how["attn_backend"] = "flex"  # varlen computes in 16 bits whatever the job's precision
    return builder(flavour, **{name: value for name, value in how.items() if name in takes})


def name_of(config: Any) -> str:
    """`torchtitan.models.llama3.model` holds llama3."""
    return str(type(config).__module__.split(".")[-2:][0])


def _modules(model: str) -> list[str]:
    ports = [f"torchtitan_npu.models.{model}"] if "torchtitan_npu" in sys.modules else []
    return [*ports, f"torchtitan.models.{model}.flavors", f"torchtitan.models.{model}"]


def _cut_row(row: Any, cut: Callable[[Any], Any]) -> Any:
    if isinstance(row, tuple):
        return (_cut_row(row[0], cut), *row[1:])
    if callable(row):
        return functools.wraps(row)(lambda *args, **how: cut(row(*args, **how)))
    return cut(row)
