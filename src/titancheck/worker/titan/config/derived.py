"""Settings that some trainers hold in another form than a field: a class, a list of groups, a tree."""

import copy
import dataclasses
import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ...protocol import Adam, Type
from ..find import find, optional, place
from ..tree import is_section, sections
from .slots import Slot, fields_of

Slots = Iterator[tuple[str, Slot]]
MODE = "activation_checkpoint.mode"
BALANCER = "parallelism.context_parallel_load_balancer"
RECOMPUTATION = ("activation_checkpoint", "activation_remat")
LOADERS = {"training": "dataloader", "validation": "validator.dataloader"}
_AC, _REMAT = "torchtitan.distributed.activation_checkpoint", "torchtitan.distributed.activation_remat"
_MODES = {
    "selective": (f"{_AC}:SelectiveAC.Config", f"{_REMAT}:DefaultActivationRematConfig"),
    "full": (f"{_AC}:FullAC.Config", f"{_REMAT}:FullActivationRematConfig"),
    "memory_budget": (f"{_AC}:MemoryBudgetAC.Config",),
}
_BALANCERS = {
    "headtail": ("torchtitan.distributed.context_parallel:HeadTailCPLoadBalancer.Config",),
    "ptrr": ("torchtitan.distributed.context_parallel:PTRRFlexAttentionCPLoadBalancer.Config",),
}
_ADAMS = ("Adam", "AdamW")
_TORCH_ADAM = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": None}


def typed(kind: Type, read: Any, write: Any) -> Slot:
    return Slot(read, write, lambda: kind)


def recomputation(config: Any) -> Slots:
    if kinds := _classes(_MODES):
        owner, name = place("activation checkpointing", *RECOMPUTATION, on=config)
        yield MODE, _choice(owner, name, kinds, "none")
        for kind in kinds.values():  # as in 0.2, an option of another mode is there, and does nothing
            section = getattr(owner, name) if type(getattr(owner, name)) is kind else None
            for key, slot in fields_of(section or kind(), "activation_checkpoint.", lambda *_: False):
                if section or not hasattr(getattr(owner, name), key.partition(".")[2]):
                    yield key, dataclasses.replace(slot, flag=None)


def balancer(config: Any) -> Slots:
    if kinds := _classes(_BALANCERS):
        yield BALANCER, _choice(config.parallelism, BALANCER.partition(".")[2], kinds, None)


def _classes(candidates: Mapping[str, tuple[str, ...]]) -> dict[str, type]:
    return {name: kind for name, places in candidates.items() if (kind := optional(*places))}


def _choice(owner: Any, name: str, kinds: dict[str, type], off: str | None) -> Slot:
    def read() -> str | None:
        held = getattr(owner, name)
        return off if held is None else next((one for one in kinds if type(held) is kinds[one]), "custom")

    def write(value: str | None) -> None:
        if value != read():
            setattr(owner, name, None if value == off else kinds[str(value)]())

    return typed(["choice", *kinds, off] if off else ["union", ["choice", *kinds], ["none"]], read, write)


def adam(config: Any) -> Slots:
    """Written to every Adam group, and read from the last, whose pattern takes the parameters left."""
    groups = _groups(config)
    places = [index for index, group in enumerate(groups) if _option(group, "name") in _ADAMS]

    def write(name: str, value: Any) -> None:
        for index in places:
            groups[index] = _with_option(groups[index], name, value)

    for name in ("name", "lr", "beta1", "beta2", "eps", "weight_decay") if places else ():
        if hasattr(getattr(config, "optimizer", None), name):  # a port's own field, which it applies itself
            continue
        kind = ["choice", *_ADAMS] if name == "name" else ["float"]
        read = functools.partial(_option, groups[places[-1]], name)
        yield f"optimizer.{name}", typed(kind, read, functools.partial(write, name))


def _groups(config: Any) -> list[Any]:
    return optional("optimizer.param_groups", "optim.optimizer.optimizers", on=config) or []


