"""The size of a batch, for a trainer that counts it in tokens."""

import functools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from .slots import Slot

LOCAL, GLOBAL = "training.local_batch_size", "training.global_batch_size"
MICRO = "parallelism.pipeline_parallel_microbatch_size"
_TOKENS, _STEP = "training.num_tokens_per_microbatch_per_dp_rank", "training.num_tokens_per_train_step"
_COUNT = "parallelism.num_pp_microbatches"
KEYS = (LOCAL, GLOBAL, MICRO, _TOKENS, _COUNT, _STEP)  # in the order in which they are to be written


def counts_tokens(config: Any) -> bool:
    return hasattr(config.training, _TOKENS.partition(".")[2])


class Batch:
    """Held in samples of the context length, so that it outlasts a change of that length or of the layout."""

    def __init__(self, config: Any) -> None:
        training = config.training
        micro = Fraction(training.num_tokens_per_microbatch_per_dp_rank, training.max_context_length)
        self.local = micro * config.parallelism.num_pp_microbatches if _pipelined(config) else micro
        self.micro = micro if _pipelined(config) else Fraction(1)  # counts only in a pipeline
        self.whole = _samples(training.num_tokens_per_train_step, training.max_context_length)

    def slots(self, config: Any) -> Iterator[tuple[str, Slot]]:
        for key in KEYS:
            read, write = (functools.partial(use, config, key) for use in (self._read, self._write))
            yield key, Slot(read, write, lambda: ["int"])

    def impose(self, config: Any) -> None:
        if self.local % self.micro and _pipelined(config):
            raise ValueError(f"{LOCAL} {self.local} is no multiple of {MICRO} {self.micro}")
        for key in (_TOKENS, _COUNT, _STEP):
            section, name = key.split(".")
            setattr(getattr(config, section), name, self._read(config, key))

    def _read(self, config: Any, key: str) -> float:
        length, pipelined = config.training.max_context_length, _pipelined(config)
        size = {
            LOCAL: self.local,
            MICRO: self.micro,
            GLOBAL: self.whole or -1,
            _TOKENS: int((self.micro if pipelined else self.local) * length),
            _COUNT: self.local / self.micro if pipelined else config.parallelism.num_pp_microbatches,
            _STEP: int(self.whole * length) if self.whole else -1,
        }[key]
        return int(size) if size.denominator == 1 else float(size)

    def _write(self, config: Any, key: str, value: int) -> None:
        length, count = config.training.max_context_length, self.local / self.micro
        if key == LOCAL:
            # A smaller batch keeps enough microbatches to fill the pipeline.
            self.local, self.micro = Fraction(value), min(self.micro, Fraction(max(1, value // count)))
        elif key == MICRO:
            self.micro = Fraction(value)
        elif key in (GLOBAL, _STEP):
            self.whole = _samples(value, length if key == _STEP else 1)
        elif not _pipelined(config):
            self.local = Fraction(value, length) if key == _TOKENS else self.local
        else:
            self.micro = Fraction(value, length) if key == _TOKENS else self.micro
            self.local = self.micro * (value if key == _COUNT else count)


def _samples(size: int, length: int) -> Fraction | None:
    return Fraction(size, length) if size > 0 else None


def _pipelined(config: Any) -> bool:
    return bool(config.parallelism.pipeline_parallel_degree > 1)
