"""Follows a few elements of each parameter through a step, and notes what the config asks of them."""

import functools
from collections import Counter
from typing import Any

import torch

from ..journal import Journal
from ..protocol import Declared, Moved, Numbers, RunConfig, Update
from ..titan import trainer
from ..titan.config.derived import adam_for
from ..titan.tree import sections
from . import chance, shards
from .wrapping import around

STEPS = 8  # of each run
_ELEMENTS = 16
Samples = dict[str, Numbers]


def attach(view: trainer.View, config: RunConfig, journal: Journal) -> None:
    clipping, optimizers = view.clip, view.optimizers
    gradients: Samples = {}
    clipped: Samples = {}
    squares: dict[str, float] = {}
    taken = 0
    _declare(view, config, journal)

    @around(*clipping)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        if taken <= STEPS:
            for name, gradient in _gradients(view).items():
                gradients[name] = _sample(gradient)
                squares[name] = float(torch.linalg.vector_norm(shards.local(gradient).float())) ** 2
        return clip(*args, **kwargs)

    @around(optimizers, "step")
    def _optimize(step: Any, *args: Any, **kwargs: Any) -> Any:
        if taken <= STEPS:
            clipped.update({name: _sample(one) for name, one in _gradients(view).items()})
        return step(*args, **kwargs)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal taken
        taken += 1
        if taken > STEPS:
            return run(*args, **kwargs)
        for kept in (gradients, clipped, squares):
            kept.clear()
        before, biases, forward = _weights(view), _biases(view), _Forward(view, config.compiled)
        try:
            outcome = run(*args, **kwargs)
        finally:
            forward.close()
        after, parameters = _weights(view), _parameters(view)
        moved = {
            name: Moved(
                _key(name, parameters[name]),
                before[name],
                after[name],
                gradients.get(name, ()),
                clipped.get(name, ()),
                squares.get(name, 0.0),
            )
            for name in before
        }
        balanced = {name: Moved("", biases[name], now) for name, now in _biases(view).items()}
        routed = {name: tuple(counts.tolist()) for name, counts in forward.routed.items()}
        journal.write(
            Update(
                view.step,
                moved,
                balanced,
                routed,
                max(forward.types, key=forward.types.__getitem__, default=""),
                forward.tokens,
            )
        )
        return outcome


class _Forward:
    """Hooks for one step. None goes inside a compiled block, whose graph it would break."""

    def __init__(self, view: trainer.View, compiled: bool) -> None:
        self.types: Counter[str] = Counter()
        self.routed: dict[str, torch.Tensor] = {}
        self.tokens = 0
        self._hooks = [part.register_forward_pre_hook(self._count_tokens) for part in view.model_parts]
        for name, module in shards.named_modules(view.model_parts).items():
            if compiled and "." in name:
                continue
            if trainer.is_router(module):
                self._hooks.append(module.register_forward_hook(functools.partial(self._count, name)))
            elif hasattr(module, "in_features") and ".router." not in name:
                self._hooks.append(module.register_forward_hook(self._note_type))

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _count_tokens(self, _module: Any, inputs: tuple[Any, ...]) -> None:
        if inputs and torch.is_tensor(inputs[0]) and not inputs[0].is_floating_point():
            self.tokens += shards.local(inputs[0]).numel()

    def _note_type(self, _module: Any, _inputs: Any, output: Any) -> None:
        if torch.is_tensor(output):
            self.types[_type_of(output)] += 1

    def _count(self, name: str, router: Any, _inputs: Any, output: Any) -> None:
        if trainer.is_replaying() or chance.uncounted or not isinstance(output, tuple):
            return
        for chosen in (one for one in output[1:2] if torch.is_tensor(one) and not one.is_floating_point()):
            # Selective checkpointing counts the operators that it sees, and must not see ours.
            with torch.utils._python_dispatch._disable_current_modes():
                counts = shards.local(chosen).cpu().flatten().bincount(minlength=router.gate.weight.shape[0])
                layer = name.rpartition(".")[0]
                self.routed[layer] = counts + self.routed.get(layer, 0)


def _declare(view: trainer.View, config: RunConfig, journal: Journal) -> None:
    """Weights that await loading have their sign flipped, to tell them from loaded ones of the same seed."""
    drawn: Samples = {}
    loaded: Samples = {}
    if config.loads_weights and hasattr(view.checkpointer, "load"):
        for name, parameter in _parameters(view).items():
            if any(_sample(parameter)):
                drawn[name] = _sample(shards.local(parameter).neg_())

        @around(view.checkpointer, "load")
        def _load(load: Any, *args: Any, **kwargs: Any) -> Any:
            outcome = load(*args, **kwargs)
            loaded.update(_weights(view))
            return outcome

    def start(_: int) -> None:
        parameters, now = _parameters(view), _weights(view)
        left = [name for name in drawn if now[name] == drawn[name]]
        for name in left:
            shards.local(parameters[name]).neg_()
        steps = (
            getattr(one, "load_balance_coeff", None)
            for one in sections(view.model_config)
            if not getattr(one, "freeze_expert_bias", False)
        )
        journal.write(
            Declared(
                {name: adam for name in parameters if (adam := adam_for(view.config, name))},
                next(filter(None, steps), None),
                {name: _type_of(one) for name, one in parameters.items()},
                tuple(name for name, one in parameters.items() if not one.requires_grad),
                _epsilons(view),
                tuple(left),
                tuple(name for name in loaded if loaded[name] != now[name]),
            )
        )

    view.on_start(start, first=True)


def _epsilons(view: trainer.View) -> dict[str, float]:
    """None is float32's, in which torch computes a norm."""
    return {
        name: torch.finfo(torch.float32).eps if one.eps is None else one.eps
        for name, one in shards.named_modules(view.model_parts).items()
        if isinstance(getattr(one, "eps", ""), float | None)
    }


def _parameters(view: trainer.View) -> dict[str, torch.Tensor]:
    """A tied one under its first name."""
    once = {id(one): (name, one) for name, one in reversed(shards.parameters(view.model_parts).items())}
    return {name: one for name, one in reversed(once.values()) if one.is_floating_point()}


def _weights(view: trainer.View) -> Samples:
    return {name: _sample(one) for name, one in _parameters(view).items()}


def _biases(view: trainer.View) -> Samples:
    return {
        name.rpartition(".")[0]: tuple(shards.local(one).tolist())
        for name, one in shards.saved_buffers(view.model_parts).items()
        if trainer.is_balancing_bias(name)
    }


def _gradients(view: trainer.View) -> dict[str, torch.Tensor]:
    """Each split as its parameter is. One that is not, such as a partial sum, gets a copy that is."""
    found = {}
    for name, parameter in _parameters(view).items():
        if (gradient := parameter.grad) is not None:
            if getattr(gradient, "placements", None) != getattr(parameter, "placements", None):
                gradient = gradient.redistribute(placements=parameter.placements)
            found[name] = gradient
    return found


def _key(name: str, parameter: torch.Tensor) -> str:
    return shards.shard_of(name, parameter).key


def _sample(tensor: torch.Tensor) -> Numbers:
    flat = shards.local(tensor).reshape(-1)
    return tuple(flat[:: len(flat) // _ELEMENTS | 1][:_ELEMENTS].tolist())


def _type_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")
