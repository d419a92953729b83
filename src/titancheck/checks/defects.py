"""Known defects of the stacks: which apply to a run, and what they look like."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, BeforeValidator, ConfigDict, model_validator, with_config
from typing_extensions import TypedDict

from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError, did_you_mean, near_miss
from titancheck.plan import expression
from titancheck.plan.code import Code, Pattern, is_in_source
from titancheck.plan.document import Document
from titancheck.plan.rules import Condition, Versions
from titancheck.strict import Name, Strict, format_up_to, one_of
from titancheck.worker.protocol import DEGREES

SHIPPED = Path(__file__).parent.parent / "data" / "known_defects.toml"
_FACTS = (*DEGREES, "backend", "uses_npu", "ranks", "torch", "module", "config")  # and the config's keys
_AS_TEXT = "text."  # before a fact's name: its value, or each of its values, as lower-case text


def _factor(factor: str | float) -> str:
    for part in str(factor).split("/", 1):
        if part not in (*DEGREES, "tokens", "accumulation") and not re.fullmatch(
            r"\d*\.?\d*[1-9][\d.]*", part
        ):
            raise ValueError("Write a degree, tokens, accumulation or a number, or a quotient of two.")
    return str(factor)


@with_config(ConfigDict(strict=True, extra="forbid"))
class Signature(TypedDict, total=False):
    gradient_factor: Annotated[str, BeforeValidator(_factor)]
    wrong_gradients: Pattern
    wrong_backward: Pattern
    wrong_forward: Pattern
    avoided_with: dict[str, bool | int | float | str]
    wrong_bias_update_at_step: int
    finding: Pattern
    spreads_from: Pattern
    error: Pattern
    loader_state_changes: Literal[True]
    stream_forgets_its_epoch: Literal[True]
    # For plain tests to assert.
    equals: str
    factor: float
    wrong: str


def _from_format_1(when: object) -> object:
    """There, `when` was a table of values, with `,` for and, `|` for or, and `!` for not."""

    def term(key: str, wanted: str) -> str:
        for sign, word in ((",", " and "), ("|", " or ")):
            if sign in wanted:
                return f"({word.join(term(key, part.strip()) for part in wanted.split(sign))})"
        if wanted.startswith("!"):
            return f"not {term(key, wanted[1:])}"
        if wanted.startswith(("<", ">")):
            return f"({term(key, '!none')} and {key} {wanted})"
        return f"{wanted.lower()!r} in {_AS_TEXT}{key}"

    return " and ".join(term(key, str(one)) for key, one in when.items()) if isinstance(when, dict) else when


def _reads_facts(when: str) -> str:
    for name in (name.removeprefix(_AS_TEXT) for name in expression.names_in(when or "true")):
        if "." not in name and name not in _FACTS:
            raise ValueError(f"'{name}' is neither a fact nor a dotted key. {did_you_mean(name, _FACTS)}")
    return when


class Defect(Strict):
    id: Name
    fixed: bool = False
    summary: str = ""
    package: Annotated[str, one_of(("torch", "torchtitan", "torchtitan-npu", "torchtitan_npu"))] = ""
    signature: Signature = {}  # noqa: RUF012 (pydantic copies it)
    # Empty: no case matches, and a plain test names it.
    when: Annotated[Condition, BeforeValidator(_from_format_1), AfterValidator(_reads_facts)] = ""
    source: str = ""
    minor: bool = False  # every gradient and update is right in spite of it
    versions: Versions = ""
    code: list[Code] = []  # noqa: RUF012

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if not (
            self.fixed or (self.summary and self.package and self.signature and (self.versions or self.code))
        ):
            raise ValueError(
                "a [[defect]] is malformed. It needs summary, package, signature, and versions or code."
            )
        return self

    def is_in(self, version: str, sources: Sequence[Path], model: str = "*") -> bool:
        listed = not self.versions or SpecifierSet(self.versions).contains(version, prereleases=True)
        return listed and is_in_source(self.code, sources, model)

    def __str__(self) -> str:
        about = filter(None, [f"{self.package} {self.versions.lstrip('=')}".strip(), self.source])
        return f"{self.id}: {self.summary} ({', '.join(about)})"


class _File(Strict):
    format: Annotated[int, format_up_to(2)] = 1
    defect: list[Defect] = []  # noqa: RUF012


def load_defects(extra: Iterable[Path] = ()) -> dict[str, Defect]:
    """By id. A later file replaces an entry, or withdraws it with `fixed = true`."""
    defects: dict[str, Defect] = {}
    for document in map(Document, (SHIPPED, *extra)):
        for index, defect in enumerate(document.read(_File).defect):
            if defect.fixed and defect.id not in defects:
                message = f"no known defect has the id '{defect.id}'. {did_you_mean(defect.id, defects)}"
                raise document.error(f"defect.{index}.id", message)
            defects[defect.id] = defect
    return {id_: defect for id_, defect in defects.items() if not defect.fixed}


def matching(
    defects: Iterable[Defect], versions: Mapping[str, str], sources: Sequence[Path], facts: Mapping[str, Any]
) -> list[Defect]:
    """`facts` holds the degrees, the backend, and the config by dotted key."""
    return [
        defect
        for defect in defects
        if defect.when
        and (version := versions.get(defect.package.replace("-", "_")))
        and _holds(defect, facts)
        and defect.is_in(version, sources, facts.get("model.name", "*"))
    ]


def _holds(defect: Defect, facts: Mapping[str, Any]) -> bool:
    known = dict(facts)
    for name in expression.names_in(defect.when):
        key = name.removeprefix(_AS_TEXT)
        if key not in facts and not defect.code and (meant := near_miss(key, facts)):
            raise UsageError(
                f"the known defect {defect.id} reads the unknown key '{key}'. Did you mean '{meant}'?"
            )
        if key != name:
            value = facts.get(key)
            known[name] = [
                str(one).lower() for one in (value if isinstance(value, list) else str(value).split(","))
            ]
    try:
        return expression.holds(defect.when, known)
    except expression.MissingFactError:  # this trainer has no such setting, or the run never got that far
        return False
    except (ArithmeticError, TypeError) as error:
        raise UsageError(
            f"the condition of the known defect {defect.id} fails: {error}. Correct it."
        ) from None


def with_signature(defects: Iterable[Defect], *keys: str) -> list[Defect]:
    """Those whose signature has any of these keys."""
    return [defect for defect in defects if defect.signature.keys() & set(keys)]


def drift_pattern(defects: Iterable[Defect]) -> str:
    """A pattern for the tensors whose copies these defects may move apart; empty if there are none."""
    return "|".join(
        f"(?:{one.signature['wrong_gradients']})" for one in defects if "wrong_gradients" in one.signature
    )


def excused(verdict: Verdict, without: Verdict, defects: Iterable[Defect]) -> Verdict:
    """A failure is these defects' only if all is well `without` them."""
    if without.status == "failed":
        return without
    return replace(
        verdict,
        status="known_defect",
        detail=f"{verdict.detail}\nknown defect {'; '.join(map(str, defects))}",
    )


def no_longer_shows(defect: Defect) -> str:
    return (
        f"the known defect {defect.id} no longer shows\n"
        f'if it is fixed, list [[defect]] id = "{defect.id}", '
        "fixed = true in a file named by the known_defects setting"
    )
