"""Known defects of the stacks: which apply to a run, and what they look like."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from titancheck.errors import UsageError
from titancheck.files import read_toml
from titancheck.plan.code import Code, holds

SHIPPED = Path(__file__).parent.parent / "data" / "known_defects.toml"


@dataclass(frozen=True)
class Defect:
    id: str
    summary: str
    package: str
    signature: Mapping[str, Any]  # "gradient_factor", "error", or figures that a plain test asserts
    when: Mapping[str, Any] = field(default_factory=dict)  # empty: no case matches, a plain test names it
    source: str = ""
    versions: str = ""
    code: Sequence[Code] = ()  # that causes it

    def is_in(self, version: str, sources: Sequence[Path], model: str = "*") -> bool:
        listed = not self.versions or SpecifierSet(self.versions).contains(version, prereleases=True)
        return listed and holds(self.code, sources, model)

    def __str__(self) -> str:
        about = filter(None, [f"{self.package} {self.versions.lstrip('=')}".strip(), self.source])
        return f"{self.id}: {self.summary} ({', '.join(about)})"


def load_defects(extra: Iterable[Path] = ()) -> dict[str, Defect]:
    """By id. A later file replaces an entry, or withdraws it with `fixed = true`."""
    defects: dict[str, Defect] = {}
    for path in (SHIPPED, *extra):
        table = read_toml(path)
        if table.get("format", 1) != 1:
            raise UsageError(
                f"{path} has format {table['format']}, and this release reads 1. Upgrade titancheck."
            )
        for entry in table.get("defect", []):
            try:
                if entry.pop("fixed", False):
                    defects.pop(entry["id"], None)
                    continue
                defect = Defect(**entry | {"code": [Code(**one) for one in entry.get("code", ())]})
                SpecifierSet(defect.versions)
            except (TypeError, KeyError, AttributeError, InvalidSpecifier) as error:
                raise UsageError(
                    f"{path}: a [[defect]] is malformed ({error}). It needs id, summary, package, "
                    "signature, and versions or code."
                ) from None
            defects[defect.id] = defect
    return defects


def matching(
    defects: Iterable[Defect], versions: Mapping[str, str], sources: Sequence[Path], facts: Mapping[str, Any]
) -> list[Defect]:
    """`facts` holds the degrees, the backend, and the config by dotted key."""
    return [
        defect
        for defect in defects
        if defect.when
        and (version := versions.get(defect.package.replace("-", "_")))
        and all(_holds(str(wanted), facts.get(key)) for key, wanted in defect.when.items())
        and defect.is_in(version, sources, facts.get("model.name", "*"))
    ]


def _holds(wanted: str, value: Any) -> bool:
    """`>1` compares, `!` negates, `,` is and, `|` is or. Other text equals the value, or is in its list."""
    if "," in wanted:
        return all(_holds(part.strip(), value) for part in wanted.split(","))
    if "|" in wanted:
        return any(_holds(part.strip(), value) for part in wanted.split("|"))
    if wanted.startswith("!"):
        return not _holds(wanted[1:], value)
    if wanted.startswith(">"):
        return value is not None and float(value) > float(wanted[1:])
    items: Sequence[Any] = value if isinstance(value, list) else str(value).split(",")
    return wanted.lower() in (str(item).lower() for item in items)


def gone(defect: Defect) -> str:
    return (
        f"the known defect {defect.id} no longer shows\n"
        f'if it is fixed, list [[defect]] id = "{defect.id}", '
        "fixed = true in a file named by the known_defects setting"
    )
