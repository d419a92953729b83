"""A trainer's config, read and written by dotted key wherever this trainer keeps each setting."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from ..find import NotFound, find, optional
from ..tree import is_section, plain, sections
from . import batch, derived
from .slots import Slot, fields_of, places_of, usual_name

# Choices of torchtitan 0.2 that later trainers have made for good.
_SETTLED = {
    "parallelism.expert_tensor_parallel_degree": 1,
    "parallelism.context_parallel_rotate_method": "allgather",
    "activation_checkpoint.selective_ac_option": "op",
}
# Sections that some trainers turn off by leaving them out.
_OPTIONAL = {
    "checkpointer": "torchtitan.components.checkpointer:CheckpointManager.Config",
    "validator": "torchtitan.components.validator:Validator.Config",
}
_DATA = tuple(f"{section}.{name}" for name in ("dataset", "dataset_path") for section in derived.LOADERS)


class Settings:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.names: dict[str, str] = {}  # of the model and the recipe, where no field holds them
        self._batch = batch.Batch(config) if batch.counts_tokens(config) else None
        self._off: dict[str, Any] = {}  # sections that are left out, as they would be if turned on
        self._switches: dict[str, bool] = {}  # they live in the model's config, which may be built again

    def __contains__(self, key: str) -> bool:
        return self.name(key) in self.slots

    def __getitem__(self, key: str) -> Any:
        return self._slot(key).read()

    def get(self, key: str, default: Any = None) -> Any:
        return self._slot(key).read() if key in self else default

    def name(self, key: str) -> str:
        return key if key in self.slots else usual_name(key)

    def everything(self) -> dict[str, Any]:
        return {key: plain(slot.read()) for key, slot in self.slots.items()} | self.names

    def update(self, values: Mapping[str, Any]) -> None:
        # A mode decides which options there are, a path needs its dataset, and sizes the length and layout.
        order = {derived.MODE: -1, **{key: 1 + at for at, key in enumerate((*_DATA, *batch.KEYS))}}
        for key in sorted(values, key=lambda key: order.get(self.name(key), 0)):
            slot = self._slot(key)
            slot.write(values[key])
            if not slot.flag:
                del self.slots

    def replace_config(self, config: Any) -> None:
        self.config = config
        vars(self).pop("slots", None)

    def finish(self, model: Any = None) -> None:
        """Write what was held back, and have each section validate itself as it does when it is made."""
        if self._batch:
            self._batch.impose(self.config)
        if model is not None:
            self.config.model = model
        if self._switches.get("compile.enable") is False:
            self.config.model.local_compile_regions = []
        for loss in (
            _balancing_losses(self.config) if self._switches.get("model.load_balance_loss") is False else ()
        ):
            loss.coeff = 0.0
        fields = (
            getattr(self.config, one.name, None)
            for one in dataclasses.fields(self.config)
            if one.name != "model"
        )
        for section in (*fields, self.config):
            if validate := getattr(section, "__post_init__", None):
                validate()

    @functools.cached_property
    def slots(self) -> dict[str, Slot]:
        config = self.config
        others = dict([*derived.recomputation(config), *derived.balancer(config), *derived.adam(config)])
        trees = {"model_spec", "model" if self._holds_model else "", *others}
        trees |= set(derived.RECOMPUTATION) if derived.MODE in others else set()

        def whole(key: str, value: Any) -> bool:
            left_out = key in _OPTIONAL and value is None
            return key in trees or left_out or (usual_name(key) in _DATA and is_section(value))

        own = dict(fields_of(config, "", whole))
        for name in _OPTIONAL:
            if hasattr(config, name) and not hasattr(getattr(config, name), "enable"):
                own |= fields_of(self._section(name), f"{name}.", whole)
                others[f"{usual_name(name)}.enable"] = self._presence(name)
        for section, place in derived.LOADERS.items():
            top, _, rest = place.partition(".")
            others |= derived.data(section, optional(rest, on=self._section(top)))
        others |= self._batch.slots(config) if self._batch else ()
        others |= self._model_switches() if self._holds_model else {}
        found = {key if usual_name(key) in own else usual_name(key): slot for key, slot in own.items()}
        found |= {usual_name(key): slot for key, slot in others.items()}
        return found | {key: _settled(key) for key in _SETTLED if key not in found}

    @property
    def _holds_model(self) -> bool:
        """Whether `model` is the model's own config, and no section with its name."""
        return hasattr(getattr(self.config, "model", None), "build")

    def _slot(self, key: str) -> Slot:
        if key not in self:
            raise NotFound(f"the setting {key}", *places_of(key))
        return self.slots[self.name(key)]

    def _section(self, name: str) -> Any:
        if name in _OPTIONAL and getattr(self.config, name, True) is None:
            if name not in self._off:
                self._off[name] = find(f"the config of {name}", _OPTIONAL[name])()
            return self._off[name]
        return getattr(self.config, name, None)

    def _presence(self, name: str) -> Slot:
        def write(on: bool) -> None:
            self._off[name] = self._section(name)
            setattr(self.config, name, self._off[name] if on else None)

        return derived.typed(["bool"], lambda: getattr(self.config, name) is not None, write)

    def _model_switches(self) -> dict[str, Slot]:
        now = {"model.load_balance_loss": any(loss.coeff for loss in _balancing_losses(self.config))}
        if hasattr(self.config.model, "local_compile_regions"):
            now["compile.enable"] = bool(self.config.model.local_compile_regions)
        return {
            key: derived.typed(
                ["bool"],
                functools.partial(self._switches.get, key, on),
                functools.partial(self._switches.__setitem__, key),
            )
            for key, on in now.items()
        }


def _balancing_losses(config: Any) -> list[Any]:
    return [one for one in sections(config.model) if "LoadBalanceLoss" in type(one).__qualname__]


def _settled(key: str) -> Slot:
    def write(value: Any) -> None:
        if value != _SETTLED[key]:
            raise ValueError(
                f"this trainer has no setting {key}, and behaves as if it were {_SETTLED[key]!r}"
            )

    return derived.typed(["choice", _SETTLED[key]], lambda: _SETTLED[key], write)
