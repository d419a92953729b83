"""Exact checksums of weights and optimizer state, after loading and after each step."""

import pickle
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from ..journal import Journal
from ..protocol import Checksums, State
from ..titan import export
from ..titan.trainer import View
from . import shards
from .wrapping import around


def attach(view: View, journal: Journal, with_optimizer: bool) -> None:
    optimizers = view.optimizers if with_optimizer else None

    def record(step: int) -> None:
        weights = shards.parameters(view.model_parts) | shards.saved_buffers(view.model_parts)
        # Asking a fresh optimizer for its state makes torch take a step, which would change the run.
        state = optimizers.state_dict() if optimizers is not None and step > 0 else {}
        moments = {name: value for name, value in state.items() if torch.is_tensor(value)}
        journal.write(State(step, _checksums(weights), _checksums(moments)))

    view.on_start(record)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = run(*args, **kwargs)
        record(view.step)
        return outcome


def _checksums(tensors: dict[str, torch.Tensor]) -> Checksums:
    found = {name: shards.shard_of(name, tensor) for name, tensor in tensors.items()}
    return {name: (shard.key, shard.checksum(shards.values(tensors[name]))) for name, shard in found.items()}


def keep_final_weights(view: View, model: str | None, journal: Journal) -> None:
    """Save the live weights past the trainer's checkpointer, as the truth that an export is held to.

    `model` names the model, if the export check knows it.
    """

    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        tensors = shards.parameters(view.model_parts) | shards.saved_buffers(view.model_parts)
        dcp.save(
            {name: tensor.detach() for name, tensor in tensors.items()},
            checkpoint_id=journal.folder / "weights",
        )
        if journal.rank == 0 and model:
            (journal.folder / "model.pickle").write_bytes(pickle.dumps(export.blueprint(view, model)))
        return outcome
