"""How a stage fails when one of its processes does."""

from pathlib import Path

from titancheck.sft.progress import last_line
from titancheck.triage.engine import diagnose_file


class StageFailed(Exception):
    def __init__(self, what: str, log: Path, quote: bool = True) -> None:
        """With `quote`, the message ends with the cause that the log gives."""
        diagnosis = diagnose_file(log) if quote else None
        self.log = log
        self.triage = diagnosis if diagnosis and diagnosis.kind not in ("none", "unknown") else None
        line = last_line(log) if quote and not self.triage else ""
        super().__init__(what + (f"\nits log ends: {line}" if line else ""))


def ending(code: int | None, timeout: float) -> str:
    if code is None:
        return f"did not finish in {timeout:g} s (--timeout)"
    return f"was killed by signal {code - 128}" if code > 128 else f"exited with code {code}"
