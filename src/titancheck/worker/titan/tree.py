"""A config is a tree of dataclasses and lists."""

import dataclasses
from collections.abc import Iterator
from typing import Any


def is_section(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def children(section: Any) -> Iterator[tuple[str, Any]]:
    """Its fields by name. One that the trainer fills in later may have no value yet."""
    for field in dataclasses.fields(section):
        if hasattr(section, field.name):
            yield field.name, getattr(section, field.name)


def sections(node: Any) -> Iterator[Any]:
    """Every dataclass in the tree, parents first."""
    if is_section(node):
        yield node
        node = [value for _, value in children(node)]
    for item in node if isinstance(node, list | tuple) else ():
        yield from sections(item)


def plain(value: Any) -> Any:
    """Fit for JSON, and the same in every process: settings are part of a cache key."""
    if is_section(value):
        return {"class": type(value).__qualname__, **{name: plain(item) for name, item in children(value)}}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return getattr(value, "__qualname__", None) or str(value)
