"""A loader's dataset by name and path, as torchtitan 0.2 gave it. In 0.4 it is a tree of configs."""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

from torchtitan.components.data import ConcatThenSplitPackingConfig
from torchtitan.components.data.text_datasets import DATASETS


def named(name: str) -> Any:
    return ConcatThenSplitPackingConfig(dataset=copy.deepcopy(DATASETS[name.lower()]))


def read(loader: Any) -> tuple[str, str | None]:
    """The name of a stock dataset and no path, else "custom" and where it is read from."""
    sources = list(_sources(getattr(loader, "dataset", None)))
    for name, dataset in DATASETS.items():
        if sources == [dataset.source]:
            return name, None
    return "custom", next((getattr(source, "path", None) for source in sources), None)


def moved(dataset: Any, path: str) -> Any:
    """The same packing and processing, over the dataset at `path`."""
    dataset = copy.deepcopy(dataset)
    for source in _sources(dataset):
        if not hasattr(source, "path"):
            raise ValueError(f"dataset_path cannot move a {type(source).__qualname__}. Edit the recipe.")
        if source.load_dataset_kwargs.get("data_files"):
            source.load_dataset_kwargs = {}
        source.path = path
    return dataset


def default_path(name: str) -> str:
    source = DATASETS[name].source
    return str(source.load_dataset_kwargs.get("data_files", source.path))


def _sources(node: Any) -> Iterator[Any]:
    if hasattr(node, "source"):
        yield node.source
    elif dataclasses.is_dataclass(node):
        for field in dataclasses.fields(node):
            yield from _sources(getattr(node, field.name))
    elif isinstance(node, list | tuple):
        for item in node:
            yield from _sources(item)