def adam_for(config: Any, name: str) -> Adam | None:
    """None for a parameter that another optimizer takes."""
    section: Any = getattr(config, "optimizer", None)
    if hasattr(section, "beta1"):  # a port's own fields override the groups
        kind, lr, eps, decay = section.name, section.lr, section.eps, section.weight_decay
        group, betas = section, (section.beta1, section.beta2)
    elif group := next((one for one in _groups(config) if re.search(one.pattern, name)), None):
        kind, lr, betas, eps, decay = (_option(group, one) for one in ("name", *_TORCH_ADAM))
    if not group or kind not in _ADAMS:
        return None
    narrow = re.search(
        r"bf16|bfloat16", f"{optional('implementation', on=section)} {optional('moment_dtype', on=group)}"
    )
    usual_decay = 0.01 if kind == "AdamW" else 0.0
    return Adam(lr, tuple(betas), eps, usual_decay if decay is None else decay, kind == "AdamW", bool(narrow))


def _option(group: Any, name: str) -> Any:
    if name == "name":
        return optional("optimizer_name", "_owner.__name__", on=group)
    if name.startswith("beta") and name != "betas":
        return _option(group, "betas")[name == "beta2"]
    return getattr(group, "optimizer_kwargs", {}).get(name, getattr(group, name, _TORCH_ADAM[name]))


def _with_option(group: Any, name: str, value: Any) -> Any:
    if name.startswith("beta"):
        first, second = _option(group, "betas")
        name, value = "betas", (value, second) if name == "beta1" else (first, value)
    if hasattr(group, "optimizer_kwargs"):
        change = {"optimizer_kwargs": group.optimizer_kwargs | {name: value}}
        return dataclasses.replace(group, **({"optimizer_name": value} if name == "name" else change))
    if name != "name":
        return dataclasses.replace(group, **{name: value})
    kind = find(f"the optimizer {value}", f"torchtitan.components.optim:{value}.Config")
    shared = [field.name for field in dataclasses.fields(kind) if hasattr(group, field.name)]
    return kind(**{one: getattr(group, one) for one in shared})


def datasets() -> dict[str, Any]:
    modules = ("torchtitan.hf_datasets.text_datasets", "torchtitan.components.data.text_datasets")
    return dict(optional(*(f"{module}:DATASETS" for module in modules), default={}))


def default_path(dataset: Any) -> str:
    source = getattr(dataset, "source", dataset)
    return str(getattr(source, "load_dataset_kwargs", {}).get("data_files", getattr(source, "path", "")))


def data(section: str, loader: Any) -> Slots:
    """A name and a path, for a loader whose dataset is a tree of configs."""
    if not is_section(getattr(loader, "dataset", None)):
        return

    def sources() -> list[Any]:
        return [node.source for node in sections(loader.dataset) if hasattr(node, "source")]

    def name() -> str:
        return next((name for name, one in datasets().items() if sources() == [one.source]), "custom")

    def path() -> str | None:
        return next((getattr(one, "path", None) for one in sources() if name() == "custom"), None)

    def rename(value: str) -> None:
        packing = find("the usual packing", "torchtitan.components.data:ConcatThenSplitPackingConfig")
        loader.dataset = packing(dataset=copy.deepcopy(datasets()[value.lower()]))

    def move(value: str | None) -> None:
        loader.dataset = copy.deepcopy(loader.dataset)
        for source in sources() if value else ():
            if not hasattr(source, "path"):
                raise ValueError(f"dataset_path cannot move a {type(source).__qualname__}. Edit the recipe.")
            if source.load_dataset_kwargs.get("data_files"):
                source.load_dataset_kwargs = {}
            source.path = value

    yield f"{section}.dataset", typed(["str"], name, rename)
    yield f"{section}.dataset_path", typed(["union", ["str"], ["none"]], path, move)
