"""Exact checksums of weights and optimizer state, after loading and after each step."""

import pickle
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from .. import adapters
from ..adapters.view import View
from ..journal import Journal
from . import shards
from .wrapping import around


def attach(view: View, journal: Journal, with_optimizer: bool) -> None:
    def record(optimizer_too: bool) -> None:
        tensors = {"weights": shards.parameters(view.model_parts) | shards.saved_buffers(view.model_parts)}
        if optimizer_too:
            state = view.optimizers.state_dict()
            tensors["optimizer"] = {name: value for name, value in state.items() if torch.is_tensor(value)}
        journal.write("state", step=view.step, **{kind: _checksums(named) for kind, named in tensors.items()})

    @around(*view.load)
    def _load(load: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        # Asking a fresh optimizer for its state makes torch take a step, which would change the run.
        record(with_optimizer and view.step > 0)
        return loaded

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = run(*args, **kwargs)
        record(with_optimizer)
        return outcome


def _checksums(tensors: dict[str, torch.Tensor]) -> dict[str, tuple[str, int]]:
    found = {name: shards.shard_of(name, tensor) for name, tensor in tensors.items()}
    return {name: (shard.key, shard.checksum(shards.values(tensors[name]))) for name, shard in found.items()}


def keep_final_weights(view: View, journal: Journal) -> None:
    """Save the live weights past the trainer's checkpointer, as the truth that an export is held to."""

    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        tensors = shards.parameters(view.model_parts) | shards.saved_buffers(view.model_parts)
        dcp.save(
            {name: tensor.detach() for name, tensor in tensors.items()},
            checkpoint_id=journal.folder / "weights",
        )
        if journal.rank == 0:
            (journal.folder / "model.pickle").write_bytes(
                pickle.dumps(adapters.current().model_recipe(view.trainer))
            )
        return outcome
