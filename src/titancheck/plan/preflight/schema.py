"""The stack's own schema, asked of the interpreter under test once, and kept until its code changes."""

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from titancheck.files import write_atomic
from titancheck.plan.fingerprint import digest_paths, digest_value
from titancheck.plan.interpreter import ENTRIES
from titancheck.plan.target import WORKER, Stack, Target

Ask = Callable[[str, dict[str, Any]], dict[str, Any]]
FORMAT = 1
KEPT = 64  # files of about 40 KB
_remembered: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Schema:
    keys: Mapping[str, Mapping[str, Any]]  # dotted key: its "type" and "default"
    models: Mapping[str, Mapping[str, Any] | None]  # None until that model is asked for
    converters: Mapping[str, list[str]]  # the models that each serves, or "*"
    datasets: Mapping[str, str]  # each one's default path
    schedules: Mapping[str, bool]  # whether each puts one stage on a rank

    def defaults(self) -> dict[str, Any]:
        return {key: about["default"] for key, about in self.keys.items()}


class UnloadableError(Exception):
    """The module or model that `key` names fails on import."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(cause)
        self.key = key


@dataclass(frozen=True)
class SchemaSource:
    target: Target
    stack: Stack
    ask: Ask
    cache_dir: Path | None
    cwd: Path
    env: Mapping[str, str]

    def load(self, modules: Mapping[str, str], model: str | None = None) -> Schema:
        """`modules` maps the config keys that name a module to those names."""
        entry = None if self.stack.name in ENTRIES else self.stack.entry
        inside = {source.name for source in self.stack.sources}
        searched = any(name.partition(".")[0] not in inside for name in modules.values())
        payload = {
            "entry": entry,
            "modules": dict(modules),
            "model": model,
            "cwd": str(self.cwd) if searched else None,
        }
        key = digest_value(
            [
                FORMAT,
                payload,
                os.environ.get("PYTHONPATH") if searched or entry else None,
                dict(self.env) if searched or entry else self.env.get("PYTHONPATH"),
                self.target.backend,
                {name: package.version for name, package in self.target.packages.items()},
                _code_digest((*self.stack.sources, WORKER)),
            ]
        )
        kept = _remembered.get(key) or self._read(key)
        if not kept or kept["digest"] != digest_paths(map(Path, kept["files"])):
            kept = self._fetch(payload)
            self._write(key, kept)
        _remembered[key] = kept
        return Schema(**kept["schema"])

    def _fetch(self, payload: dict[str, Any]) -> dict[str, Any]:
        answer = dict(self.ask("schema", payload))
        if "error" in answer:  # never kept: the fix may be a package that no digest covers
            raise UnloadableError(*answer["error"])
        files = [f for f in answer.pop("files") if not any(map(Path(f).is_relative_to, self.stack.sources))]
        return {"format": FORMAT, "files": files, "digest": digest_paths(map(Path, files)), "schema": answer}

    def _read(self, key: str) -> dict[str, Any] | None:
        if self.cache_dir:
            # A damaged file is asked for again.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                kept = json.loads((self.cache_dir / "schemas" / f"{key}.json").read_bytes())
                Schema(**kept["schema"])
                return {name: kept[name] for name in ("files", "digest", "schema")}
        return None

    def _write(self, key: str, kept: dict[str, Any]) -> None:
        if self.cache_dir:
            with contextlib.suppress(OSError):  # a cache that cannot be written costs time, and no more
                folder = self.cache_dir / "schemas"
                write_atomic(folder / f"{key}.json", json.dumps(kept))
                ours = folder.glob("[0-9a-f]" * len(key) + ".json")
                for old in sorted(ours, key=lambda file: file.stat().st_mtime)[:-KEPT]:
                    old.unlink()


@cache
def _code_digest(paths: tuple[Path, ...]) -> str:
    return digest_paths(paths)
