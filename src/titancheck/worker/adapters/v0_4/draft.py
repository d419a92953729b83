"""A torchtitan 0.4 config, read and written by dotted key in the spelling of 0.2 or of 0.4."""

import copy
import dataclasses
import functools
from fractions import Fraction
from typing import Any

from torchtitan.components import optim
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.validator import Validator
from torchtitan.distributed import activation_remat, context_parallel

from ..dotted import MODE, OPTIMIZER, SETTLED, leaves, renamed
from . import batch, data, models

# A key or a section of 0.2, and where 0.4 has it.
MOVED = {
    "job.dump_folder": "dump_folder",
    "job.print_config": "debug.print_config",
    "job.save_config_file": "debug.save_config_file",
    "model.hf_assets_path": "hf_assets_path",
    "training.seq_len": "training.max_context_length",
    "training.max_norm": "optim.max_norm",
    "training.gc_freq": "garbage_collector.gc_freq",
    "training.dataloader": "dataloader",
    "lr_scheduler": "optim.lr_scheduler",
    "checkpoint.create_seed_checkpoint": "create_seed_checkpoint",
    "checkpoint": "checkpointer",
    "validation": "validator",
    "profiling": "profiler",
    "comm.mode": "comm.backend",
    "parallelism.module_fqns_per_model_part": "parallelism.pipeline_parallel_module_fqns_per_model_part",
}
BALANCER = "parallelism.context_parallel_load_balancer"
# Settings that hold one of several kinds of config, by the names of 0.2.
CHOICES: dict[str, dict[Any, Any]] = {
    MODE: {
        "none": type(None),
        "full": activation_remat.FullActivationRematConfig,
        "selective": activation_remat.DefaultActivationRematConfig,
    },
    BALANCER: {
        None: type(None),
        "headtail": context_parallel.HeadTailCPLoadBalancer.Config,
        "ptrr": context_parallel.PTRRFlexAttentionCPLoadBalancer.Config,
    },
}
_PLACES = {MODE: "activation_remat", BALANCER: BALANCER}
# Sections that 0.4 turns off by leaving them out.
_OPTIONAL = {"checkpoint": CheckpointManager.Config, "validation": Validator.Config}
_LOADERS = {"training": "dataloader", "validation": "validator.dataloader"}
DATA_KEYS = tuple(f"{section}.{name}" for name in ("dataset", "dataset_path") for section in _LOADERS)
# These have keys of another form.
OPAQUE = (
    "model",
    "optim.optimizer.optimizers",
    *_PLACES.values(),
    *(f"{at}.dataset" for at in _LOADERS.values()),
)


def native(key: str) -> str:
    return renamed(key, MOVED)


def classic(key: str) -> str:
    return renamed(key, {new: old for old, new in MOVED.items()})


class Draft:
    """Holds every section, so that keys can come in any order. `finish` drops those that are off."""

    def __init__(self, config: Any) -> None:
        self.config, self.batch = copy.copy(config), batch.Batch.of(config)
        self.switches = {
            "compile.enable": bool(config.model.local_compile_regions),
            "model.load_balance_loss": any(loss.coeff for loss in models.balancing_losses(config.model)),
        }
        for section, kind in _OPTIONAL.items():
            own = getattr(config, native(section))
            self.switches[f"{section}.enable"] = own is not None
            setattr(self.config, native(section), own or kind())

    def read(self) -> dict[str, Any]:
        """Every setting, under its 0.2 key where it has one."""
        found = {classic(key): value for key, value in leaves(self.config, without=OPAQUE)}
        for key, kinds in CHOICES.items():
            kind = type(self._at(_PLACES[key]))
            found[key] = next((name for name in kinds if kinds[name] is kind), "custom")
        for section, place in _LOADERS.items():
            found[f"{section}.dataset"], found[f"{section}.dataset_path"] = data.read(self._at(place))
        for group in self._adam_groups()[-1:]:  # the last pattern takes the parameters that are left
            values = (group._owner.__name__, group.lr, *group.betas, group.eps, group.weight_decay)
            found |= dict(zip(OPTIMIZER, values, strict=True))
        return found | self.batch.read() | self.switches

    def write(self, values: dict[str, Any]) -> list[str]:
        """Returns the keys that this config has no setting for."""
        # Sizes need the length and the layout, and a path needs its dataset.
        last = (*DATA_KEYS, *batch.KEYS)
        order = sorted(values, key=lambda key: last.index(key) if key in last else -1)
        return [key for key in order if not self._write(classic(key), values[key])]

    def reset(self, section: str) -> None:
        if f"{section}.enable" in self.switches:
            self.switches[f"{section}.enable"] = False
        if section == "activation_checkpoint":
            self.config.activation_remat = None
        elif hasattr(self.config, name := native(section)):
            setattr(self.config, name, type(getattr(self.config, name))())
        if section == "parallelism":
            self.batch.micro = Fraction(1)

    def finish(self, model: Any) -> Any:
        config = copy.copy(self.config)
        self.batch.impose(config)
        for section in _OPTIONAL:
            if not self.switches[f"{section}.enable"]:
                setattr(config, native(section), None)
        if not self.switches["compile.enable"]:
            model.local_compile_regions = []
        for loss in () if self.switches["model.load_balance_loss"] else models.balancing_losses(model):
            loss.coeff = 0.0
        # Each section validates itself as it is made, and not as it is changed.
        sections = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
        remade: dict[str, Any] = {
            name: dataclasses.replace(it) for name, it in sections.items() if hasattr(it, "__post_init__")
        }
        return dataclasses.replace(config, **remade | {"model": model})

    def _write(self, key: str, value: Any) -> bool:
        section, _, name = key.rpartition(".")
        if key in SETTLED:
            return bool(value == SETTLED[key])
        if key in self.switches:
            self.switches[key] = bool(value)
        elif key in batch.KEYS:
            self.batch.write(self.config, key, int(value))
        elif key in CHOICES:
            return value in CHOICES[key] and self._set(_PLACES[key], CHOICES[key][value]())
        elif key in DATA_KEYS:
            loader = self._at(_LOADERS[section])
            if value:
                loader.dataset = data.named(value) if name == "dataset" else data.moved(loader.dataset, value)
        elif key in OPTIMIZER:
            return self._write_optimizer(name, value)
        else:
            return self._set(native(key), value)
        return True

    def _write_optimizer(self, name: str, value: Any) -> bool:
        groups = self.config.optim.optimizer.optimizers
        for group in self._adam_groups():
            if name == "name":
                kind = getattr(optim, value).Config
                same = {field.name for field in dataclasses.fields(kind)} & set(group.to_dict())
                groups[groups.index(group)] = kind(**{one: getattr(group, one) for one in same})
            elif name.startswith("beta"):
                group.betas = (value, group.betas[1]) if name == "beta1" else (group.betas[0], value)
            else:
                setattr(group, name, value)
        return bool(self._adam_groups())

    def _adam_groups(self) -> list[Any]:
        groups = self.config.optim.optimizer.optimizers
        return [group for group in groups if isinstance(group, optim.Adam.Config | optim.AdamW.Config)]

    def _at(self, place: str) -> Any:
        parts = filter(None, place.split("."))
        return functools.reduce(lambda node, part: getattr(node, part, None), parts, self.config)

    def _set(self, place: str, value: Any) -> bool:
        section, _, name = place.rpartition(".")
        if found := hasattr(self._at(section), name):
            setattr(self._at(section), name, value)
        return found
