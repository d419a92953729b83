"""A trainer's parts, under whatever names they have."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch

from ..probes.wrapping import around
from ..protocol import DEGREES
from .find import find, optional, place

Place = tuple[Any, str]


def on_trainer(building: Callable[[], None], training: Callable[["View"], None]) -> None:
    """Every trainer, whatever its class or entry module, allocates a model or makes an optimizer."""
    seen: list[Any] = []
    counts: list[int] = []

    def look(original: Any) -> Any:
        @functools.wraps(original)
        def look_and_call(*args: Any, **kwargs: Any) -> Any:
            if not seen and (trainer := calling_trainer(counts)) is not None:
                seen.append(trainer)
                trainer.train = functools.partial(begin, trainer, trainer.train)
                building()
            return original(*args, **kwargs)

        return look_and_call

    def begin(trainer: Any, train: Any, *args: Any, **kwargs: Any) -> Any:
        trainer.train = train
        view = View(
            trainer, optional("engine.model_param_count", on=trainer, default=next(iter(counts), None))
        )
        training(view)
        view.follow_steps()
        return trainer.train(*args, **kwargs)

    torch.nn.Module.to_empty = look(torch.nn.Module.to_empty)
    torch.optim.Optimizer.__init__ = look(torch.optim.Optimizer.__init__)


def calling_trainer(counts: list[int]) -> Any:
    """The outermost caller that has a `train` and a `train_step`. Its count of parameters joins `counts`."""
    frame, found = sys._getframe().f_back, None
    while frame:
        caller = frame.f_locals.get("self") if "self" in frame.f_code.co_varnames else None
        if hasattr(type(caller), "train") and hasattr(type(caller), "train_step"):
            found = caller
            counts += filter(None, [frame.f_locals.get("model_param_count")])
        frame = frame.f_back
    return found


class View:
    """A built trainer as the probes see it. A part that cannot be found raises NotFound when asked for."""

    def __init__(self, trainer: Any, claimed_parameters: int | None = None) -> None:
        self.trainer, self.claimed_parameters = trainer, claimed_parameters
        self.dims = self._find("its parallel dimensions", "parallel_dims", "engine.parallelism_context")
        self.model_parts = list(self._find("its model", "model_parts", "engine.model_parts"))
        self.training = False  # inside a step, and not validating
        self._begun: int | None = None
        self._starters: list[Callable[[int], None]] = []

    def on_start(self, callback: Callable[[int], None], first: bool = False) -> None:
        """Called once, after any checkpoint is loaded, with the number of steps that are already done."""
        self._starters.insert(0 if first else len(self._starters), callback)

    def follow_steps(self) -> None:
        """Call this last, so that every probe sees a step as begun."""

        def start(done: int) -> None:
            while self._starters:
                self._starters.pop(0)(done)

        @around(self.trainer, "train_step")
        def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
            self._begun = self._counted + (
                0 if hasattr(self.trainer, "step") else 1
            )  # an engine counts at the end
            start(self._begun - 1)
            self.training = True
            outcome = run(*args, **kwargs)
            self.training = False
            return outcome

        if hasattr(self.trainer, "should_continue_training"):

            @around(self.trainer, "should_continue_training")
            def _continue(ask: Any) -> Any:
                start(self._counted)
                return ask()

    @property
    def step(self) -> int:
        """The step under way, else the last one."""
        return max(self._begun or 0, self._counted)

    @property
    def _counted(self) -> int:
        return int(self._find("its step", "step", "engine.num_completed_steps"))

    @property
    def config(self) -> Any:
        return self._find("its config", "job_config", "config")

    @property
    def model_config(self) -> Any:
        return optional("model_args", "model_config", "config.model", on=self.trainer)

    @property
    def device(self) -> torch.device:
        return self._find("its device", "device", "engine.device")

    @property
    def optimizers(self) -> Any:
        return self._find("its optimizers", "optimizers", "engine.optim.optimizers")

    @property
    def batches(self) -> Place:
        return place("its batches", "batch_generator", "microbatch_generator", on=self.trainer)

    @property
    def forward_backward(self) -> Place:
        return place(
            "its forward and backward pass",
            "forward_backward_step",
            "engine.forward_backward",
            on=self.trainer,
        )

    @property
    def clip(self) -> Place:
        places = (
            "engine.optim.gradient_clipper.clip_grad_norm_",
            "torchtitan.distributed.utils:clip_grad_norm_",
        )
        return place("its clipping", *places, on=self.trainer)

    @property
    def log(self) -> Place:
        return place("its metrics", "metrics_processor.log", on=self.trainer)

    @property
    def should_continue(self) -> Place:
        return place("the end of its loop", "should_continue_training", on=self.trainer)

    @property
    def layout(self) -> dict[str, int]:
        return {name: getattr(self.dims, name, 1) for name in DEGREES}

    @property
    def has_loss(self) -> bool:
        """Other pipeline stages than the last report a placeholder."""
        return not self.dims.pp_enabled or self._find(
            "its last stage", "pp_has_last_stage", "engine.pp_has_last_stage"
        )

    def data_rank(self) -> tuple[int, int]:
        """This rank's place among those that read different samples, and how many there are."""
        if not self.dims.dp_enabled:
            return 0, 1
        try:
            mesh = self.dims.get_mesh("batch")
        except ValueError:
            mesh = self.dims.get_mesh("dp")
        return mesh.get_local_rank(), mesh.size()

    def rank_along(self, dimension: str) -> int:
        return int(self.dims.get_mesh(dimension).get_local_rank()) if self.layout[dimension] > 1 else 0

    @property
    def checkpointer(self) -> Any:
        return optional("checkpointer", "engine.checkpointer", on=self.trainer)

    def finish_saving(self) -> None:
        """As the trainer does at its own last step."""
        checkpointer = self.checkpointer
        if getattr(checkpointer, "enable", checkpointer is not None):
            find("its wait for a checkpoint", "maybe_wait_for_saving", "_async_wait", on=checkpointer)()

    def _find(self, what: str, *candidates: str) -> Any:
        return find(what, *candidates, on=self.trainer)


def is_replaying() -> bool:
    """Whether a recomputation is under way in which outputs may be placeholders without data."""
    remat = sys.modules.get("torch_remat")
    return bool(remat and remat.is_recomputing())


def is_router(module: torch.nn.Module) -> bool:
    return hasattr(module, "top_k") and hasattr(module, "gate")


def is_balancing_bias(name: str) -> bool:
    return name.rpartition(".")[2].startswith("expert_bias")
