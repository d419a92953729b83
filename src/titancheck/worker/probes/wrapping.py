"""Putting our code around a method of one object, or a function of one module."""

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates `def wrapper(original, *args, **kwargs)`, which takes the place of `owner.name`."""

    def install(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))

    return install
