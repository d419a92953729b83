"""Reports are rewritten after every case, so the work on each case is done only once."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from titancheck.report.model import CaseResult

T = TypeVar("T")


def once_per_case(function: Callable[..., T]) -> Callable[..., T]:
    """Remember the last `function(case, *args)` for as long as `case` lives.

    A case is frozen but holds dicts, so it has no hash and functools.cache cannot serve.
    """
    known: dict[int, tuple[Any, T]] = {}

    @functools.wraps(function)
    def remembered(case: CaseResult, *args: Hashable) -> T:
        key = id(case)
        if key not in known or known[key][0] != args:
            value = function(case, *args)
            if key not in known:
                weakref.finalize(case, known.pop, key, None)
            known[key] = (args, value)
        return known[key][1]

    return remembered
