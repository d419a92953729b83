"""One invocation's cases: planned, preflighted, and each run once, whoever asks for it first."""

import contextlib
import functools
import json
import shlex
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import to_argv
from titancheck.cases.definition import ALL_CHECKS, CHANGE_CHECKS, OverrideDefinitions, Stage
from titancheck.cases.loading import Suite
from titancheck.checks import changes, export
from titancheck.checks.defects import load_defects
from titancheck.checks.findings import Findings
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.files import write_atomic
from titancheck.launch.console import Console
from titancheck.launch.locks import lock
from titancheck.launch.records import read_records
from titancheck.plan.backend import find_target
from titancheck.plan.fingerprint import declared
from titancheck.plan.interpreter import find_stack
from titancheck.plan.planning import Plan, make_plan
from titancheck.plan.preflight import Candidate, Inspector, Review, check_environment, refuse, review_configs
from titancheck.plan.preflight.config import draft_of
from titancheck.plan.preflight.environment import cann_version
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target
from titancheck.report.model import Attempt, CaseResult
from titancheck.report.store import case_from_json, case_to_json
from titancheck.runner import case_folder, inputs, tracking
from titancheck.runner.checkout import commits_of
from titancheck.runner.engines import Engines
from titancheck.runner.judging import judge
from titancheck.runner.other_side import OtherSide
from titancheck.runner.registry import Registry
from titancheck.runner.scrubbing import scrub
from titancheck.runner.trial import CaseTrial
from titancheck.triage.signatures import load_signatures
from titancheck.worker.protocol import ExportFindings, Inspection, Inspections, read_spec
from titancheck.worker.redact import remember


def describe_environment(target: Target, stacks: Sequence[Stack] = ()) -> dict[str, Any]:
    sources = list(dict.fromkeys(source for stack in stacks for source in stack.sources))
    versions = {name: package.version for name, package in target.packages.items()}
    if target.backend == "npu" and (cann := cann_version()):
        versions["CANN"] = cann
    return {
        "backend": target.backend,
        "device_name": target.device_name,
        "python": target.python_version,
        "versions": versions,
        "stacks": {stack.name: {"version": stack.version, "path": str(stack.sources[0])} for stack in stacks},
        "commits": commits_of(sources),
        "code": {source.name: declared(target, [source], None).parts["code"] for source in sources},
    }


def _candidates(plan: Plan) -> list[Candidate]:
    origin, ranks = f"case '{plan.name}'", plan.case.ngpu
    return [
        Candidate(
            plan.config_path, run, ranks, origin, plan.stand_ins, plan.intents, not (at or plan.case.needs)
        )
        for at, run in enumerate(plan.runs)
    ]


