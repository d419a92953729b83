"""The base config, and what a case's overrides make of it."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override
from titancheck.plan.settings import Settings

SHIPPED = Path(__file__).parent.parent / "data" / "base_test.toml"
_CHECKPOINT_FOLDER = ("checkpoint.folder", "checkpointer.folder")  # the second is torchtitan 0.4's


def default_config_path(settings: Settings, cases_file: Path | None = None) -> Path:
    """The one that was named, else the project's, else the tiny one that the package ships."""
    if settings.config_path:
        return settings.config_path
    near = [cases_file.with_name(SHIPPED.name)] if cases_file else []
    project = Path.cwd() / "tests" / "smoke_tests" / SHIPPED.name
    return next((path for path in (*near, project) if path.is_file()), SHIPPED)


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def has_recipe(config: Mapping[str, Any], overrides: Iterable[Override]) -> bool:
    """A recipe's settings are Python, so they may hold anything."""
    return "config" in merge(config, overrides)


def contained_checkpoints(base: Mapping[str, Any], overrides: Collection[Override]) -> tuple[Override, ...]:
    """Keeps a run out of a real job's checkpoints, which the trainer would resume from and prune."""
    if any(override.key in _CHECKPOINT_FOLDER for override in overrides):
        return ()
    config = flatten(base)
    folders = [Path(str(config[key])) for key in _CHECKPOINT_FOLDER if key in config]
    if has_recipe(base, overrides) or any(one.is_absolute() or ".." in one.parts for one in folders):
        return (Override(_CHECKPOINT_FOLDER[0], ("checkpoint",)),)
    return ()


def merge(base: Mapping[str, Any], overrides: Iterable[Override]) -> dict[str, Any]:
    """Dotted keys to values. Without the schema an override's value stays text, and a switch is a bool."""
    merged = flatten(base)
    for override in overrides:
        section, dot, name = override.key.rpartition(".")
        if not override.values:
            merged[section + dot + name.removeprefix("no_")] = not name.startswith("no_")
        else:
            merged[override.key] = override.values[0] if len(override.values) == 1 else list(override.values)
    return merged
