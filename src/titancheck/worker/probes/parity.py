"""Gives each step known weights and a known batch, and records its gradients and its update."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from .. import adapters
from ..adapters.view import View
from ..journal import Journal
from . import inputs, kinks, modules, routing, shards
from .wrapping import around


def attach(view: View, asked: dict[str, Any], journal: Journal) -> None:
    adapter = adapters.current()
    facts = adapter.model_facts(view.trainer)
    rules = adapter.FUSED | asked["parameter_map"]
    drawn_as = {name: group[0] for group in facts["tied"] for name in group}
    arrays: list[np.ndarray] = []
    index: list[dict[str, Any]] = []
    tokens = [0]
    if asked["soft_relu"]:
        kinks.soften_relu()

    def pieces(name: str, tensor: torch.Tensor) -> list[shards.Shard]:
        return shards.unfused(shards.shard_of(name, tensor), rules)

    def keep(kind: str, name: str, tensor: torch.Tensor, array: np.ndarray) -> None:
        for shard in pieces(name, tensor):
            if asked["sketch"] and math.prod(shard.shape) > shards.SKETCH_SIZE:
                vector = shard.sketch(array)
            else:
                vector = np.zeros(math.prod(shard.shape), np.float32)
                for part, flat in shard.chunks():
                    vector[flat] = array[shard.within].ravel()[part]
            index.append(
                {
                    "kind": kind,
                    "name": shard.name,
                    "key": shard.key,
                    "shape": shard.shape,
                    "size": len(vector),
                }
            )
            arrays.append(vector.astype(np.float32))

    def keep_gradients(kind: str) -> None:
        for name, parameter in shards.parameters(view.model_parts).items():
            if parameter.grad is not None:
                keep(kind, name, parameter.grad, shards.values(parameter.grad))

    def drawn(name: str, parameter: torch.Tensor) -> torch.Tensor:
        array = np.empty(shards.local(parameter).shape, np.float32)
        for shard in pieces(name, parameter):
            salt = (asked["seed"], view.step)
            array[shard.within] = inputs.weights(
                shard, drawn_as.get(shard.name, shard.name), salt, asked["nudge"]
            )
        return torch.from_numpy(array).to(parameter.dtype)

    def biases() -> Iterator[tuple[str, torch.Tensor, np.ndarray]]:
        """Each router's balancing bias, and its value for this step."""
        for name, buffer in shards.saved_buffers(view.model_parts).items():
            if view.is_balancing_bias(name):
                yield name, buffer, inputs.bias(shards.shard_of(name, buffer), (asked["seed"], view.step))

    @around(*view.batches)
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        make = inputs.Batches(view, asked["seed"], asked["global_batch"], facts["vocab_size"])
        for real in generate(*args, **kwargs):
            rows = make.like(view.rows(real))
            tokens[0] += int((rows[1] != inputs.IGNORED).sum())
            yield view.batch(real, rows)

    @around(*view.clip)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        if factors := asked.get("factors"):  # a reference that acts out a known defect
            for parameter in {id(one): one for one in shards.parameters(view.model_parts).values()}.values():
                if parameter.grad is not None:
                    shards.local(parameter.grad).mul_(factors[view.step - 1])
        keep_gradients("gradient")
        return clip(*args, **kwargs)

    @around(view.optimizers, "step")
    def _optimize(step: Any, *args: Any, **kwargs: Any) -> Any:
        keep_gradients("clipped gradient")
        return step(*args, **kwargs)

    # Hooks, or a wrapper around torch.topk, would break a compiled graph.
    compiled = facts["compiled_blocks"]
    activity = modules.Activity(() if compiled else view.model_parts, view.is_replaying)
    ties = None if compiled else routing.Ties(view.model_parts, view.is_router, asked, journal)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        # Fresh weights each step: errors do not compound, while the optimizer's state carries on.
        for name, parameter in shards.parameters(view.model_parts).items():
            shards.local(parameter).copy_(drawn(name, parameter))
        for _, buffer, start in biases():
            shards.local(buffer).copy_(torch.from_numpy(start))
        with ties.step(view.step) if ties else contextlib.nullcontext():
            outcome = run(*args, **kwargs)
        for name, parameter in shards.parameters(view.model_parts).items():
            keep("update", name, parameter, shards.values(parameter) - shards.values(drawn(name, parameter)))
        for name, buffer, start in biases() if asked["bias_updates"] else ():
            keep("bias update", name, buffer, shards.values(buffer) - start)
        np.save(journal.path(f"step{view.step}.npy"), np.concatenate(arrays))
        journal.write("tensors", step=view.step, index=index, tokens=tokens[0], modules=activity.take())
        arrays.clear()
        index.clear()
        tokens[0] = 0
        return outcome
