"""Reads users' and stored files through pydantic, and words what is wrong with them."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_text

T = TypeVar("T")
Name = Annotated[str, Field(min_length=1)]
_WANTED = {
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    **dict.fromkeys(("list_type", "tuple_type"), "a list"),
    **dict.fromkeys(("dict_type", "model_type", "dataclass_type"), "a table"),
    **dict.fromkeys(("string_type", "path_type"), "text in quotes"),
    **dict.fromkeys(("string_too_short", "too_short"), "filled in"),
    "greater_than_equal": "{ge} or more",
    "greater_than": "above {gt}",
    "less_than_equal": "{le} at most",
    "literal_error": "{expected}",
    "finite_number": "a finite number",
}


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def format_up_to(newest: int) -> AfterValidator:
    def check(found: int) -> int:
        if not 1 <= found <= newest:
            raise ValueError(f"This release reads formats up to {newest}. Upgrade titancheck.")
        return found

    return AfterValidator(check)


def one_of(valid: Iterable[str]) -> AfterValidator:
    def check(name: str) -> str:
        if name not in valid:
            raise ValueError(did_you_mean(name, valid))
        return name

    return AfterValidator(check)


@functools.cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def from_table(kind: type[T], table: object, where: Callable[[str], str]) -> T:
    """`where` gives the file and line of a dotted key."""
    try:
        return cast(T, adapter(cast(Any, kind)).validate_python(table))
    except ValidationError as error:
        # A misspelt key also leaves the right one missing, which says less.
        first = min(error.errors(), key=lambda one: (one["loc"] != ("format",), one["type"] == "missing"))
        raise UsageError(f"{where(_key(first))}: {_words(first, kind)}") from None


def from_json(kind: type[T], path: Path, fix: str) -> T:
    try:
        return cast(T, adapter(cast(Any, kind)).validate_json(read_text(path), strict=True))
    except ValidationError as error:
        first = min(error.errors(), key=lambda one: one["loc"] != ("format",))
        if first["type"] == "json_invalid":
            raise UsageError(f"{path} is not valid JSON: {first['ctx']['error']}. {fix}") from None
        if first["type"] == "value_error" and first["loc"] == ("format",):
            raise UsageError(f"{path}: {_words(first, kind)}") from None
        parents = ".".join(map(str, first["loc"][:-1]))
        inside = f" in {parents}," if parents else ""
        raise UsageError(
            f"{path} is damaged, or not titancheck's:{inside} {_words(first, kind)} {fix}"
        ) from None


def demand(error: ErrorDetails) -> str:
    """A sentence on what the value must be."""
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    wanted = _WANTED.get(error["type"])
    return f"It must be {wanted.format(**error.get('ctx', {}))}." if wanted else f"{error['msg']}."


def _key(error: ErrorDetails) -> str:
    return ".".join(map(str, error["loc"]))


def _words(error: ErrorDetails, kind: Any) -> str:
    name = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "the file")
    if error["type"] == "extra_forbidden":
        return f"unknown key '{name}'. {did_you_mean(name, _keys_at(kind, error['loc'][:-1]))}"
    if error["type"] == "missing":
        return f"'{name}' is missing."
    if error["type"] == "value_error" and isinstance(error["input"], dict):
        return demand(error)
    return f"'{name}' is {error['input']!r:.80}. {demand(error)}"


def _keys_at(kind: Any, place: tuple[int | str, ...]) -> list[str]:
    node = whole = adapter(kind).json_schema()
    for part in (*place, None):
        if "$ref" in node:
            node = whole["$defs"][node["$ref"].rpartition("/")[2]]
        if part is not None:
            node = node.get("properties", {}).get(part) or node.get("items") or node["additionalProperties"]
    return list(node["properties"])
