"""Takes the chance out of two places where a trainer's result would depend on memory or on timing."""

import contextlib
import copy
import functools
import pickle
from typing import Any
from unittest.mock import patch

import torch
from torch.distributed.pipelining import schedules

from ..journal import Journal
from ..protocol import LoaderStateChanged
from ..titan.find import NotFound, optional, place
from . import shards
from .wrapping import around

_INFERENCE = ("PipelineScheduleSingle._initialize_stage", "PipelineScheduleMulti._initialize_stages")
uncounted = False  # a pipeline is learning its shapes, and will then put the model's buffers back


def settle_shape_inference(keep_buffers: bool) -> None:
    """A pipeline learns its shapes on uninitialised memory. Zeros make that pass the same every time.

    With `keep_buffers` it also leaves no count behind, which takes a known defect out.
    """
    empty = torch.empty_strided

    def infer(stock: Any, schedule: Any, *args: Any, **kwargs: Any) -> Any:
        global uncounted
        stages = getattr(schedule, "_stages", None) or [schedule._stage]
        kept = stages if keep_buffers else []
        buffers = [shards.local(one) for stage in kept for one in stage.submod.buffers()]
        before = [one.clone() for one in buffers]
        uncounted = keep_buffers or hasattr(stages[0], "_pre_metadata_inference_backup")
        with patch.object(torch, "empty_strided", lambda *size, **how: empty(*size, **how).zero_()):
            outcome = stock(schedule, *args, **kwargs)
        uncounted = False
        for buffer, value in zip(buffers, before, strict=True):
            if not torch.equal(buffer, value):
                buffer.copy_(value)
        return outcome

    for method in _INFERENCE:
        with contextlib.suppress(NotFound):
            owner, name = place("shape inference", method, on=schedules)
            setattr(owner, name, _as_method(functools.partial(infer, getattr(owner, name))))


def _as_method(function: Any) -> Any:
    return lambda self, *args, **kwargs: function(self, *args, **kwargs)


def settle_loader_state(journal: Journal) -> None:
    """A loader's worker sends its state while it reads on. Send a copy, and say if that mattered."""
    worker = optional("torchdata.stateful_dataloader.worker:")
    last: list[Any] = []
    if not hasattr(worker, "_make_state_dict"):
        return

    @around(worker, "_make_state_dict")
    def _state(make: Any, *args: Any, **kwargs: Any) -> Any:
        if last and pickle.dumps(last[0]) != last[1]:
            journal.write(LoaderStateChanged())
        state = make(*args, **kwargs)
        last[:] = state, pickle.dumps(state)
        return copy.deepcopy(state)
