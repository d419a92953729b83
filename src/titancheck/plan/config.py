"""The base config."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.plan.settings import Settings
from titancheck.worker.checkout import root_of

SHIPPED = Path(__file__).parent.parent / "data" / "base_test.toml"


def default_config_path(settings: Settings, cases_file: Path | None = None) -> Path:
    """The one that was named, else the project's, else the tiny one that the package ships."""
    if settings.config_path:
        return settings.config_path
    near = [cases_file.with_name(SHIPPED.name)] if cases_file else []
    project = (root_of(Path.cwd()) or Path.cwd()) / "tests" / "smoke_tests" / SHIPPED.name
    return next((path for path in (*near, project) if path.is_file()), SHIPPED)


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def written(base: Mapping[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    """What the user wrote, by dotted key; a flag's value stays text. Only the worker resolves a config."""
    merged = flatten(base)
    for override in overrides:
        section, dot, name = override.key.rpartition(".")
        if not override.values:
            merged[section + dot + name.removeprefix("no_")] = not name.startswith("no_")
        else:
            merged[override.key] = override.values[0] if len(override.values) == 1 else list(override.values)
    return merged
