"""The least that ranks must hold, in words, and whether it fits."""

from collections.abc import Sequence

from titancheck.plan.target import Target
from titancheck.worker.protocol import Weight

GB = 10**9
LOWER_BOUND = "This is a lower bound: activations, gathered weights and buffers come on top."


def gigabytes(count: float) -> str:
    return f"{count / GB:,.1f} GB" if count >= GB else f"{count / GB:.3g} GB"


def describe(weight: Weight, by_the_host: bool) -> str:
    parts = (
        f"parameters {gigabytes(weight.parameters)}, gradients {gigabytes(weight.gradients)}, "
        f"optimizer state {gigabytes(weight.optimizer)}"
    )
    if weight.offloaded and not by_the_host:
        parts += f", less {gigabytes(weight.offloaded)} on the host"
    return f"at least {gigabytes(weight.held(by_the_host))} ({parts})"


def too_large(weight: Weight, room: int, target: Target) -> str:
    on_cpu = target.backend == "cpu"
    place = "its share of this host's memory is" if on_cpu else "its device has"
    return (
        f"a rank must hold {describe(weight, on_cpu)}, and {place} {gigabytes(room)}. "
        "To train a small twin of this config, run 'titancheck verify --shrink'."
    )


def smallest_device(target: Target, devices: Sequence[int] = ()) -> int | None:
    sizes = [
        whole for device, (_, whole) in target.device_memory.items() if device in (devices or target.devices)
    ]
    return min(sizes, default=None)
