"""The six stages, in order. Each is a result of its own, and one that fails blocks the rest."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import to_argv
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.files import OWNER_MARK, fresh_folder, write_atomic
from titancheck.launch.locks import lock
from titancheck.plan.fingerprint import Fingerprint, declared
from titancheck.plan.interpreter import find_stack
from titancheck.plan.preflight import check_environment, refuse
from titancheck.plan.settings import Settings
from titancheck.plan.visibility import only_devices
from titancheck.report.gate import PASSED
from titancheck.report.model import CaseResult
from titancheck.report.write import holding, writing_to
from titancheck.runner import inputs
from titancheck.runner.scrubbing import scrub
from titancheck.runner.session import Session, describe_environment, open_session
from titancheck.sft import evaluation, extra, gate, preparation, serving, training
from titancheck.sft.conversations import data_files, read_conversations
from titancheck.sft.failure import StageFailed
from titancheck.sft.models import locate_model
from titancheck.sft.progress import showing_progress
from titancheck.sft.recipe import WORDLE, Recipe
from titancheck.sft.reuse import Outcome, reuse_or_run

LOCK = ".sft.lock"
STAGES = {
    "prepare": "make the starting model and the token samples",
    "train": "fine-tune from Hugging Face weights",
    "export": "make a complete Hugging Face folder, with the trainer's logits",
    "serve": "serve the exported model",
    "evaluate": "run vf-eval before and after training",
    "gate": "hold the scores to the recipe's thresholds",
}


@contextlib.contextmanager
def open_pipeline(
    recipe: Recipe, settings: Settings, out: Path, say: Callable[[str], None] = print, wait: bool = False
) -> Iterator["Pipeline"]:
    """Refuses what is wrong with the inputs before it touches `out`. No server outlives the block."""
    extra.require(extra.EVERYTHING)
    training.trainer_config(recipe)
    evaluation.environment_source(recipe.env)
    if recipe.data:
        read_conversations(recipe.data)
    model = locate_model(recipe.model) if recipe.model else None
    out = out.resolve()
    for source in filter(None, (recipe.data, model, recipe.config_path)):
        if cleared := [name for name in STAGES if source.resolve().is_relative_to(out / name)]:
            raise UsageError(
                f"{source} is in the {cleared[0]} stage's folder, which a run clears. Choose another OUT."
            )
    with contextlib.ExitStack() as stack:
        with writing_to(out):
            out.mkdir(parents=True, exist_ok=True)
            # Whoever waits is a pytest session, which holds the folder already.
            stack.enter_context(lock(out / LOCK) if wait else holding(out))
        launcher = settings.launcher or "torchrun"
        settings = replace(settings, ngpu=recipe.ngpu, timeout=recipe.timeout, launcher=launcher)
        session = stack.enter_context(open_session(settings, out))
        yield stack.enter_context(contextlib.closing(Pipeline(recipe, model, session, out, say)))


class Pipeline:
    def __init__(
        self, recipe: Recipe, model: Path | None, session: Session, out: Path, say: Callable[[str], None]
    ) -> None:
        self._session = session
        self.outcomes: dict[str, Outcome] = {}
        self.misused = False  # a stage failed because of the user's input
        self._recipe, self._model, self._out, self._say = recipe, model, out, say
        self._config = training.trainer_config(recipe)
        self._stack = find_stack(session.target, session.settings.stack)
        refuse(check_environment(session.target, [self._stack], out))
        session.registry.add_check(training.WEIGHTS)
        self.environment = describe_environment(session.target, [self._stack])
        backend, devices = session.target.backend, session.target.devices
        self._visible = only_devices(backend, devices)
        self._server_command = recipe.server_command or serving.own_command(backend)
        self._unseen = "what the server reads is not seen" if recipe.server_command else ""
        self._server: serving.Server | None = None  # for the export; it lives from serve into evaluate
        self._servers = contextlib.ExitStack()

    def result(self, stage: str) -> CaseResult:
        """Runs the stage, and any before it that has not run yet."""
        names = list(STAGES)
        for name in names[len(self.outcomes) : names.index(stage) + 1]:
            start = time.monotonic()
            outcome = self._attempt(name)
            result = replace(outcome.result, description=STAGES[name], seconds=time.monotonic() - start)
            self.outcomes[name] = replace(outcome, result=result)
        return self.outcomes[stage].result

    def close(self) -> None:
        self._servers.close()
        self._server = None

    def _attempt(self, name: str) -> Outcome:
        for earlier, outcome in self.outcomes.items():
            if outcome.result.status not in PASSED:
                return Outcome(
                    CaseResult(name, "blocked", reason=f"{earlier} did not pass", blocked_by=earlier)
                )
        try:
            with showing_progress(self._out / name, self._say):
                return getattr(self, f"_{name}")()
        except UsageError as error:
            self.misused = True
            failed = CaseResult(name, "failed", reason=str(error))
        except StageFailed as error:
            log = str(error.log.relative_to(self._out))
            failed = CaseResult(name, "failed", reason=str(error), triage=error.triage, log=log)
        self.close()
        return Outcome(failed)

    def _inputs(
        self, config: Any, code: Sequence[Path] = (), data: Sequence[Path] = (), unsure: str = ""
    ) -> Fingerprint:
        # Most stages run in this interpreter, whichever one trains.
        ours = list(map(version, ("transformers", "textarena", "verifiers")))
        found = declared(self._session.target, [Path(__file__).parent, *code], [config, ours], data)
        return replace(found, unsure=unsure)

    def _reuse(self, name: str, now: Fingerprint, work: Callable[[], CaseResult], **more: Any) -> Outcome:
        return reuse_or_run(self._out / name, now, work, not self._session.settings.no_cache, **more)

    def _prepare(self) -> Outcome:
        recipe, seq_len = self._recipe, int(self._config["training.seq_len"])
        model = sorted(file for file in self._model.iterdir() if file.is_file()) if self._model else []
        data = data_files(recipe.data) if recipe.data else []

        def work() -> CaseResult:
            verdict = preparation.run_prepare(
                recipe, self._model, seq_len, fresh_folder(self._out / "prepare")
            )
            return _result("prepare", [verdict], "prepare/test.log")

        config = [recipe.seed, seq_len, len(model), recipe.data is None and recipe.games]
        outcome = self._reuse("prepare", self._inputs(config, data=[*model, *data]), work)
        self._environment_arguments()  # if no word is left to evaluate on, say so before training
        return outcome

    def _train(self) -> Outcome:
        recipe, session, settings = self._recipe, self._session, self._session.settings

        def work() -> CaseResult:
            result = self._session.run(
                training.training_case(recipe, self._out / "prepare"), recipe.config_path
            )
            if result.status == "not_run":
                raise UsageError(f"training {result.reason}. Lower --ngpu.")
            if note := training.layout_note(recipe, self._out / "prepare" / "model"):
                first, *others = result.checks
                result = replace(result, checks=(replace(first, notes=(*first.notes, note)), *others))
            return result

        config = [self.outcomes["prepare"].run, to_argv(recipe.overrides), recipe.ngpu, self._stack.entry]
        now = self._inputs(
            [config, settings.nnodes, settings.launcher], self._stack.sources, [recipe.config_path]
        )
        return self._reuse(
            "train",
            now,
            work,
            complete=lambda one: inputs.with_case(one, session.plans["train"], session.since),
        )

    def _export(self) -> Outcome:
        def work() -> CaseResult:
            folder = fresh_folder(self._out / "export")
            with writing_to(folder):
                training.assemble(self._out / "prepare", self._out / "train", folder / "model")
            verdict = self._session.check_export("train", folder / "model")
            write_atomic(folder / "test.log", f"{verdict.name} {verdict.status}: {verdict.detail}\n")
            return _result("export", [verdict], "export/test.log")

        return self._reuse("export", self._inputs(self.outcomes["train"].run), work)

    def _serve(self) -> Outcome:
        def work() -> CaseResult:
            log = fresh_folder(self._out / "serve") / "test.log"
            self._server = self._start_server("export", log)
            return _result(
                "serve", [serving.check_replies(self._server, self._recipe.timeout)], "serve/test.log"
            )

        return self._reuse(
            "serve",
            self._inputs([self.outcomes["export"].run, self._server_command], unsure=self._unseen),
            work,
        )

    def _evaluate(self) -> Outcome:
        if not (self._out / "evaluate" / OWNER_MARK).is_file():  # else keep it: either half may be reusable
            fresh_folder(self._out / "evaluate")
        halves = [self._score("after", "export")]  # first, since its server is up
        if halves[0].result.status == "passed":
            halves.insert(0, self._score("before", "prepare"))
        checks = [check for half in halves for check in half.result.checks]
        log = min(halves[::-1], key=lambda half: half.result.status == "passed").result.log
        return Outcome(_result("evaluate", checks, log), reused=all(half.reused for half in halves))

    def _score(self, when: str, stage: str) -> Outcome:
        recipe, name, arguments = self._recipe, f"evaluate/{when}", self._environment_arguments()

        def work() -> CaseResult:
            folder = fresh_folder(self._out / name)
            server = self._server or self._start_server(stage, folder / "server.log")
            try:
                verdict = evaluation.run_vf_eval(recipe, arguments, server, folder)
            finally:
                scrub(folder / "evals")
            return _result(when, [verdict], f"{name}/test.log")

        sampling = [recipe.num_examples, recipe.rollouts_per_example, recipe.temperature, recipe.max_tokens]
        config = [
            self.outcomes[stage].run,
            self._server_command,
            recipe.env,
            arguments,
            sampling,
            recipe.max_concurrent,
        ]
        unsure = self._unseen or ("" if recipe.env == WORDLE else "what the environment reads is not seen")
        with contextlib.closing(self):  # one server at a time: each may want a whole device
            return self._reuse(name, self._inputs(config, unsure=unsure), work)

    def _gate(self) -> Outcome:
        before, after = (
            evaluation.read_rollouts(self._out / "evaluate" / when) for when in ("before", "after")
        )
        verdicts = gate.judge(before, after, self._recipe.thresholds, self._recipe.env == WORDLE)
        text = "".join(f"{verdict.name} {verdict.status}: {verdict.detail}\n" for verdict in verdicts)
        write_atomic(fresh_folder(self._out / "gate") / "test.log", text)
        return Outcome(_result("gate", verdicts, "gate/test.log"))

    def _start_server(self, stage: str, log: Path) -> serving.Server:
        server = serving.serving(
            self._server_command, self._visible, self._out / stage / "model", log, self._recipe.timeout
        )
        return self._servers.enter_context(server)

    def _environment_arguments(self) -> dict[str, Any]:
        seen = preparation.read_summary(self._out / "prepare")["secrets"]
        return evaluation.environment_arguments(self._recipe, seen)


def _result(name: str, checks: Sequence[Verdict], log: str) -> CaseResult:
    passed = all(check.status == "passed" for check in checks)
    return CaseResult(name, "passed" if passed else "failed", checks=tuple(checks), log=log)
