"""A trainer of torchtitan 0.4, which keeps its state in an engine, and its batches as one run of tokens."""

import dataclasses
from typing import Any

import torch
import torch_remat
from torchtitan.components.loss import IGNORE_INDEX
from torchtitan.models.deepseek_v3.mtp import get_mtp_token_counts

from ..view import Rows, View


class EngineView(View):
    data_axis = "dp"

    def __init__(self, trainer: Any) -> None:
        engine = trainer.engine
        self.trainer, self.engine = trainer, engine
        self.dims, self.optimizers = engine.parallelism_context, engine.optim.optimizers
        self.load = (engine, "load_checkpoint")
        self.batches = (trainer, "microbatch_generator")
        self.forward_backward = (engine, "forward_backward")
        self.clip = (engine.optim.gradient_clipper, "clip_grad_norm_")
        self._begun = 0

    def count_steps(self) -> None:
        """The engine counts a step only at its end. Call this last, so that every probe sees it begun."""
        run = self.trainer.train_step

        def begin(*args: Any, **kwargs: Any) -> Any:
            self._begun = self.engine.num_completed_steps + 1
            return run(*args, **kwargs)

        self.trainer.train_step = begin

    @property
    def step(self) -> int:
        return max(self._begun, int(self.engine.num_completed_steps))

    def loss(self, outcome: Any) -> torch.Tensor:
        return outcome.loss

    def is_replaying(self) -> bool:
        return bool(torch_remat.is_recomputing())

    def rows(self, batch: Any) -> Rows:
        inputs, tokens = batch.as_input_dict(), batch.labels.shape[0]
        inputs.pop("padding_mask", None)
        length = self.trainer.config.training.max_context_length
        if batch.labels.ndim == 1:
            shape = (-1, length if tokens % length == 0 else tokens)
            inputs = {
                name: value.view(shape) if getattr(value, "shape", None) == (tokens,) else value
                for name, value in inputs.items()
            }
        return inputs, inputs.pop("labels")

    def batch(self, like: Any, rows: Rows) -> Any:
        if rows[1].shape[1] != self.trainer.config.training.max_context_length:
            raise ValueError("parity needs a microbatch whose tokens are a multiple of max_context_length")
        flat = {name: value.flatten() for name, value in {**rows[0], "labels": rows[1]}.items()}
        padding = torch.zeros_like(like.padding_mask)
        loss, routing = get_mtp_token_counts(
            target_mask=flat["labels"] != IGNORE_INDEX,
            positions=flat["positions"],
            padding_mask=padding,
            num_mtp_layers=like.routing_token_counts.numel() - 1,
        )
        counts = {"loss_token_counts": loss.view_as(like.loss_token_counts), "routing_token_counts": routing}
        return dataclasses.replace(like, **flat, padding_mask=padding, **counts)
