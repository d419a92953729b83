"""The size of a batch. torchtitan 0.2 counts samples, and 0.4 tokens."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

LOCAL, GLOBAL = "training.local_batch_size", "training.global_batch_size"
MICRO = "parallelism.pipeline_parallel_microbatch_size"
_TOKENS, _STEP = "training.num_tokens_per_microbatch_per_dp_rank", "training.num_tokens_per_train_step"
_COUNT = "parallelism.num_pp_microbatches"
KEYS = (LOCAL, GLOBAL, MICRO, _TOKENS, _COUNT, _STEP)  # in the order in which they are to be written


@dataclass
class Batch:
    """In samples of the context length, so that it outlasts a change of that length or of the layout."""

    local: Fraction
    micro: Fraction  # counts only in a pipeline
    whole: Fraction | None  # None is one local batch on each rank

    @classmethod
    def of(cls, config: Any) -> "Batch":
        training = config.training
        micro = Fraction(training.num_tokens_per_microbatch_per_dp_rank, training.max_context_length)
        whole = _samples(training.num_tokens_per_train_step, training.max_context_length)
        if _pipelined(config):
            return cls(micro * config.parallelism.num_pp_microbatches, micro, whole)
        return cls(micro, Fraction(1), whole)

    def read(self) -> dict[str, Any]:
        sizes = {LOCAL: self.local, MICRO: self.micro, GLOBAL: self.whole or Fraction(-1)}
        return {key: int(size) if size.denominator == 1 else float(size) for key, size in sizes.items()}

    def write(self, config: Any, key: str, value: int) -> None:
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

    def impose(self, config: Any) -> None:
        training, length = config.training, config.training.max_context_length
        micro = self.micro if _pipelined(config) else self.local
        if self.local % micro:
            raise ValueError(f"{LOCAL} {self.local} is no multiple of {MICRO} {micro}")
        if _pipelined(config):
            config.parallelism.num_pp_microbatches = int(self.local / micro)
        training.num_tokens_per_microbatch_per_dp_rank = int(micro * length)
        training.num_tokens_per_train_step = int(self.whole * length) if self.whole else -1


def _samples(size: int, length: int) -> Fraction | None:
    return Fraction(size, length) if size > 0 else None


def _pipelined(config: Any) -> bool:
    return bool(config.parallelism.pipeline_parallel_degree > 1)
