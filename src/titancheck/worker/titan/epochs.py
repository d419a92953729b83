"""Cuts a data set short, so that an epoch ends within a few steps."""

import itertools
import sys
from typing import Any

from .find import optional


def cut(rows: int) -> None:
    """For every data set that the stack loads through `datasets`. A stream stays a stream."""
    if not (datasets := optional("datasets:")):
        return
    load = datasets.load_dataset

    def load_some(*args: Any, **kwargs: Any) -> Any:
        whole = load(*args, **kwargs)
        if isinstance(whole, datasets.Dataset):
            return whole.select(range(min(rows, len(whole))), keep_in_memory=True)
        if isinstance(whole, datasets.IterableDataset):
            return datasets.Dataset.from_list(list(itertools.islice(whole, rows))).to_iterable_dataset()
        return whole

    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("load_dataset") is load:
            vars(module)["load_dataset"] = load_some
