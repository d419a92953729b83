"""The probe that is always on: what was run, each step's numbers, and whether the weights moved."""

import math
import resource
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any

import torch

from .. import adapters
from ..adapters.view import View
from ..journal import Journal
from . import shards
from .wrapping import around

DEGREES = ("dp_replicate", "dp_shard", "cp", "tp", "pp", "ep", "etp")


def attach(view: View, spec: dict[str, Any], journal: Journal) -> None:
    journal.write("built", **_facts(view, spec["entry"]))
    now: dict[str, Any] = {}
    first_weights: dict[str, float] = {}

    @around(*view.load)
    def _load(load: Any, *args: Any, **kwargs: Any) -> Any:
        loaded = load(*args, **kwargs)
        first_weights.update(_fingerprints(view))
        blank = [name for name, value in first_weights.items() if math.isnan(value)]
        journal.write("start", step=view.step, loaded=bool(loaded), blank=blank)
        if blank:
            sys.exit(f"titancheck: {len(blank)} parameters hold no value, among them {blank[0]}")
        return loaded

    @around(*view.forward_backward)
    def _forward_backward(run: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = run(*args, **kwargs)
        now.setdefault("losses", []).append(shards.local(view.loss(outcome)))
        return outcome

    @around(*view.clip)
    def _clip(clip: Any, *args: Any, **kwargs: Any) -> Any:
        now["norm"] = clip(*args, **kwargs)
        return now["norm"]

    @around(view.trainer.metrics_processor, "log")
    def _log(
        log: Any, step: int, loss: float, max_loss: float, grad_norm: float, *args: Any, **kwargs: Any
    ) -> Any:
        now["reported"] = {"loss": float(loss) if view.has_loss else None, "grad_norm": float(grad_norm)}
        return log(step, loss, max_loss, grad_norm, *args, **kwargs)

    @around(view.trainer, "train_step")
    def _step(run: Any, *args: Any, **kwargs: Any) -> Any:
        now.clear()
        rates = [float(group["lr"]) for optimizer in view.optimizers for group in optimizer.param_groups]
        began = time.perf_counter()
        outcome = run(*args, **kwargs)
        numbers = {
            "local_loss": sum(float(loss) for loss in now["losses"]) if "losses" in now else None,
            "grad_norm": float(shards.local(now["norm"])) if "norm" in now else None,
            "loss": None,
            **now.get("reported", {}),
        }
        journal.write("step", step=view.step, lr=rates, seconds=time.perf_counter() - began, **numbers)
        return outcome

    @around(view.trainer, "should_continue_training")
    def _continue(ask: Any) -> bool:
        if view.step < spec.get("stop_after", sys.maxsize):
            return bool(ask())
        adapters.current().finish_saving(view.trainer)  # as the trainer does at its own last step
        return False

    @around(view.trainer, "train")
    def _train(train: Any, *args: Any, **kwargs: Any) -> Any:
        outcome = train(*args, **kwargs)
        last = _fingerprints(view)
        journal.write(
            "end",
            step=view.step,
            changed=sum(last[name] != before for name, before in first_weights.items()),
            not_finite=[name for name, value in last.items() if value - value != 0],
            peak_bytes=_peak_bytes(view.engine.device),
            own_modules=_own_modules() if spec.get("own", True) else [],  # a check's are never read
        )
        return outcome


def _facts(view: View, entry: str) -> dict[str, Any]:
    adapter = adapters.current()
    packages = {name: sys.modules.get(name) for name in (entry.split(".")[0], "torchtitan_npu", "torchtitan")}
    return {
        "config": adapter.settings(view.trainer),
        "layout": {name: getattr(view.dims, name, 1) for name in DEGREES},
        "accumulation": view.trainer.gradient_accumulation_steps,
        "data_rank": view.data_rank()[0],
        "sizes": {name: parameter.numel() for name, parameter in shards.parameters(view.model_parts).items()},
        "sources": [path for package in packages.values() for path in getattr(package, "__path__", ())],
        **adapter.model_facts(view.trainer),
    }


def _fingerprints(view: View) -> dict[str, float]:
    """One cheap number a parameter, taken twice a run and never inside a step."""
    return {
        name: float(shards.local(parameter).float().abs().sum())
        + float(shards.local(parameter).float().sum()) / 3
        for name, parameter in shards.parameters(view.model_parts).items()
    }


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return int(getattr(torch, device.type).max_memory_allocated())


def _own_modules() -> list[str]:
    """Imported files that no installed version accounts for; a cached result depends on them too."""
    paths = sysconfig.get_paths()
    installed = (*(paths[key] for key in ("stdlib", "purelib", "platlib")), str(Path(__file__).parent.parent))
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return sorted(
        {
            file
            for file in files
            if isinstance(file, str) and file.startswith("/") and not file.startswith(installed)
        }
    )
