"""A reply as it is generated, and stop strings."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Piece:
    """What one token added to the reply: maybe nothing yet, while a character is incomplete."""

    text: str
    finish: str | None = None  # "stop" or "length", on the last one


def until_stop(pieces: Iterator[Piece], stops: list[str]) -> Iterator[Piece]:
    """Ends before the first stop string, and holds back text that may turn out to begin one."""
    held = ""
    for piece in pieces:
        held += piece.text
        if found := [held.index(stop) for stop in stops if stop in held]:
            yield Piece(held[: min(found)], "stop")
            return
        open_ends = (at for at in range(len(held)) if any(stop.startswith(held[at:]) for stop in stops))
        safe = len(held) if piece.finish else next(open_ends, len(held))
        yield Piece(held[:safe], piece.finish)
        held = held[safe:]
