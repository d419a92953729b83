"""Exit codes, and the error that stands for a user's mistake."""

import difflib
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    """The same numbers as pytest's."""

    PASSED = 0
    FAILED = 1
    INTERRUPTED = 2
    INTERNAL_ERROR = 3
    USAGE_ERROR = 4
    NOTHING_SELECTED = 5


class UsageError(Exception):
    """Bad usage, config or environment. The message names the cause and the fix; fronts print only that."""


def near_miss(name: str, valid: Iterable[str]) -> str | None:
    """For a name that may be someone else's: the valid one that it is too like to be meant."""
    folded = {known.casefold(): known for known in valid}
    return next(map(folded.get, difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.9)), None)


def describe_error(error: UsageError | OSError) -> str:
    return describe_os_error(error) if isinstance(error, OSError) else str(error)


def describe_os_error(error: OSError) -> str:
    place = f" {error.filename}" if error.filename else " a file"
    return f"cannot use{place}: {error.strerror or error}. Choose places that are writable and have room."


def did_you_mean(name: str, valid: Iterable[str]) -> str:
    """A sentence to append to an error: the nearest valid name, else the first few."""
    names = sorted(valid)
    folded = {known.casefold(): known for known in names}
    if nearest := difflib.get_close_matches(name.casefold(), folded, n=1):
        return f"Did you mean '{folded[nearest[0]]}'?"
    return f"Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}."
