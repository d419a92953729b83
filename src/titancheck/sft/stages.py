"""The six stages, as cases that each need the one before."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import to_argv
from titancheck.cases.definition import Stage
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.files import fresh_folder, write_atomic
from titancheck.plan.fingerprint import Fingerprint, declared
from titancheck.plan.planning import Plan
from titancheck.plan.visibility import only_devices
from titancheck.report.model import CaseResult
from titancheck.runner import case_folder, inputs
from titancheck.runner.scrubbing import scrub
from titancheck.runner.session import Session
from titancheck.sft import evaluation, extra, gate, held_out, preparation, serving, training, weights
from titancheck.sft.conversations import data_files, read_conversations
from titancheck.sft.models import locate_model
from titancheck.sft.processes import StageFailed
from titancheck.sft.recipe import STAGES, WORDLE, Recipe
from titancheck.sft.reuse import RECEIPT, REUSED, reuse_or_run, run_of

_WRITES = {"prepare": preparation.FILES, "export": ("model",), "evaluate": ("before", "after")}


def stages_for(recipe: Recipe, until: str | None = None) -> list[Stage]:
    """Refuses what is wrong with the inputs, before any folder is touched."""
    extra.require(extra.EVERYTHING if recipe.env or not recipe.data else extra.TUNING)
    training.trainer_config(recipe)
    if recipe.env:
        evaluation.environment_source(recipe.env)
    if recipe.data:
        read_conversations(recipe.data)
    model, names = locate_model(recipe.model) if recipe.model else None, list(STAGES)
    return [
        Stage(
            test_descr=STAGES[name],
            test_name=name,
            ngpu=recipe.ngpu,
            disabled=at > names.index(until or names[-1]),
            reason=f"--until {until} stops before it, so whether the model learned was not judged",
            needs=names[at - 1 : at],
            launcher="torchrun",
            work=functools.partial(_run_stage, recipe, model),
            writes=(RECEIPT, *_WRITES.get(name, ())),
        )
        for at, name in enumerate(names)
    ]


def _run_stage(recipe: Recipe, model: Path | None, session: Session, plan: Plan) -> CaseResult:
    began, work = time.monotonic(), _Work(recipe, model, session, plan)
    try:
        result = getattr(work, plan.name)()
    except StageFailed as error:
        log = str(error.log.relative_to(session.out))
        result = CaseResult(plan.name, "failed", reason=str(error), triage=error.triage, log=log)
    if result.checks and all(REUSED in check.notes for check in result.checks):
        session.engines.notes[f"{plan.name} was {REUSED}"] = None
    return replace(result, description=STAGES[plan.name], seconds=time.monotonic() - began)


@dataclass
class _Work:
    """A method for each stage."""

    recipe: Recipe
    model: Path | None
    session: Session
    plan: Plan

    def prepare(self) -> CaseResult:
        recipe, out = self.recipe, self.session.out
        for source in filter(None, (recipe.data, self.model, recipe.config_path)):
            if cleared := [name for name in STAGES if source.resolve().is_relative_to(out / name)]:
                raise UsageError(
                    f"{source} is in the {cleared[0]} stage's folder, which a run clears. Choose another OUT."
                )
        seq_len = int(training.trainer_config(recipe)["training.seq_len"])
        model = sorted(file for file in self.model.iterdir() if file.is_file()) if self.model else []
        data = data_files(recipe.data) if recipe.data else []

        def work() -> list[Verdict]:
            cancel = self.session.engines.cancel
            return [preparation.run_prepare(recipe, self.model, seq_len, self.plan.folder, cancel)]

        config = [recipe.seed, seq_len, len(model), recipe.data is None and recipe.games, bool(recipe.env)]
        result = self._reuse(self._inputs(config, data=[*model, *data]), work)
        self._environment_arguments()  # if no word is left to evaluate on, say so before training
        return result

    def train(self) -> CaseResult:
        recipe, session, settings, stack = self.recipe, self.session, self.session.settings, self.plan.stack
        assert stack
        session.registry.checks |= {check.name: check for check in (weights.CHECK, held_out.CHECK)}
        layout = training.layout_for(recipe, session.out / "prepare/model")
        suite = training.training_suite(recipe, layout, session.out / "prepare", self.plan.stand_ins)
        plan = session.plan_of(suite.cases[0], suite, recipe.config_path)
        if layout.note:
            session.engines.notes[layout.note] = None

        def work() -> CaseResult:
            case_folder.clear(self.plan)
            return session.train(plan)

        config = [self._run_of("prepare"), to_argv(recipe.overrides), recipe.ngpu, stack.entry]
        now = self._inputs([config, settings.nnodes, settings.launcher], stack.sources, [recipe.config_path])
        return reuse_or_run(
            plan.folder,
            now,
            work,
            not settings.no_cache,
            lambda one: inputs.with_case(one, plan, session.since),
        )

    def export(self) -> CaseResult:
        def work() -> list[Verdict]:
            out, folder = self.session.out, self.plan.folder / "model"
            weights.assemble(out / "prepare/model", out / "train", folder)
            return [self.session.check_export("train", folder)]

        return self._reuse(self._inputs(self._run_of("train")), work)

    def serve(self) -> CaseResult:
        def work() -> list[Verdict]:
            with self._serving("export", self.plan.folder / "test.log") as server:
                return [serving.check_replies(server)]

        return self._reuse(self._inputs([self._run_of("export"), self._command], unsure=self._unseen), work)

    def evaluate(self) -> CaseResult:
        case_folder.mark(self.plan)  # and no more: either half may be reusable
        halves = [self._score("after", "export")]
        if halves[0].status == "passed":
            halves.insert(0, self._score("before", "prepare"))
        log = min(halves[::-1], key=lambda half: half.status == "passed").log
        return _result("evaluate", [check for half in halves for check in half.checks], log)

    def gate(self) -> CaseResult:
        recipe = self.recipe
        before, after = (self.session.out / "evaluate" / when for when in ("before", "after"))
        if recipe.env:
            old, new = map(evaluation.read_rollouts, (before, after))
            verdicts = gate.judge(old, new, recipe.thresholds, recipe.env == WORDLE)
        else:
            exact = self.session.target.backend == "cpu" and not recipe.server_command
            verdicts = held_out.judge(before, after, self.session.results["train"], recipe.thresholds, exact)
        for verdict in (one for one in verdicts if one.status == "passed"):  # a failed one is shown anyway
            lines = [f"{verdict.name}: {line}" for line in verdict.detail.splitlines()]
            self.session.engines.notes |= dict.fromkeys([*lines, *verdict.notes])
        return self._afresh(lambda: verdicts)

    def _score(self, when: str, stage: str) -> CaseResult:
        recipe, folder, arguments = self.recipe, self.plan.folder / when, self._environment_arguments()

        def work() -> CaseResult:
            log = fresh_folder(folder) / "server.log"
            with self._serving(stage, log) as server:
                if not recipe.env:
                    verdict = held_out.score(server, self.session.out / "prepare", recipe.max_tokens, folder)
                    return _result(when, [verdict], f"evaluate/{when}/server.log")
                try:
                    verdict = evaluation.run_vf_eval(
                        recipe, arguments, server, folder, self.session.engines.cancel
                    )
                finally:
                    scrub(folder / "evals")
            return _result(when, [verdict], f"evaluate/{when}/test.log")

        sampling = [recipe.num_examples, recipe.rollouts_per_example, recipe.temperature, recipe.max_tokens]
        config = [self._run_of(stage), self._command, recipe.env, arguments, sampling, recipe.max_concurrent]
        unsure = self._unseen or (
            "" if recipe.env in (None, WORDLE) else "what the environment reads is not seen"
        )
        return reuse_or_run(
            folder, self._inputs(config, unsure=unsure), work, not self.session.settings.no_cache
        )

    def _reuse(self, now: Fingerprint, work: Callable[[], Sequence[Verdict]]) -> CaseResult:
        return reuse_or_run(
            self.plan.folder, now, lambda: self._afresh(work), not self.session.settings.no_cache
        )

    def _afresh(self, work: Callable[[], Sequence[Verdict]]) -> CaseResult:
        case_folder.clear(self.plan)
        verdicts, log = work(), self.plan.folder / "test.log"
        if not log.exists():
            write_atomic(log, "".join(f"{one.name} {one.status}: {one.detail}\n" for one in verdicts))
        return _result(self.plan.name, verdicts, f"{self.plan.name}/test.log")

    def _inputs(
        self, config: Any, code: Sequence[Path] = (), data: Sequence[Path] = (), unsure: str = ""
    ) -> Fingerprint:
        # Most stages run in this interpreter, whichever one trains.
        ours = list(
            map(version, ("transformers", "textarena", "verifiers") if self.recipe.env else ("transformers",))
        )
        found = declared(self.session.target, [Path(__file__).parent, *code], [config, ours], data)
        return replace(found, unsure=unsure)

    def _run_of(self, stage: str) -> str:
        return run_of(self.session.out / stage)

    @property
    def _command(self) -> tuple[str, ...]:
        return self.recipe.server_command or serving.own_command(self.session.target.backend)

    @property
    def _unseen(self) -> str:
        return "what the server reads is not seen" if self.recipe.server_command else ""

    def _serving(self, stage: str, log: Path) -> serving.Serving:
        target, model = self.session.target, self.session.out / stage / "model"
        visible = only_devices(target.backend, target.devices)
        return serving.serving(
            self._command, visible, model, log, self.recipe.timeout, self.session.engines.cancel
        )

    def _environment_arguments(self) -> dict[str, Any]:
        seen = preparation.read_summary(self.session.out / "prepare")["secrets"]
        return evaluation.environment_arguments(self.recipe, seen)


def _result(name: str, checks: Sequence[Verdict], log: str) -> CaseResult:
    passed = all(check.status == "passed" for check in checks)
    return CaseResult(name, "passed" if passed else "failed", checks=tuple(checks), log=log)
