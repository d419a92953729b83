"""One thing that is wrong before anything has started."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from titancheck.errors import UsageError
from titancheck.worker.redact import redact

MOST_SHOWN = 40


@dataclass(frozen=True)
class Problem:
    kind: Literal["key", "type", "name", "rule", "asset", "environment", "scenario", "warning"]
    where: str  # "base.toml:14", "case 'fsdp'", or empty
    message: str  # the cause, then the fix

    def __str__(self) -> str:
        line = f"{self.where}: {self.message}" if self.where else self.message
        return line.replace("\n", "\\n")


def refuse(problems: Iterable[Problem]) -> None:
    """Raise them all at once, if there are any."""
    if lines := list(dict.fromkeys(map(str, problems))):
        more = [f"and {len(lines) - MOST_SHOWN} more"] if len(lines) > MOST_SHOWN else []
        raise UsageError(redact("\nerror: ".join(lines[:MOST_SHOWN] + more)))
