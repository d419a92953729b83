"""A trainer as the probes see it. This is its shape in torchtitan 0.2 and 0.3."""

from typing import Any

import torch
from torchtitan.distributed import utils as dist_utils

Rows = tuple[dict[str, Any], torch.Tensor]  # the inputs by name, and the labels; a sample a row


class View:
    data_axis = "batch"

    def __init__(self, trainer: Any) -> None:
        self.trainer, self.engine = trainer, trainer
        self.dims, self.optimizers = trainer.parallel_dims, trainer.optimizers
        # What the probes wrap, as an owner and a name. The others are the trainer's in every version.
        self.load = (trainer.checkpointer, "load")
        self.batches = (trainer, "batch_generator")
        self.forward_backward = (trainer, "forward_backward_step")
        self.clip = (dist_utils, "clip_grad_norm_")

    @property
    def step(self) -> int:
        """The step under way, else the last one."""
        return int(self.trainer.step)

    @property
    def model_parts(self) -> list[torch.nn.Module]:
        return list(self.engine.model_parts)

    @property
    def has_loss(self) -> bool:
        """Other pipeline stages than the last report a placeholder."""
        return not self.dims.pp_enabled or bool(self.engine.pp_has_last_stage)

    def data_rank(self) -> tuple[int, int]:
        """This rank's place among those that read different samples, and how many there are."""
        if not self.dims.dp_enabled:
            return 0, 1
        mesh = self.dims.get_mesh(self.data_axis)
        return mesh.get_local_rank(), mesh.size()

    def loss(self, outcome: Any) -> torch.Tensor:
        """From what `forward_backward` returned."""
        return outcome

    def rows(self, batch: Any) -> Rows:
        inputs, labels = batch
        return inputs, labels

    def batch(self, like: Any, rows: Rows) -> Any:
        """What the loader would yield in place of `like`, had it read these rows."""
        return rows

    def is_replaying(self) -> bool:
        """Whether a recomputation is under way in which outputs may be placeholders without data."""
        return False

    def is_router(self, module: torch.nn.Module) -> bool:
        return hasattr(module, "top_k") and hasattr(module, "gate")

    def is_balancing_bias(self, name: str) -> bool:
        return name.rpartition(".")[2].startswith("expert_bias")
