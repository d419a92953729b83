"""What a rank must hold for its parameters, known just before the trainer allocates them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..probes import shards
from ..protocol import Weight
from .config.derived import adam_for
from .config.intents import SWAPPING
from .find import optional
from .trainer import calling_trainer


def before_allocation(told: Callable[[Weight], None], settings: Callable[[], Mapping[str, Any]]) -> None:
    to_empty = torch.nn.Module.to_empty

    @functools.wraps(to_empty)
    def weigh_first(module: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        if (trainer := calling_trainer([])) is not None:
            parts = optional("model_parts", "engine.model_parts", on=trainer) or [module]
            told(_weight(parts, optional("job_config", "config", on=trainer), settings()))
        return to_empty(module, *args, **kwargs)

    torch.nn.Module.to_empty = weigh_first


def _weight(parts: list[torch.nn.Module], config: Any, settings: Mapping[str, Any]) -> Weight:
    parameters = gradients = state = 0
    for name, parameter in {id(one): (name, one) for name, one in shards.parameters(parts).items()}.values():
        local = shards.local(parameter)
        parameters += local.nbytes
        if parameter.requires_grad:
            gradients += local.nbytes
            adam = adam_for(config, name)  # any other optimizer is taken to keep one moment
            state += (2 if adam else 1) * (
                2 * local.numel() if adam and adam.narrow_moments else local.nbytes
            )
    if settings.get("optimizer.early_step_in_backward"):
        gradients = 0
    swapped = [key for key, value in settings.items() if value is True and SWAPPING.search(key)]
    on_the_host = state if swapped else 0
    if any(key.endswith("cpu_offload") for key in swapped):
        on_the_host += parameters + gradients
    return Weight(parameters, gradients, state, on_the_host)
