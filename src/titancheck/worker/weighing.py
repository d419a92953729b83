"""Builds the trainer at its full size, up to where it would allocate, as one rank of a made-up world."""

import functools
import os
import runpy
import sys
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

from .forking import each_in_a_fork
from .protocol import Subject, Weigh, Weight, Weights
from .redact import redact
from .titan import weight
from .titan.config import resolving


class _Weighed(BaseException):
    """No handler of the trainer's catches it."""


def answer(subject: Subject, question: Weigh) -> Weights:
    return Weights(each_in_a_fork(question.of_ranks, functools.partial(_weigh, subject, question), Weight))


def _weigh(subject: Subject, question: Weigh, rank: int, folder: Path) -> Weight:
    _make_up_the_world(rank, question.ranks)
    (base := folder / "config.toml").write_text(question.draft.base, "utf-8")
    argv = ("--job.config_file", str(base), *question.draft.source.argv, "--job.dump_folder", str(folder))
    sys.argv = [subject.entry, *argv]
    resolutions: list[resolving.Resolution] = []
    resolving.on_parse(replace(question.draft.source, argv=argv), subject.entry, resolutions.append)

    def stop(found: Weight) -> None:
        raise _Weighed(found)

    weight.before_allocation(stop, lambda: resolutions[-1].settings.everything())
    try:
        runpy.run_module(subject.entry, run_name="__main__")
    except _Weighed as weighed:
        return Weight(**vars(weighed.args[0]))
    except (Exception, SystemExit) as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"
        return Weight(refusal=redact(f"{text} (at {place.filename}:{place.lineno})"))
    return Weight(refusal="the trainer ended, and never allocated a model with to_empty")


def _make_up_the_world(rank: int, ranks: int) -> None:
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    os.environ.update(RANK=str(rank), LOCAL_RANK="0", WORLD_SIZE=str(ranks), NGPU=str(ranks))
    start = dist.init_process_group

    def fake(*_: Any, **__: Any) -> None:
        start("fake", rank=rank, world_size=ranks, store=FakeStore())

    dist.init_process_group = fake
