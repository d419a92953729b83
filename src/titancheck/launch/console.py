"""How launches may use the terminal of the person who started them."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Console:
    terminal: str = ""  # the device on which a rank's debugger prompts
    post_mortem: bool = False  # a rank that raises stops there too
    echo: Callable[[bytes], None] | None = None  # gets the ranks' output as it comes
