"""Putting our code around a method of one object, or a function of one module."""

import functools
from collections.abc import Callable
from typing import Any


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Decorates `def wrapper(original, *args, **kwargs)`, which takes the place of `owner.name`."""

    def install(wrapper: Callable[..., Any]) -> None:
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))

    return install


def around_method(kind: type, name: str, wrapper: Callable[..., Any]) -> None:
    """For every instance of a class. The wrapper gets the bound method first."""
    stock = getattr(kind, name)
    setattr(
        kind, name, lambda self, *args, **kwargs: wrapper(functools.partial(stock, self), *args, **kwargs)
    )
