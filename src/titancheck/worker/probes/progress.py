"""The probe that is always on: each step's numbers, and whether the weights moved."""

import contextlib
import math
import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from ..journal import Journal
from ..protocol import End, Start, Step
from ..titan import batches
from ..titan.find import NotFound
from ..titan.trainer import View
from . import blanks, shards
from .wrapping import around


@dataclass
class _Seen:
    """In the step under way. Tensors are read at its end, so that no device waits for us."""

    losses: list[torch.Tensor] = field(default_factory=list)
    norm: torch.Tensor | None = None
    reported_loss: float | None = None
    reported_norm: float | None = None
    largest_loss: float | None = None
    others: dict[str, float] = field(default_factory=dict)


def attach(view: View, length: int, journal: Journal) -> None:
    seen, ignores_labels = _Seen(), batches.knows_ignored_labels()
    first_weights: dict[str, float] = {}
    passes, draws_random = 0, False

    def start(done: int) -> None:
        first_weights.update(_weight_sums(view))
        blank = tuple(name for name, value in first_weights.items() if math.isnan(value))
        journal.write(Start(done, blank, blanks.blank_buffers(view.model_parts)))
        if blank:
            sys.exit(f"titancheck: {len(blank)} parameters hold no value, among them {blank[0]}")

    def forward_backward(run: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal passes, draws_random
        passes += 1
        before = _random_state(view.device) if passes == 2 else None  # the first may compile, or learn shapes
        outcome = run(*args, **kwargs)
        draws_random |= before is not None and not torch.equal(before, _random_state(view.device))
        seen.losses.append(shards.local(getattr(outcome, "loss", outcome)))
        return outcome

    def clip(run: Any, *args: Any, **kwargs: Any) -> Any:
        seen.norm = run(*args, **kwargs)
        return seen.norm

    def log(
        run: Any, step: int, loss: float, max_loss: float, grad_norm: float, *args: Any, **kwargs: Any
    ) -> Any:
        seen.reported_loss, seen.reported_norm = float(loss) if view.has_loss else None, float(grad_norm)
        seen.largest_loss = float(max_loss) if view.has_loss else None
        others = kwargs.get("extra_metrics") or next(iter(args), None) or {}
        seen.others = {name: value for name, value in others.items() if isinstance(value, int | float)}
        return run(step, loss, max_loss, grad_norm, *args, **kwargs)

    def watch_labels(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        nonlocal ignores_labels
        for batch in generate(*args, **kwargs):
            ignores_labels |= bool((batches.rows_of(batch, length)[1] == batches.IGNORED).any())
            yield batch

    view.on_start(start)
    wrappers = {"forward_backward": forward_backward, "clip": clip, "log": log}
    for part, wrapper in {**wrappers, **({} if ignores_labels else {"batches": watch_labels})}.items():
        with contextlib.suppress(NotFound):  # `completes` fails unless a loss and a norm come from somewhere
            around(*getattr(view, part))(wrapper)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal seen
        seen = _Seen()
        rates = tuple(float(group["lr"]) for optimizer in view.optimizers for group in optimizer.param_groups)
        began = time.perf_counter()
        outcome = run(*args, **kwargs)
        local_loss = sum(map(float, seen.losses)) if seen.losses else None
        norm = seen.reported_norm
        if norm is None and seen.norm is not None:
            norm = float(shards.local(seen.norm))
        seconds = time.perf_counter() - began
        journal.write(
            Step(
                view.step,
                local_loss,
                seen.reported_loss,
                norm,
                rates,
                seconds,
                seen.largest_loss,
                seen.others,
            )
        )
        return outcome

    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        last = _weight_sums(view)
        journal.write(
            End(
                view.step,
                changed=sum(last[name] != before for name, before in first_weights.items()),
                not_finite=tuple(name for name, value in last.items() if not math.isfinite(value)),
                peak_bytes=_peak_bytes(view.device),
                ignores_labels=ignores_labels,
                blank_buffers=blanks.blank_buffers(view.model_parts),
                draws_random=draws_random,
            )
        )
        return outcome


def stop_after(view: View, last: int) -> None:
    @around(*view.should_continue)
    def _continue(ask: Any) -> bool:
        if view.step < last:
            return bool(ask())
        view.finish_saving()
        return False


def _weight_sums(view: View) -> dict[str, float]:
    """One cheap number a parameter, taken twice a run and never inside a step."""
    return {
        name: float(shards.local(parameter).float().abs().sum())
        + float(shards.local(parameter).float().sum()) / 3
        for name, parameter in shards.parameters(view.model_parts).items()
    }


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return int(getattr(torch, device.type).max_memory_allocated())


def _random_state(device: torch.device) -> torch.Tensor:
    return (torch if device.type == "cpu" else getattr(torch, device.type)).get_rng_state()
