"""Gives each step known weights and a known batch, and records its gradients and its update."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..journal import Journal
from ..protocol import Built, Fusion, Operator, ParityProbe, Resolved, Stored, Tensors
from ..titan import batches, facts, trainer
from ..titan.find import optional
from . import inputs, kinks, modules, operators, routing, shards, widening
from .wrapping import around


def attach(
    view: trainer.View, asked: ParityProbe, built: Built, resolved: Resolved, journal: Journal
) -> None:
    # Looked up first, so that a trainer which lacks one is left as it was.
    loader, clipping, optimizers, _ = view.batches, view.clip, view.optimizers, view.log
    config, named = resolved.config, shards.named_modules(view.model_parts)
    rules: dict[str, str | Fusion] = {**facts.fusions(resolved), **asked.renamed, **asked.fused}
    make = inputs.Batches(view, asked, built.vocab_size or 0, optional("tokenizer.eos_id", on=view.trainer))
    drawn_as = {name: group[0] for group in built.tied for name in group}
    arrays: list[np.ndarray] = []
    index: list[Stored] = []
    tokens = [0]
    if asked.soft_relu:
        kinks.soften_relu()
    if asked.wide:
        widening.keep_float32(filter(facts.casts, named.values()))
    modules.detach(named, asked.detached)
    view.on_start(lambda _: routing.share_tables(view.model_parts, asked.follow, journal))

    def pieces(name: str, tensor: torch.Tensor) -> list[shards.Shard]:
        return shards.unfused(shards.shard_of(name, tensor), rules)

    def keep(kind: str, name: str, tensor: torch.Tensor, array: np.ndarray) -> None:
        for shard in pieces(name, tensor):
            arrays.append(shard.vector(array, asked.sketch))
            index.append(Stored(kind, shard.name, shard.key, shard.shape, len(arrays[-1])))

    def keep_gradients(kind: str) -> None:
        for name, parameter in shards.parameters(view.model_parts).items():
            if parameter.grad is not None:
                keep(kind, name, parameter.grad, shards.values(parameter.grad))

    def drawn(name: str, parameter: torch.Tensor) -> torch.Tensor:
        array = np.empty(shards.local(parameter).shape, np.float32)
        for shard in pieces(name, parameter):
            array[shard.within] = inputs.weights(
                shard, drawn_as.get(shard.name, shard.name), view.step, asked
            )
        return torch.from_numpy(array).to(parameter.dtype)

    def biases() -> Iterator[tuple[str, torch.Tensor, np.ndarray]]:
        """Each router's balancing bias, and its value for this step."""
        for name, buffer in shards.saved_buffers(view.model_parts).items():
            if trainer.is_balancing_bias(name):
                yield name, buffer, inputs.bias(shards.shard_of(name, buffer), (asked.seed, view.step))

    @around(*loader)
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        for real in generate(*args, **kwargs):
            rows = make.like(batches.rows_of(real, config.seq_len))
            tokens[0] += int((rows[1] != batches.IGNORED).sum())
            yield batches.batch_like(real, rows, config.seq_len)

    @around(*clipping)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        if asked.factors:  # a reference with a known defect put in
            for parameter in {id(one): one for one in shards.parameters(view.model_parts).values()}.values():
                if parameter.grad is not None:
                    shards.local(parameter.grad).mul_(asked.factors[view.step - 1])
        for name, parameter in shards.parameters(view.model_parts).items() if asked.without else ():
            if parameter.grad is not None and re.search(asked.without, name):
                shards.local(parameter.grad).zero_()
        keep_gradients("gradient")
        return clip(*args, **kwargs)

    @around(optimizers, "step")
    def _optimize(step: Any, *args: Any, **kwargs: Any) -> Any:
        keep_gradients("clipped gradient")
        return step(*args, **kwargs)

    # Hooks, or a wrapper around torch.topk, would break a compiled graph.
    compiled = config.compiled
    activity = modules.Activity({} if compiled else named, trainer.is_replaying)
    tracer = operators.Tracer(named, asked.traced) if asked.traced else None
    ties = None if compiled else routing.Ties(view.model_parts, trainer.is_router, asked, journal)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        # Fresh weights each step: errors do not compound, while the optimizer's state carries on.
        for name, parameter in shards.parameters(view.model_parts).items():
            shards.local(parameter).copy_(drawn(name, parameter))
        for _, buffer, start in biases():
            shards.local(buffer).copy_(torch.from_numpy(start))
        traced: list[Operator] = []
        with contextlib.ExitStack() as watching:
            if ties:
                watching.enter_context(ties.step(view.step))
            if tracer:
                watching.enter_context(tracer.tracing(traced))
            outcome = run(*args, **kwargs)
        for name, parameter in shards.parameters(view.model_parts).items():
            before = drawn(name, parameter).float().numpy()
            keep("update", name, parameter, np.subtract(shards.values(parameter), before, out=before))
        for name, buffer, start in biases():
            judged = asked.bias_updates and not (asked.zeroed and re.search(asked.zeroed, name))
            keep("bias update", name, buffer, (shards.values(buffer) - start) * judged)
        np.save(journal.path(f"step{view.step}.npy"), np.concatenate(arrays))
        journal.write(
            Tensors(
                view.step,
                tuple(index),
                tokens[0],
                activity.take(),
                make.end_of_text,
                make.has_positions,
                tuple(traced),
            )
        )
        arrays.clear()
        index.clear()
        tokens[0] = 0
        return outcome
