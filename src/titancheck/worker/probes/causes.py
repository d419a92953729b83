"""What a later crash or hang cannot say by itself: that data ran out, or what a checkpoint held."""

import re
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist
import torch.distributed.checkpoint as dcp

from ..journal import Journal
from ..protocol import DataEnded, Misfit
from ..titan.trainer import View
from .wrapping import around, around_method


def attach(view: View, journal: Journal) -> None:
    def counting(batches: Iterator[Any]) -> Iterator[Any]:
        count = 0
        for batch in batches:
            count += 1
            yield batch
        journal.write(DataEnded(view.step, count, validating=not view.training))

    loader = type(getattr(view.trainer, "dataloader", None))
    if hasattr(loader, "__iter__"):  # on the class, which validation's loader shares
        around_method(loader, "__iter__", lambda start: counting(start()))

    @around(dcp, "load")
    def _load(load: Any, state: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return load(state, *args, **kwargs)
        except BaseException:  # torch's CheckpointException is no Exception
            if misfit := _misfit(state, kwargs.get("checkpoint_id"), view):
                journal.write(misfit)
            raise


def compare_collectives() -> None:
    """Turns on torch's own check, which raises where the ranks differ. Call before any group is made."""
    dist.set_debug_level(dist.DebugLevel.DETAIL)

    @around(dist.distributed_c10d, "_create_process_group_wrapper")
    def _wrap(wrap: Any, wrapped_pg: Any, **options: Any) -> Any:
        # torchtitan gives a dimension of size 1 a fake group, which the check refuses.
        return wrapped_pg if "Fake" in type(wrapped_pg).__name__ else wrap(wrapped_pg, **options)


def _misfit(wanted: dict[str, Any], folder: Any, view: View) -> Misfit | None:
    try:
        metadata = dcp.FileSystemReader(folder).read_metadata()
    except Exception:
        return None  # a damaged checkpoint, which the error itself shows
    saved = metadata.state_dict_metadata
    files = {one.relative_path for one in metadata.storage_data.values()}
    shapes = {name: tuple(one.size) for name, one in saved.items() if hasattr(one, "size")}
    tensors = {name: tuple(one.shape) for name, one in wanted.items() if hasattr(one, "shape")}
    sections = {name.partition(".")[0] for name in saved}
    return Misfit(
        str(folder),
        ranks=(len({name.rpartition("_")[0] for name in files}), dist.get_world_size()),
        loaders=(
            sum(bool(re.fullmatch(r"dataloader\.dp_rank_\d+", name)) for name in saved),
            view.data_rank()[1],
        ),
        lacks_states=tuple(name for name in wanted if name not in tensors and name not in sections),
        lacks_tensors=tuple(name for name in tensors if name not in saved),
        reshaped=tuple(
            f"{name} is {list(shapes[name])} there and {list(shape)} here"
            for name, shape in tensors.items()
            if shapes.get(name, shape) != shape
        ),
    )
