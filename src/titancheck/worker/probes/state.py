"""Exact checksums of weights and optimizer state, after loading and after each step."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp

from ..journal import Journal
from ..protocol import Checksums, RunConfig, Saved, State
from ..titan.trainer import View
from . import shards
from .wrapping import around

_TYPES = {"F32": "float32", "BF16": "bfloat16", "F16": "float16"}


def attach(view: View, journal: Journal, with_optimizer: bool) -> None:
    optimizers = view.optimizers if with_optimizer else None

    def record(step: int) -> None:
        # Asking a fresh optimizer for its state makes torch take a step, which would change the run.
        state = optimizers.state_dict() if optimizers is not None and step > 0 else {}
        moments = {name: value for name, value in state.items() if torch.is_tensor(value)}
        journal.write(State(step, _checksums(_weights(view)), _checksums(moments)))

    view.on_start(record)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = run(*args, **kwargs)
        record(view.step)
        return outcome


def _checksums(tensors: dict[str, torch.Tensor]) -> Checksums:
    found = {name: shards.shard_of(name, tensor) for name, tensor in tensors.items()}
    return {name: (shard.key, shard.checksum(shards.values(tensors[name]))) for name, shard in found.items()}


def keep_final_weights(view: View, journal: Journal) -> None:
    """Save the live weights past the trainer's checkpointer, as the truth that an export is held to."""

    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        tensors = {name: tensor.detach() for name, tensor in _weights(view).items()}
        dcp.save(tensors, checkpoint_id=journal.folder / "weights")
        return outcome


def describe_last_save(view: View, config: RunConfig, journal: Journal) -> None:
    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        folder, kind = Path(config.checkpoint_folder, f"step-{view.step}"), getattr(torch, config.export_type)
        rounded = {
            name: one.detach().to(kind) if one.is_floating_point() else one
            for name, one in _weights(view).items()
        }
        journal.write(
            Saved(dict(Counter(_matrix_types(folder))), _checksums(rounded) if config.exports else {})
        )
        return outcome


def _weights(view: View) -> dict[str, torch.Tensor]:
    return shards.parameters(view.model_parts) | shards.saved_buffers(view.model_parts)


def _matrix_types(folder: Path) -> Iterator[str]:
    """As the files' headers give them."""
    if (folder / ".metadata").is_file():
        for one in dcp.FileSystemReader(folder).read_metadata().state_dict_metadata.values():
            if len(getattr(one, "size", ())) > 1 and one.properties.dtype.is_floating_point:
                yield str(one.properties.dtype).removeprefix("torch.")
    for file in folder.glob("*.safetensors"):
        import safetensors

        # The export check reports a damaged file.
        with contextlib.suppress(safetensors.SafetensorError), safetensors.safe_open(file, "pt") as stored:
            slices = [stored.get_slice(name) for name in stored.keys()]  # noqa: SIM118 (it is no dict)
            yield from (
                _TYPES[one.get_dtype()]
                for one in slices
                if len(one.get_shape()) > 1 and one.get_dtype() in _TYPES
            )
