"""A config at its full size, which is never trained here: what is wrong with it, and what its ranks hold."""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from titancheck.cases.arguments import Override, flags_for, parse_overrides
from titancheck.errors import UsageError
from titancheck.plan import twins
from titancheck.plan.assets import stand_ins
from titancheck.plan.preflight import Candidate, Inspector, Review, refuse, review_configs
from titancheck.plan.preflight.config import draft_of
from titancheck.plan.settings import Settings
from titancheck.plan.standing_in import stand_ins_for
from titancheck.plan.target import Stack, Target
from titancheck.runner.engines import Engines
from titancheck.runner.registry import Registry
from titancheck.worker.protocol import Inspections, Intents, Weigh, Weight, Weights


class Production(contextlib.AbstractContextManager["Production"]):
    def __init__(
        self, settings: Settings, target: Target, stack: Stack, path: Path, overrides: Sequence[Override]
    ) -> None:
        # Nothing is computed, so no device is needed.
        host, registry = replace(target, backend="cpu", devices=(), device_memory={}), Registry(settings)
        self._engines = Engines(replace(settings, launcher=None, nnodes=1), host, registry)
        env = registry.operators_variable() if stack.uses_npu else {}
        self._ask = functools.partial(self._engines.ask, stack, env, Path.cwd())
        cache = None if settings.no_cache else settings.cache_root
        ask = functools.partial(self._ask, answer=Inspections)
        self._inspector = Inspector(host, stack, ask, cache, Path.cwd(), env)
        self._scratch = tempfile.TemporaryDirectory(prefix="titancheck-")
        generated = stand_ins(cache or Path(self._scratch.name))
        self._candidate = Candidate(path, overrides, 0, "command line", generated, first_run=True)

    def __enter__(self) -> "Production":
        with contextlib.ExitStack() as undo:
            undo.push(self)
            (inspection,) = self._inspector.inspect([draft_of(self._candidate)])
            if not inspection.resolved or inspection.refusal:
                refuse(self.review(1).problems)
                raise UsageError(f"the trainer refuses {self._candidate.config_path}. Run it to see why.")
            self.config, self.model = inspection.resolved.settings, inspection.model
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._engines.close()
        self._scratch.cleanup()

    def review(self, ranks: int) -> Review:
        return review_configs(self._inspector, [replace(self._candidate, ranks=ranks)])[0]

    def weights(self, ranks: int) -> list[Weight]:
        """Of each pipeline rank's first shard, which is never smaller than its others."""
        standing_in, intents = stand_ins_for(self.config, "cpu"), Intents(contained=True)
        overrides = [*self._candidate.overrides, *parse_overrides(flags_for(standing_in.settings))]
        firsts = tuple(range(0, ranks, max(ranks // twins.degrees(self.config)["pp"], 1)))
        question = Weigh(
            draft_of(replace(self._candidate, overrides=overrides, intents=intents)), ranks, firsts
        )
        found = self._ask(question, Weights).each
        for rank, weight in zip(firsts, found, strict=True):
            if weight.refusal:
                raise UsageError(
                    f"at its full size on {ranks} ranks, rank {rank} cannot be built: {weight.refusal}. "
                    f"It was built without {'; '.join(standing_in.unshown)}."
                )
        return list(found)