class Session:
    def __init__(
        self,
        settings: Settings,
        out: Path,
        mode: str = "suite",
        run_id: str = "",
        console: Console = Console(),
    ) -> None:
        """Sessions with one `run_id`, such as xdist's workers, share their results."""
        self.settings, self.out, self.mode = settings, out.absolute(), mode
        self.registry = Registry(settings)
        self.target = find_target(settings)
        self.plans: dict[str, Plan] = {}
        self.active: dict[str, CaseTrial] = {}
        self.results: dict[str, CaseResult] = {}
        self._stages: set[str] = set()  # that are under way
        self._refusals: dict[str, UsageError] = {}  # by case, so that none that needs it tries it again
        self._reviews: dict[str, list[Review]] = {}  # of each case's runs
        self._inspectors: dict[object, Inspector] = {}
        self.since, self._run_id = time.time(), run_id or uuid.uuid4().hex
        self.defects = load_defects(settings.known_defects)
        self._signatures = functools.cache(lambda: load_signatures(self.registry.signatures))
        if self.registry.signatures:
            self._signatures()  # a malformed file is refused before anything starts
        self._find_stack = functools.cache(functools.partial(find_stack, self.target))
        self.engines = Engines(settings, self.target, self.registry, console=console)
        self._other = OtherSide(self.engines) if settings.has_other_side else None

    @property
    def stacks(self) -> list[Stack]:
        return list(dict.fromkeys(plan.stack for plan in self.plans.values() if plan.stack))

    @property
    def environment(self) -> dict[str, Any]:
        return describe_environment(self.target, self.stacks)

    def doing(self) -> list[str]:
        """For each case that has begun, or that waits for another."""
        active = dict(self.active)
        found = [f"{name} ({trial.doing or 'starting'})" for name, trial in active.items()]
        found += sorted(self._stages - active.keys())
        for plan in self.plans.values():
            if needs := [need for need in plan.case.needs if need in active]:
                found.append(f"{plan.name} (waits for the output of {', '.join(needs)})")
        return found

    def plan(self, case: OverrideDefinitions, suite: Suite) -> None:
        self.plans[case.test_name] = self.plan_of(case, suite)

    def plan_of(self, case: OverrideDefinitions, suite: Suite, config_path: Path | None = None) -> Plan:
        try:
            self.registry.checks_named(case.checks)
            self.registry.require_launcher(case.launcher)
        except UsageError as error:
            raise UsageError(f"case '{case.test_name}': {error}") from None
        if self._other and not {ALL_CHECKS, *changes.CHECKS}.intersection(case.checks):
            case = replace(case, checks=(*case.checks, CHANGE_CHECKS))
        remember(case.env_vars)
        settings = replace(self.settings, config_path=config_path or self.settings.config_path)
        plan = make_plan(case, suite, settings, self.target, self._find_stack, self.out)
        if plan.stack and plan.stack.uses_npu and (added := self.registry.operators_variable()):
            plan = replace(plan, env={**plan.env, **added})
        remember(plan.env)
        if self._other and plan.stack:
            self._other.plan(plan)  # a side that does not exist is refused before anything starts
        case_folder.refuse_if_foreign(plan)
        return plan

    def choose_who_unloads(self) -> None:
        """One case of each stack ends as a cold process does, which takes time but shows a crash at exit."""
        for stack in self.stacks:
            plans = [plan for plan in self.plans.values() if plan.stack == stack]
            cheapest = min(
                plans, key=lambda one: (one.case.ngpu == 1, one.case.ngpu * len(one.runs), one.name)
            )
            self.plans[cheapest.name] = replace(cheapest, unloads=True)

    def preflight(self, plans: Sequence[Plan]) -> list[str]:
        """Raises every problem at once, and returns the warnings."""
        alike: dict[object, list[Plan]] = {}
        for plan in plans:
            if plan.stack and not isinstance(plan.case, Stage):
                alike.setdefault((plan.stack, plan.cwd, frozenset(plan.env.items())), []).append(plan)
        refuse(check_environment(self.target, self.stacks, self.out))
        with ThreadPoolExecutor(2) as threads:  # a stack takes seconds to import
            try:
                for reviews in threads.map(self.review, alike.values()):
                    self._reviews |= reviews
            except BaseException:
                self.engines.cancel.set()
                raise
        found = [review for plan in plans for review in self._reviews.get(plan.name, ())]
        refuse(problem for review in found for problem in review.problems)
        return list(dict.fromkeys(str(warning) for review in found for warning in review.warnings))

    def execute(self, plan: Plan, priority: float = 0.0) -> CaseResult:
        """First the cases that it needs. Not by recursion: a chain may be long."""
        waiting = [plan]
        while waiting:
            needs = (need for need in waiting[-1].case.needs if need not in self.results)
            if waiting[-1].stack and (need := next(needs, None)):
                waiting.append(self.plans[need])
            elif (last := waiting.pop()).name not in self.results:
                self.results[last.name] = result = self._execute(last, priority)
                if last.stack and result.status in ("failed", "blocked"):
                    tracking.forget(last, self.settings.cache_root)
        return self.results[plan.name]

    def _execute(self, plan: Plan, priority: float) -> CaseResult:
        blank = CaseResult(plan.name, "not_run", reason=plan.not_run, description=str(plan.case.test_descr))
        if plan.not_run:
            return blank
        if plan.cannot_run:
            return replace(blank, status="failed", reason=plan.cannot_run)
        for need in plan.case.needs:
            before = self.results[need]
            if before.status == "not_run":
                return replace(blank, reason=f"needs {need}, which did not run: {before.reason}")
            # A known defect in the numbers still leaves an output to build on; a crash does not.
            if before.status in ("failed", "blocked") or before.checks[0].status != "passed":
                root = before.blocked_by or need
                return replace(
                    blank,
                    status="blocked",
                    reason=f"needs the output of {root}, which failed",
                    blocked_by=root,
                )
        kept = plan.folder / "result.json"
        plan.folder.mkdir(parents=True, exist_ok=True)
        with lock(plan.folder / ".titancheck.lock", self.engines.cancel):
            if plan.name in self.results:  # another thread needed it too
                return self.results[plan.name]
            with contextlib.suppress(OSError, ValueError, KeyError):
                if (earlier := json.loads(kept.read_bytes()))["run"] == self._run_id:
                    return case_from_json(earlier["result"])
            if plan.name in self._refusals:
                raise self._refusals[plan.name]
            try:
                stored = case_to_json(self._work(plan, priority))
            except UsageError as error:
                self._refusals[plan.name] = error
                raise
            finally:
                for name in case_folder.OURS:
                    scrub(plan.folder / name)
            write_atomic(kept, json.dumps({"run": self._run_id, "result": stored}))
            self.results[plan.name] = case_from_json(stored)
        return self.results[plan.name]

    def _work(self, plan: Plan, priority: float) -> CaseResult:
        if not isinstance(plan.case, Stage):
            return self._attempts(plan, priority)
        self._stages.add(plan.name)
        try:
            result: CaseResult = plan.case.work(self, plan)
        finally:
            self._stages.remove(plan.name)
        return result

    def train(self, plan: Plan) -> CaseResult:
        """For a stage, whose plan could not be checked before the earlier ones had run."""
        self.preflight([plan])
        return self._attempts(plan, 0.0)

    def check_export(self, name: str, folder: Path) -> Verdict:
        """Hold a Hugging Face folder to the final weights of a case that ran with the export check."""
        records = read_records(name, self.out / name / "runs" / "run-1", 1)
        if not (records.folder / "weights").is_dir():
            raise UsageError(
                f"{records.folder} holds no final weights. Run '{name}' with checks=['export'] first."
            )
        stack = self._find_stack(read_spec(records.folder / "spec.json")[0].entry)
        answer = self.engines.ask(stack, {}, Path.cwd(), export.question(records, folder), ExportFindings)
        return export.in_transformers(answer, Findings()).verdict("export", ())

    def close(self) -> None:
        self.engines.cancel.set()
        self.engines.close()
        if self._other:
            self._other.close()

    def review(self, plans: Sequence[Plan]) -> dict[str, list[Review]]:
        """For plans that one import of the stack can serve."""
        candidates = [candidate for plan in plans for candidate in _candidates(plan)]
        reviews = iter(review_configs(self._inspector(plans[0]), candidates))
        return {plan.name: [next(reviews) for _ in plan.runs] for plan in plans}

    def inspect(self, plan: Plan) -> Inspection:
        """What the stack makes of its first run's config."""
        return self._inspector(plan).inspect([draft_of(_candidates(plan)[0])])[0]

    def _inspector(self, plan: Plan) -> Inspector:
        assert plan.stack
        key = plan.stack, plan.cwd, frozenset(plan.env.items())
        if key not in self._inspectors:
            ask = functools.partial(self.engines.ask, plan.stack, plan.env, plan.cwd, answer=Inspections)
            cache_dir = None if self.settings.no_cache else self.settings.cache_root
            self._inspectors[key] = Inspector(self.target, plan.stack, ask, cache_dir, plan.cwd, plan.env)
        return self._inspectors[key]

    def _attempts(self, plan: Plan, priority: float) -> CaseResult:
        assert plan.stack
        case_folder.prepare(plan)
        checks = self.registry.checks_named(plan.case.checks)
        attempts: list[Attempt] = []
        reviews = self._reviews.get(plan.name) or [Review()] * len(plan.runs)
        while True:
            trial = self.active[plan.name] = CaseTrial(
                plan, self.engines, self.defects.values(), self.mode, priority, self.since, self._other
            )
            try:
                result = judge(trial, checks, reviews, self._signatures)
            finally:
                del self.active[plan.name]
            seconds = sum(span.end - span.start for span in trial.spans)  # without the wait for devices
            if not (result.triage and result.triage.transient and len(attempts) < self.settings.retries):
                break
            shelf = case_folder.shelve_attempt(plan, len(attempts) + 1)
            attempts.append(Attempt(seconds, str((shelf / "test.log").relative_to(self.out)), result.triage))
        return replace(
            result,
            status="flaky" if attempts and result.status == "passed" else result.status,
            seconds=seconds + sum(attempt.seconds for attempt in attempts),
            description=str(plan.case.test_descr),
            stack=plan.stack.name,
            ranks=plan.case.ngpu,
            log=f"{plan.name}/test.log",
            repro=f"{plan.name}/repro.sh",
            overrides=tuple(shlex.join(to_argv(run)) for run in plan.runs),
            inputs=inputs.of_the_project(plan),
            attempts=tuple(attempts),
        )
