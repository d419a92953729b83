"""Small twins of a production config: the layouts that cover its parallel dimensions, and their sizes."""

import itertools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from titancheck.plan.preflight.titan import PIPELINE, SHORT_NAMES
from titancheck.worker.protocol import DEGREES, TWIN, ModelFacts, Value

_BORROWING = ("ep", "etp")  # these take no ranks of their own
STEPS = 4
_LENGTH = 64
Layout = tuple[str, ...]  # the dimensions that are on, each with a degree of 2


@dataclass(frozen=True)
class Twin:
    name: str
    ranks: int
    settings: dict[str, Value]  # those that differ from the production config's


def degrees(config: Mapping[str, Value]) -> dict[str, int]:
    return {name: config.get(SHORT_NAMES[name], 1) for name in DEGREES}


def least_world(config: Mapping[str, Value]) -> int:
    """A config that shards over all spare ranks does not say how many there are."""
    sizes = degrees(config)
    if sizes["dp_shard"] == -1:
        experts, lent = sizes["ep"] * sizes["etp"], sizes["cp"] * sizes["tp"]
        sizes["dp_shard"] = max(experts // math.gcd(experts, lent), 2)
    return math.prod(size for name, size in sizes.items() if name not in _BORROWING)


def dimensions_on(config: Mapping[str, Value]) -> Layout:
    return tuple(name for name, degree in degrees(config).items() if degree != 1)


def ranks_of(layout: Layout) -> int:
    return 1 << len(set(layout).difference(_BORROWING))


def accumulated(batch: int, layout: Layout) -> int:
    """The global batch for which each data-parallel rank takes two local ones."""
    return 2 * batch * ranks_of(tuple(name for name in layout if name.startswith("dp_")))


def layouts(on: Layout, most_ranks: int) -> list[Layout]:
    """All dimensions at once if they fit. Otherwise a few layouts that cover each pair that can fit."""
    subsets = (one for size in range(len(on), -1, -1) for one in itertools.combinations(on, size))
    legal = [one for one in subsets if ranks_of(one) <= most_ranks and is_legal(one)]
    chosen, missing = list[Layout](), {part for one in legal for part in parts(one)}
    while missing:
        chosen.append(max(legal, key=lambda one: len(missing & parts(one))))
        missing -= parts(chosen[-1])
    return chosen or [()]


def parts(layout: Layout) -> set[Layout]:
    """Each dimension, and each pair."""
    return {part for size in (1, 2) for part in itertools.combinations(layout, size)}


def is_legal(layout: Collection[str]) -> bool:
    lenders = {"dp_shard", "cp"} if "etp" in layout else {"dp_shard", "cp", "tp"}
    return ("ep" not in layout or bool(lenders.intersection(layout))) and (
        "etp" not in layout or "tp" in layout
    )


def twin_for(
    layout: Layout, config: Mapping[str, Value], model: ModelFacts, given: Mapping[str, Value]
) -> Twin:
    """`given` holds further settings for it."""
    flavour = str(config["model.flavor"])
    # A layer that compresses the sequence needs two of its strides on each rank.
    length = max(_LENGTH, 2 * int(model.sizes.get("longest_stride", 0)) * (2 if "cp" in layout else 1))
    batch = 4 if "pp" in layout else min(config["training.local_batch_size"], 2)
    wanted: dict[str, Value] = {
        "model.flavor": flavour if flavour.startswith("tiny") else TWIN + flavour,
        **{SHORT_NAMES[name]: 2 if name in layout else 1 for name in DEGREES},
        "training.seq_len": length,
        "training.local_batch_size": batch,
        "training.global_batch_size": accumulated(batch, layout) if _accumulates(config) else -1,
        "training.steps": STEPS,
        "lr_scheduler.warmup_steps": min(config.get("lr_scheduler.warmup_steps", 0), STEPS // 2),
        "lr_scheduler.total_steps": None,
        "metrics.log_freq": 1,
        **given,
    }
    if "pp" in layout:
        wanted |= {f"{PIPELINE}microbatch_size": 1, f"{PIPELINE}layers_per_stage": None}
        wanted |= {"parallelism.module_fqns_per_model_part": None, f"{PIPELINE}schedule_csv": ""}
        ends = (f"{PIPELINE}{end}_stage_less_layers" for end in ("first", "last"))
        wanted |= {key: min(config.get(key, 0), 1) for key in ends}
    if config.get("checkpoint.enable"):
        wanted["checkpoint.interval"] = STEPS // 2
    if config.get("validation.enable"):
        wanted |= {"validation.freq": STEPS // 2, "validation.steps": 2}
        wanted |= {"validation.seq_len": length, "validation.local_batch_size": batch}
    changed = {key: value for key, value in wanted.items() if key in config and config[key] != value}
    return Twin("_".join(layout) or "one_rank", ranks_of(layout), changed)


def _accumulates(config: Mapping[str, Value]) -> bool:
    """Only the world's size would tell, so a config that sets a global batch is taken to."""
    return bool(config.get("training.global_batch_size", -1) > 0)
