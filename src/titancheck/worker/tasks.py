"""Reads a spec file and does what it asks."""

import contextlib
import importlib
import json
from pathlib import Path
from typing import Any

from .prepare import prepare


def load_stack(spec: dict[str, Any]) -> Any:
    """Import the stack with all its models, and return its adapter."""
    prepare(spec["backend"], spec["uses_npu"])
    from . import adapters

    adapter = adapters.current()
    for model in adapter.TINY_MODELS:
        # A model that cannot be imported must fail only the runs that use it, which import it again.
        with contextlib.suppress(Exception):
            adapter.register_tiny(model)
    return adapter


def main(spec_path: Path, trainer_argv: list[str] | None = None) -> int:
    spec = json.loads(spec_path.read_text("utf-8"))
    if spec["task"] == "train":
        from . import rank

        return rank.train({**spec, "argv": trainer_argv} if trainer_argv else spec)
    if spec["task"] == "forkserver":
        from . import forkserver

        return forkserver.serve(spec)
    load_stack(spec)
    answer = importlib.import_module(f".{spec['task']}", __package__).answer(spec["payload"])
    Path(spec["answer"]).write_text(json.dumps(answer), "utf-8")
    return 0
