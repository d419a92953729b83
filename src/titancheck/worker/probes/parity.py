"""Gives each step known weights and a known batch, and records its gradients and its update."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchtitan.distributed import utils as dist_utils

from .. import adapters
from ..journal import Journal
from . import inputs, kinks, modules, routing, shards
from .wrapping import around


def attach(trainer: Any, asked: dict[str, Any], journal: Journal) -> None:
    adapter = adapters.current()
    facts = adapter.model_facts(trainer)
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
        for name, parameter in shards.parameters(trainer).items():
            if parameter.grad is not None:
                keep(kind, name, parameter.grad, shards.values(parameter.grad))

    def drawn(name: str, parameter: torch.Tensor) -> torch.Tensor:
        array = np.empty(shards.local(parameter).shape, np.float32)
        for shard in pieces(name, parameter):
            salt = (asked["seed"], trainer.step)
            array[shard.within] = inputs.weights(
                shard, drawn_as.get(shard.name, shard.name), salt, asked["nudge"]
            )
        return torch.from_numpy(array).to(parameter.dtype)

    def biases() -> Iterator[tuple[str, torch.Tensor, np.ndarray]]:
        """Each router's balancing bias, and its value for this step."""
        for name, buffer in shards.saved_buffers(trainer).items():
            if name.rpartition(".")[2].startswith("expert_bias"):
                yield name, buffer, inputs.bias(shards.shard_of(name, buffer), (asked["seed"], trainer.step))

    @around(trainer, "batch_generator")
    def _batches(generate: Any, *args: Any, **kwargs: Any) -> Iterator[Any]:
        real = generate(*args, **kwargs)
        for batch in inputs.batches(trainer, real, asked["seed"], asked["global_batch"], facts["vocab_size"]):
            tokens[0] += int((batch[1] != inputs.IGNORED).sum())
            yield batch

    @around(dist_utils, "clip_grad_norm_")
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        if factors := asked.get("factors"):  # a reference that acts out a known defect
            for parameter in {id(one): one for one in shards.parameters(trainer).values()}.values():
                if parameter.grad is not None:
                    shards.local(parameter.grad).mul_(factors[trainer.step - 1])
        keep_gradients("gradient")
        return clip(*args, **kwargs)

    @around(trainer.optimizers, "step")
    def _optimize(step: Any, *args: Any, **kwargs: Any) -> Any:
        keep_gradients("clipped gradient")
        return step(*args, **kwargs)

    # Hooks, or a wrapper around torch.topk, would break a compiled graph.
    compiled = adapter.settings(trainer).get("compile.enable")
    activity = modules.Activity(() if compiled else trainer.model_parts)
    ties = None if compiled else routing.Ties(trainer.model_parts, adapter.is_router, asked, journal)

    @around(trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        # Fresh weights each step: errors do not compound, while the optimizer's state carries on.
        for name, parameter in shards.parameters(trainer).items():
            shards.local(parameter).copy_(drawn(name, parameter))
        for _, buffer, start in biases():
            shards.local(buffer).copy_(torch.from_numpy(start))
        with ties.step(trainer.step) if ties else contextlib.nullcontext():
            outcome = run(*args, **kwargs)
        for name, parameter in shards.parameters(trainer).items():
            keep("update", name, parameter, shards.values(parameter) - shards.values(drawn(name, parameter)))
        for name, buffer, start in biases() if asked["bias_updates"] else ():
            keep("bias update", name, buffer, shards.values(buffer) - start)
        np.save(journal.path(f"step{trainer.step}.npy"), np.concatenate(arrays))
        journal.write("tensors", step=trainer.step, index=index, tokens=tokens[0], modules=activity.take())
        arrays.clear()
        index.clear()
        tokens[0] = 0
        return outcome
