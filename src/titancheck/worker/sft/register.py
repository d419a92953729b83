"""Imported through --experimental.custom_import: gives the stack's own model a flavour and a chat loader."""

import dataclasses
import importlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.protocols.train_spec import get_train_spec, register_train_spec

from .architecture import FLAVOUR, IMPORT_VARIABLE, MODEL_VARIABLE, model_arguments
from .samples import SampleStream


class ChatLoader(BaseDataLoader):
    def __init__(self, dp_world_size: int, dp_rank: int, tokenizer: Any, job_config: Any) -> None:
        training = job_config.training
        self._stream = SampleStream(Path(training.dataset_path), training.seq_len, job_config.debug.seed or 0)
        self._rows = range(dp_rank * training.local_batch_size, (dp_rank + 1) * training.local_batch_size)
        self._stride = dp_world_size * training.local_batch_size
        self._position = 0

    def __iter__(self) -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
        while True:
            rows = [self._stream.at(self._position + row) for row in self._rows]
            self._position += self._stride
            inputs, labels = (
                torch.stack(list(map(torch.from_numpy, part))) for part in zip(*rows, strict=True)
            )
            yield {"input": inputs}, labels

    def state_dict(self) -> dict[str, Any]:
        return {"position": self._position}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._position = state_dict["position"]


def register(folder: Path) -> None:
    name, arguments = model_arguments(json.loads((folder / "config.json").read_text(encoding="utf-8")))
    stock = get_train_spec(name)
    defaults = type(stock.model_args["debugmodel"])()
    if "rope_scaling_args" in arguments:
        scaling = dataclasses.replace(defaults.rope_scaling_args, **arguments["rope_scaling_args"])
        arguments["rope_scaling_args"] = scaling
    flavours = {**stock.model_args, FLAVOUR: dataclasses.replace(defaults, **arguments)}
    # Under its own name, because torchtitan-npu chooses patches and converters by it.
    register_train_spec(name, dataclasses.replace(stock, model_args=flavours, build_dataloader_fn=ChatLoader))


if os.environ.get(IMPORT_VARIABLE):
    importlib.import_module(os.environ[IMPORT_VARIABLE])
register(Path(os.environ[MODEL_VARIABLE]))
