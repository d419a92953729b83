"""Finds the features that a stack has, from its schema and registries, and makes a case of a combination."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from titancheck.cases.arguments import flags_for, parse_overrides
from titancheck.cases.definition import OverrideDefinitions
from titancheck.errors import UsageError, did_you_mean
from titancheck.explore.space import MODEL, Combination, Feature, Space
from titancheck.plan import twins
from titancheck.plan.document import Document
from titancheck.plan.fingerprint import digest_value
from titancheck.plan.preflight.titan import SHORT_NAMES
from titancheck.plan.settings import Settings
from titancheck.plan.standing_in import stand_ins_for
from titancheck.strict import Strict
from titancheck.worker.protocol import TWIN, Inspection, Schema, Value

SHIPPED = Path(__file__).parent.parent / "data" / "features.toml"
JOINT = " + "  # between the names in a case's description
MAJOR = 3
_NPU_MODULE = {"job.custom_config_module": "torchtitan_npu.config.custom_config"}
_NPU_MODELS = ("deepseek_v32", "deepseek_v4")  # they read keys of that module
_HALF = {"training.mixed_precision_param": "bfloat16"}
_Settings = dict[str, bool | int | str]
Inspect = Callable[[Sequence[str]], Inspection]  # of the base config under these flags


class _Entry(Strict):
    name: str = ""
    key: str = ""
    dimension: str = ""
    set: _Settings = {}  # noqa: RUF012 (pydantic copies it)
    on_device: _Settings = {}  # noqa: RUF012
    needs: str = ""
    experts: bool = False
    npu: bool = False
    major: bool = False
    code: str = ""


class _File(Strict):
    left_out: list[str]
    for_experts: list[str]
    in_16_bits: list[str]
    feature: list[_Entry]


@dataclass(frozen=True)
class Base:
    """The config over which features are turned on."""

    inspection: Inspection
    overrides: Sequence[str]
    backend: str
    uses_npu: bool
    near: bool  # it is a production config, whose twins are trained
    notes: list[str] = field(default_factory=list)

    @property
    def config(self) -> Mapping[str, Value]:
        assert self.inspection.resolved
        return self.inspection.resolved.settings

    def case(self, space: Space, names: Combination) -> OverrideDefinitions:
        features, layout = [space.features[name] for name in space.ordered(names)], space.layout(names)
        settings: dict[str, Value] = {SHORT_NAMES[name]: 2 for name in layout}
        if self.near:
            standing_in = stand_ins_for(self.config, self.backend).settings
            settings = twins.twin_for(layout, self.config, self.inspection.model, standing_in).settings
        else:
            settings |= {SHORT_NAMES[name]: 1 for name in self._fixed_degrees if name not in layout}
        for feature in features:
            settings |= feature.settings
        now = {**self.config, **settings}
        if added := [one.converter for one in features if one.converter]:
            settings["model.converters"] = [*now["model.converters"], *added]
        # A batch or length of 0 stands for the one that fits this combination.
        if now.get("training.global_batch_size", -1) == 0:
            settings["training.global_batch_size"] = twins.accumulated(
                now["training.local_batch_size"], layout
            )
        if settings.get("validation.seq_len") == 0:
            settings["validation.seq_len"] = now["training.seq_len"]
            if "validation.seq_len" not in self.config:
                del settings["validation.seq_len"]
        flags, ranks = [*self.overrides, *flags_for(settings)], twins.ranks_of(layout)
        name, about = f"case_{digest_value([flags, ranks])[:8]}", JOINT.join(space.ordered(names))
        return OverrideDefinitions([flags], about, name, ranks)

    @property
    def _fixed_degrees(self) -> list[str]:
        return [name for name, degree in twins.degrees(self.config).items() if degree > 1]


def space_of(base: Base, inspect: Inspect, settings: Settings, most_ranks: int) -> Space:
    shipped, schema = Document(SHIPPED).read(_File), base.inspection.schema
    assert schema
    module = {key: name for key, name in _NPU_MODULE.items() if base.uses_npu and base.config.get(key) == ""}
    wider = inspect(flags_for(module)) if module else base.inspection
    assert wider.schema and wider.resolved
    models = dict(_models(base, schema, module, inspect))
    sparse = frozenset(name for name, (_, has_experts) in models.items() if has_experts)
    features = [feature for feature, _ in models.values()]
    for entry in shipped.feature:
        if entry.npu and not base.uses_npu:
            continue
        keys, config = (wider.schema, wider.resolved.settings) if entry.npu else (schema, base.config)
        for name, values in _offered(entry, keys, config):
            own = {} if base.near and entry.dimension else values  # a twin has its own sizes
            own = own | (module if entry.npu else {}) | (entry.on_device if base.backend != "cpu" else {})
            axis = "" if entry.dimension else entry.key or next(iter(entry.set))
            code = entry.code or (entry.key or name).rpartition(".")[2]
            fits, weight = sparse if entry.experts else None, MAJOR if entry.major else 1
            features.append(Feature(name, own, axis, entry.dimension, "", entry.needs, fits, weight, code))
    for one in _converters(base, schema, frozenset(models), dict.fromkeys(shipped.for_experts, sparse)):
        features.append(replace(one, settings=_HALF) if one.converter in shipped.in_16_bits else one)
    space = Space(features, most_ranks).without(shipped.left_out, strict=False)
    added = [_added(text, wider.schema) for text in settings.explore_with]
    return Space([*space.features.values(), *added], most_ranks).without(settings.explore_without)


def _models(
    base: Base, schema: Schema, module: Mapping[str, Value], inspect: Inspect
) -> Iterator[tuple[str, tuple[Feature, bool]]]:
    """Each with whether it has experts. A model without a tiny flavour gets a twin of its first."""
    own, found = (base.config["model.name"], base.config["model.flavor"]), {}
    fixed = base.near or {"model.name", "model.flavor", "config"} & {
        one.key for one in parse_overrides(base.overrides)
    }
    for model, flavours in {} if fixed else schema.flavours.items():
        small = [name for name in flavours or () if re.fullmatch(r"tiny(_\w+)?", name)]
        for flavour in small or [TWIN + name for name in (flavours or ())[:1]]:
            settings: dict[str, Value] = {"model.name": model, "model.flavor": flavour}
            if model in _NPU_MODELS and module:
                settings |= {**module, "training.local_batch_size": 2}
            found[model, flavour] = settings
    for (model, flavour), settings in ({own: {}} | found | {own: {}}).items():
        inspection = inspect(flags_for(settings)) if settings else base.inspection
        if inspection.refusal and flavour.startswith(TWIN):
            base.notes.append(f"{model} was left out, since titancheck could not make a small one")
            continue
        facts = inspection.model
        if (
            settings
            and (least := 2 * int(facts.sizes.get("longest_stride", 0))) > base.config["training.seq_len"]
        ):
            settings |= {"training.seq_len": least, "training.local_batch_size": 2}
        feature = Feature(f"{MODEL}{model}/{flavour}", settings, MODEL, code=rf"models/{re.escape(model)}/")
        yield feature.name, (feature, "num_experts" in facts.sizes)


def _offered(entry: _Entry, schema: Schema, config: Mapping[str, Value]) -> Iterator[tuple[str, _Settings]]:
    if not entry.key:
        key = SHORT_NAMES[entry.dimension] if entry.dimension else next(iter(entry.set))
        is_on = not entry.dimension and (config.get(key) == entry.set[key] or _accumulates(key, config))
        if key in schema.keys and not is_on:
            yield entry.name, dict(entry.set)
    elif entry.key in schema.keys:
        kind, *choices = schema.keys[entry.key].type
        values = {"bool": [True, False], "choice": choices}.get(kind, schema.schedules)
        for value in (one for one in values if one != config.get(entry.key)):
            yield f"{entry.key}={str(value).lower() if kind == 'bool' else value}", {entry.key: value}


def _accumulates(key: str, config: Mapping[str, Value]) -> bool:
    return key == "training.global_batch_size" and config.get(key, -1) > 0


def _converters(
    base: Base, schema: Schema, models: frozenset[str], limited: Mapping[str, frozenset[str]]
) -> Iterator[Feature]:
    usable = stand_ins_for({"model.converters": list(schema.converters)}, base.backend).settings
    for name in (
        usable.get("model.converters", schema.converters) if "model.converters" in schema.keys else ()
    ):
        served = schema.converters[name]
        fits = {
            one for one in models if {"*", one.removeprefix(MODEL).partition("/")[0]}.intersection(served)
        }
        if name not in base.config["model.converters"]:
            feature = Feature(f"converter={name}", converter=name, code=re.escape(name.removeprefix("npu_")))
            yield replace(feature, models=limited.get(name, models) & fits)


def _added(text: str, schema: Schema) -> Feature:
    """A project's own: KEY=VALUE, or model=NAME/FLAVOUR."""
    key, _, value = text.removeprefix("--").partition("=")
    model, _, flavour = value.partition("/")
    if key == "model" and flavour:
        return Feature(
            MODEL + value, {"model.name": model, "model.flavor": flavour}, MODEL, code=re.escape(model)
        )
    if key not in schema.keys:
        raise UsageError(f"explore_with: unknown key '{key}'. {did_you_mean(key, schema.keys)}")
    if not value or key in ("model.name", "model.flavor"):
        raise UsageError(f"explore_with: cannot use '{text}'. Write KEY=VALUE, or model=NAME/FLAVOUR.")
    setting = {"true": True, "false": False}.get(value.lower(), int(value) if value.isdecimal() else value)
    return Feature(
        f"{key}={value}", {key: setting}, key, weight=MAJOR, code=re.escape(key.rpartition(".")[2])
    )
