"""What the stack says of a config: asked of the worker once, and kept until the code changes."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from titancheck.files import write_atomic
from titancheck.plan.fingerprint import Fingerprint, declared, digest_value
from titancheck.plan.target import Stack, Target
from titancheck.worker import protocol
from titancheck.worker.protocol import ConfigDraft, Inspect, Inspection, Inspections, Schema

Ask = Callable[[Inspect], Inspections]
KEPT = 256  # files of about 50 KB


@dataclass(frozen=True)
class _Kept:
    inspection: Inspection
    fingerprint: Fingerprint


@dataclass(frozen=True)
class Inspector:
    target: Target
    stack: Stack
    ask: Ask
    cache_dir: Path | None
    cwd: Path
    env: Mapping[str, str]  # what `ask` adds to the environment

    def known_schema(self, draft: ConfigDraft) -> Schema | None:
        """Without importing anything, so that a misspelt key is refused at once."""
        kept = self._read(self._schema_key(draft))
        return kept.schema if kept else None

    def inspect(self, drafts: Sequence[ConfigDraft]) -> list[Inspection]:
        keys = [self._key(draft) for draft in drafts]
        found = {key: self._read(key) for key in keys}
        if unknown := {key: draft for key, draft in zip(keys, drafts, strict=True) if not found[key]}:
            asked = time.time()
            answers = self.ask(Inspect(tuple(unknown.values()), self.stack.is_users))
            for (key, draft), answer in zip(unknown.items(), answers.each, strict=True):
                found[key] = answer
                if answer.schema:
                    self._write(self._schema_key(draft), Inspection(answer.schema, files=answer.files), asked)
                if not answer.refusal:  # never kept: the fix may be a package that no digest covers
                    self._write(key, answer, asked)
        return [found[key] or Inspection() for key in keys]

    @cached_property
    def _now(self) -> Fingerprint:
        return declared(self.target, self.stack.sources, [self.stack.entry, str(self.cwd)], env=self.env)

    def _schema_key(self, draft: ConfigDraft) -> str:
        return digest_value([self._now.key, draft.modules])

    def _key(self, draft: ConfigDraft) -> str:
        return digest_value([self._now.key, protocol.dumps(draft)])

    def _read(self, key: str) -> Inspection | None:
        if self.cache_dir:
            # A damaged file is asked for again.
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                kept = protocol.loads(_Kept, (self.cache_dir / "schemas" / f"{key}.json").read_bytes())
                looked_for = kept.inspection.looked_for.items()
                as_it_was = all(os.path.exists(path) == there for path, there in looked_for)  # noqa: PTH110
                if as_it_was and not kept.fingerprint.difference(self._now, self.cwd):
                    return kept.inspection
        return None

    def _write(self, key: str, inspection: Inspection, asked: float) -> None:
        if self.cache_dir:
            files = tuple(
                f for f in inspection.files if not any(map(Path(f).is_relative_to, self.stack.sources))
            )
            kept = _Kept(replace(inspection, files=()), self._now.having_loaded(files, self.cwd, asked))
            with contextlib.suppress(OSError):  # a cache that cannot be written costs time, and no more
                folder = self.cache_dir / "schemas"
                write_atomic(folder / f"{key}.json", protocol.dumps(kept))
                ours = folder.glob("[0-9a-f]" * len(key) + ".json")
                for old in sorted(ours, key=lambda file: file.stat().st_mtime)[:-KEPT]:
                    old.unlink()
