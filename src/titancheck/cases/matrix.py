"""A layout matrix: few cases, in which every two choices that can go together do so at least once."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields

from titancheck.cases.definition import DEFAULT_CHECKS, OverrideDefinitions
from titancheck.errors import UsageError, did_you_mean


@dataclass(frozen=True)
class Model:
    """What decides which layouts a model fits."""

    name: str
    flavor: str
    kv_heads: int
    layers: int
    experts: int = 0
    seq_len: int = 64


TINY = {
    "llama3": Model("llama3", "tiny", kv_heads=4, layers=4),
    "qwen3": Model("qwen3", "tiny", kv_heads=2, layers=2),
    "deepseek_v3": Model("deepseek_v3", "tiny", kv_heads=4, layers=2, experts=4),
}
DEGREES = {
    "dp_replicate": "data_parallel_replicate_degree",
    "dp_shard": "data_parallel_shard_degree",
    "cp": "context_parallel_degree",
    "tp": "tensor_parallel_degree",
    "pp": "pipeline_parallel_degree",
    "ep": "expert_parallel_degree",
}
RING_ATTENTION = "torch-npu>=2.10.0.post4; extra == 'npu'"  # the first that has it
_STAGES_A_RANK = {"1F1B": 1, "Interleaved1F1B": 2}
_WITHOUT_PIPELINE = ("qwen3", "gpt_oss")
_RECOMPUTE = {
    "none": ["--activation_checkpoint.mode none"],
    "full": ["--activation_checkpoint.mode full"],
    "op": ["--activation_checkpoint.mode selective", "--activation_checkpoint.selective_ac_option op"],
}


@dataclass(frozen=True)
class Mix:
    """A layout with its features. A feature is None where the layout has no use for it."""

    dp_replicate: int
    dp_shard: int
    cp: int
    tp: int
    pp: int
    ep: int
    recompute: str  # activation checkpointing: "none", "full" or "op"
    accumulate: bool
    schedule: str | None
    loss_parallel: bool | None


def layout_matrix(
    model: str | Model, ngpu: int, *, where: Callable[[Mix], bool] = lambda mix: True
) -> list[OverrideDefinitions]:
    """Cases on `ngpu` ranks that cover, pairwise, the valid mixes that `where` accepts."""
    if isinstance(model, str):
        if model not in TINY:
            raise UsageError(f"'{model}' has no tiny flavour. {did_you_mean(model, TINY)} Or pass a Model.")
        model = TINY[model]
    if type(ngpu) is not int or ngpu < 2:
        raise UsageError(f"a layout matrix needs 2 ranks or more, not {ngpu!r}.")
    mixes = [mix for mix in valid_mixes(model, ngpu) if where(mix)]
    if not mixes:
        raise UsageError(f"`where` accepts no layout of {model.name} on {ngpu} ranks. Loosen it.")
    return [_case(model, ngpu, mix) for mix in pairwise_cover(mixes)]


def valid_mixes(model: Model, ngpu: int) -> Iterator[Mix]:
    sizes = [size for size in range(1, ngpu + 1) if ngpu % size == 0]
    for shard, cp, tp, pp, ep in itertools.product(sizes, repeat=5):
        replicate, spare = divmod(ngpu, shard * cp * tp * pp)
        fits = not spare and model.kv_heads % tp == 0 and model.seq_len % (2 * tp * cp) == 0
        experts_fit = ep == 1 or (model.experts >= ep and model.experts % ep == 0 == (shard * cp * tp) % ep)
        ddp_with_others = 1 < replicate < ngpu and shard * cp * ep == 1  # DDP combines with nothing
        if not fits or not experts_fit or ddp_with_others:
            continue
        schedules = _schedules(model, pp) if pp > 1 else [None]
        losses = [True, False] if tp > 1 else [None]
        for features in itertools.product(_RECOMPUTE, (False, True), schedules, losses):
            yield Mix(replicate, shard, cp, tp, pp, ep, *features)


def _schedules(model: Model, pp: int) -> list[str | None]:
    if model.name in _WITHOUT_PIPELINE:
        return []
    # The embedding and the output count as a layer each.
    return [name for name, stages in _STAGES_A_RANK.items() if stages * pp <= model.layers + 2]


def pairwise_cover(mixes: Sequence[Mix]) -> list[Mix]:
    """A greedy choice of mixes that meets every demand which any of them meets."""
    open_demands = {mix: demands(mix) for mix in mixes}
    chosen = []
    while open_demands:
        best = max(open_demands, key=lambda mix: len(open_demands[mix]))
        chosen.append(best)
        met = open_demands[best]
        open_demands = {mix: left for mix, own in open_demands.items() if (left := own - met)}
    return sorted(chosen, key=mixes.index)


def demands(mix: Mix) -> frozenset[tuple[object, ...]]:
    """Each exact choice, and each pair of choices. In a pair, a degree is either in use or not."""
    exact = [(f.name, getattr(mix, f.name)) for f in fields(mix) if getattr(mix, f.name) is not None]
    coarse = [(name, value > 1 if name in DEGREES else value) for name, value in exact]
    return frozenset([*exact, *itertools.combinations(coarse, 2)])


def _case(model: Model, ngpu: int, mix: Mix) -> OverrideDefinitions:
    degrees = {name: getattr(mix, name) for name in DEGREES}
    # One global batch for all, which leaves each pipeline stage a microbatch.
    global_batch = 4 * ngpu
    local_batch = global_batch // math.prod([mix.dp_replicate, mix.dp_shard, 2 if mix.accumulate else 1])
    arguments = [
        f"--model.name {model.name}",
        f"--model.flavor {model.flavor}",
        f"--training.seq_len {model.seq_len}",
        "--training.steps 2",  # parity takes steps of its own
        f"--training.global_batch_size {global_batch}",
        f"--training.local_batch_size {local_batch}",
        *(f"--parallelism.{DEGREES[name]} {size}" for name, size in degrees.items()),
        *_RECOMPUTE[mix.recompute],
    ]
    words = [f"{name}{size}" for name, size in degrees.items() if size > 1]
    if mix.schedule:
        arguments.append(f"--parallelism.pipeline_parallel_schedule {mix.schedule}")
        # Enough microbatches to fill the stages: more would only cost time.
        arguments.append(f"--parallelism.pipeline_parallel_microbatch_size {local_batch // (2 * mix.pp)}")
        words.append(mix.schedule.lower())
    if mix.cp > 1:  # ring attention on a device takes no float32. On the CPU, parity widens it again.
        arguments.append("--training.mixed_precision_param bfloat16")
    if mix.loss_parallel is False:
        arguments.append("--parallelism.disable_loss_parallel")
        words.append("whole_loss")
    if mix.recompute != "none":
        words.append(f"ac_{mix.recompute}")
    if mix.accumulate:
        words.append("accumulate")
    description = f"{model.name} on {ngpu} ranks: {', '.join(words)}"
    name = "-".join([model.name, *words])
    packages = [RING_ATTENTION] if mix.cp > 1 else []
    return OverrideDefinitions(
        [arguments], description, name, ngpu, checks=["parity", DEFAULT_CHECKS], packages=packages
    )
