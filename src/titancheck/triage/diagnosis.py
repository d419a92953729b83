"""What triage says."""

from dataclasses import dataclass
from typing import Any, ClassVar

CLASSES = (
    "environment",
    "dependency",
    "config",
    "out_of_memory",
    "communication",
    "rendezvous",
    "data",
    "checkpoint",
    "numerics",
    "device",
    "compile",
    "code",
    "none",
    "unknown",
)


@dataclass(frozen=True)
class Diagnosis:
    __pydantic_config__: ClassVar = {
        "alias_generator": lambda name: "class" if name == "kind" else name,
        "validate_by_name": True,
    }
    kind: str  # "class" in JSON
    cause: str  # the log's own line
    advice: str
    rank: int | None = None
    line: int | None = None
    transient: bool = False
    chain: tuple[str, ...] = ()  # the calls through the user's code, outermost first
    signature: str = ""  # the name of the signature that matched

    @property
    def failed(self) -> bool:
        return self.kind != "none"

    def to_json(self) -> dict[str, Any]:
        return {
            "class": self.kind,
            "cause": self.cause,
            "rank": self.rank,
            "line": self.line,
            "advice": self.advice,
            "transient": self.transient,
            "chain": list(self.chain),
            "signature": self.signature,
        }
