"""Signatures: what a line of a log means. They are TOML data, matched all at once by RE2."""

import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, Self

import re2
from pydantic import BeforeValidator, Field, model_validator

from titancheck.plan.document import Document
from titancheck.strict import Name, Strict, format_up_to, one_of
from titancheck.triage.diagnosis import CLASSES

CATALOGUE = Path(__file__).with_name("catalogue")


class Role(StrEnum):
    """What a match says. Where several built-in signatures match a line, the earlier role wins."""

    NOISE = "noise"  # harmless, however it sounds
    CAUSE = "cause"
    SYMPTOM = "symptom"  # a failure at any log level, even in a run that completes
    CLUE = "clue"  # at any log level, explains a failure that something else proves
    KILL = "kill"  # a process died of a signal that no launcher sent
    ECHO = "echo"  # what a process says when another one has failed
    GENERIC = "generic"  # a true error, whose reason is usually on another line
    EXIT = "exit"  # the run failed; no more
    DETAIL = "detail"  # the line of a generic error's message that is worth showing
    FALLBACK = "fallback"  # classes an exception that nothing else knows
    EVIDENCE = "evidence"  # a sign of a class, weighed with the others where no signature knows an error
    RESTART = "restart"
    SUCCESS = "success"
    PROGRESS = "progress"
    LAUNCH = "launch"


_NEED_ADVICE = (Role.CAUSE, Role.SYMPTOM, Role.CLUE, Role.KILL, Role.ECHO, Role.GENERIC, Role.FALLBACK)
_ALARMING = {*_NEED_ADVICE, Role.EXIT, Role.RESTART, Role.SUCCESS} - {Role.FALLBACK}
_ANY_ERROR = (r"Traceback \(most", r"(?-i:Error|Exception)(:|\r?\n)", r"\b(?-i:ERROR|FATAL|CRITICAL)\b")
_ANCHOR = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|[$^]")


@dataclass(frozen=True)
class Signature:
    name: str
    pattern: str
    kind: str = "unknown"
    role: Role = Role.CAUSE
    advice: str = ""
    transient: bool = False
    weak: bool = False  # an echo or a cause that says less than other errors do
    upstream: bool = False  # a clue that explains a later generic error of any class
    weight: float = 1  # of evidence
    stack: str = ""  # must match some frame of the traceback, written "path:line in function"
    raised_in: str = ""  # must match the innermost frame

    def fits(self, frames: Sequence[str]) -> bool:
        if self.raised_in and not (frames and _compile(self.raised_in).search(frames[-1].encode())):
            return False
        return not self.stack or bool(_compile(self.stack).search("\n".join(frames).encode()))


class Signatures:
    """An ordered set of signatures: of those that match a line, the first counts."""

    def __init__(self, signatures: Iterable[Signature]) -> None:
        given = list(signatures)
        self.all = tuple(each for each in given if each.role is not Role.EVIDENCE)
        self._evidence = tuple(each for each in given if each.role is Role.EVIDENCE)
        self._lines = _pattern_set(signature.pattern for signature in self.all)

    def match(self, text: str, frames: Sequence[str] = ()) -> Signature | None:
        found = (self.all[index] for index in sorted(self._lines.Match(text.encode()) or ()))
        return next((signature for signature in found if signature.fits(frames)), None)

    def reports_exit(self, text: str) -> bool:
        return any(self.all[index].role is Role.EXIT for index in self._lines.Match(text.encode()) or ())

    def signs(self, text: str, frames: Sequence[str]) -> list[Signature]:
        """All the evidence that holds for an error."""
        found = (self._evidence[index] for index in sorted(self._signs.Match(text.encode()) or ()))
        return [signature for signature in found if signature.fits(frames)]

    @functools.cached_property
    def _signs(self) -> Any:
        return _pattern_set(signature.pattern for signature in self._evidence)

    def alarms(self, raw: bytes) -> list[int]:
        """A number for each kind of thing in these raw lines that may bear on a diagnosis."""
        return self._alarm.Match(raw) or []

    @functools.cached_property
    def _alarm(self) -> Any:
        # Raw lines still have their prefixes, so anchors would miss.
        patterns = [_ANCHOR.sub(r"\1", each.pattern) for each in self.all if each.role in _ALARMING]
        return _pattern_set([*_ANY_ERROR, *patterns])


def load_signatures(extra_paths: Iterable[Path] = ()) -> Signatures:
    """The built-in signatures, after a project's own. One of those replaces a built-in of the same name."""
    own = [signature for path in extra_paths for signature in _read(Path(path), check_patterns=True)]
    return _with_built_in(tuple(own))


@functools.lru_cache(maxsize=4)
def _with_built_in(own: tuple[Signature, ...]) -> Signatures:
    replaced = {signature.name for signature in own}
    built_in = [each for path in sorted(CATALOGUE.glob("*.toml")) for each in _read(path)]
    built_in.sort(key=lambda signature: list(Role).index(signature.role))
    return Signatures([*own, *(each for each in built_in if each.name not in replaced)])


def _options() -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # bytes as they are: a log need not be valid UTF-8
    options.case_sensitive = False
    options.log_errors = False
    options.max_mem = 32 << 20
    return options


@functools.cache
def _compile(pattern: str) -> Any:
    return re2.compile(pattern.encode(), _options())


def _pattern_set(patterns: Iterable[str]) -> Any:
    matcher = re2.Set.SearchSet(_options())
    for pattern in patterns:
        matcher.Add(pattern.encode())
    matcher.Compile()
    return matcher


class _Entry(Strict):
    name: Name
    pattern: Annotated[
        list[str], Field(min_length=1), BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ]
    kind: Annotated[str, one_of([name for name in CLASSES if name != "none"])] = Field(
        "unknown", alias="class"
    )
    role: Annotated[str, one_of(list(Role))] = "cause"
    advice: str = ""
    transient: bool = False
    weak: bool = False
    upstream: bool = False
    weight: Annotated[float, Field(gt=0, le=100)] = 1
    stack: str = ""
    raised_in: str = ""

    @model_validator(mode="after")
    def _is_sound(self) -> Self:
        if self.role in _NEED_ADVICE and not (self.advice and "kind" in self.model_fields_set):
            raise ValueError(f"'{'class' if self.advice else 'advice'}' is missing. Add it.")
        if self.role == Role.EVIDENCE and "kind" not in self.model_fields_set:
            raise ValueError("'class' is missing. Add it.")
        if self.transient and self.kind in ("numerics", "code"):
            raise ValueError(f"a retry would hide a failure of class {self.kind}. Remove 'transient'.")
        return self


class _File(Strict):
    format: Annotated[int, format_up_to(1)] = 1
    signature: list[_Entry]


def _read(path: Path, check_patterns: bool = False) -> list[Signature]:
    document, signatures = Document(path), []
    for index, entry in enumerate(document.read(_File).signature):
        pattern = "|".join(f"(?:{one})" for one in entry.pattern)
        given: dict[str, Any] = {**vars(entry), "pattern": pattern, "role": Role(entry.role)}
        signatures.append(Signature(**given))
        try:
            if check_patterns:
                _check_patterns(signatures[-1])
        except ValueError as problem:
            raise document.error(f"signature.{index}", f"signature {entry.name}: {problem}") from None
    return signatures


def _check_patterns(signature: Signature) -> None:
    try:
        for pattern in (signature.pattern, signature.stack, signature.raised_in):
            _compile(pattern)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"bad pattern: {reason}. Use RE2 syntax, which has no look-around.") from None
    if _compile(signature.pattern).search(b""):
        raise ValueError("the pattern matches an empty line. Make it more specific.")
