"""The losses and labels that each validation round adds up, beside the number that it reports."""

import contextlib
import functools
from typing import Any
from unittest.mock import patch

import torch

from ..journal import Journal
from ..protocol import Validation
from ..titan.batches import IGNORED, knows_ignored_labels
from ..titan.find import find, optional, place
from ..titan.trainer import View
from . import shards
from .batches import digest
from .wrapping import around


def attach(view: View, journal: Journal) -> None:
    validator = find("its validator", "validator", on=view.trainer)
    place("its validation's loss", "loss_fn", on=validator)
    calls: list[tuple[float, torch.Tensor]] = []

    def watched(loss_of: Any, prediction: Any, labels: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = loss_of(prediction, labels, *args, **kwargs)
        if torch.is_tensor(labels):
            loss, labels = outcome[0] if isinstance(outcome, tuple) else outcome, shards.local(labels).cpu()
            # An early trainer's loss is a mean.
            calls.append(
                (float(shards.local(loss)) * (1 if knows_ignored_labels() else labels.numel()), labels)
            )
        return outcome

    @around(*place("its validation's metrics", "metrics_processor.log_validation", on=view.trainer))
    def _log(log: Any, loss: float, *args: Any, **kwargs: Any) -> Any:
        count = sum(int((labels != IGNORED).sum()) for _, labels in calls)
        total, seen = sum(one for one, _ in calls), digest(labels for _, labels in calls)
        journal.write(Validation(view.step, float(loss), total, count, seen))
        calls.clear()
        return log(loss, *args, **kwargs)

    @around(validator, "validate")
    def _validate(validate: Any, *args: Any, **kwargs: Any) -> Any:
        schedule = optional("pp_schedule", on=validator)
        owner, name = (schedule, "_loss_fn") if schedule else (validator, "loss_fn")
        with contextlib.ExitStack() as undo:
            if getattr(owner, name, None):
                undo.enter_context(
                    patch.object(owner, name, functools.partial(watched, getattr(owner, name)))
                )
            return validate(*args, **kwargs)
