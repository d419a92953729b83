"""The side that --against and its kin name: where a case's plan is moved to, and what runs it there."""

import contextlib
import difflib
import functools
import os
import threading
import time
from dataclasses import replace
from pathlib import Path

from titancheck.checks.trial import ChangedLines
from titancheck.errors import UsageError
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.planning import Plan
from titancheck.plan.target import Stack, Target
from titancheck.runner.base import BaseTree, base_tree, find_base
from titancheck.runner.checkout import Checkout
from titancheck.runner.engines import Engines
from titancheck.runner.footprint import outline


class OtherSide:
    def __init__(self, ours: Engines) -> None:
        self._settings = settings = ours.settings
        if settings.against_backend == ours.target.backend:
            raise UsageError(f"--against-backend is {ours.target.backend}, as is this run. Change --backend.")
        there = replace(
            settings, stack_coverage=False, backend=settings.against_backend or ours.target.backend
        )
        self.target = ours.target
        if settings.against_python or settings.against_backend:
            devices = None if settings.against_backend else settings.devices
            self.target = find_target(
                replace(there, python=settings.against_python or settings.python, devices=devices)
            )
        self.engines = ours.for_target(there, self.target)
        self._closing, self._lock = contextlib.ExitStack(), threading.Lock()
        self._closing.callback(self.engines.close)
        self._trees: dict[Path, tuple[BaseTree, str]] = {}
        self.since = time.time()

    def close(self) -> None:
        self.engines.close()
        self._closing.close()

    def plan(self, ours: Plan) -> tuple[Plan, str]:
        """The same case there, and that side in words. They are empty if it is this side."""
        assert ours.stack
        settings, words = self._settings, []
        stack = find_stack(self.target, settings.against_stack or ours.stack.name)
        plan = replace(ours, target=self.target, stack=stack, launcher=None)
        if stack.name != ours.stack.name:
            words.append(stack.name)
        if settings.against is not None:
            tree, commit = self._tree(stack)
            path = tree.search_path(ours.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")))
            cwd = tree.moved(ours.cwd)
            cwd.mkdir(parents=True, exist_ok=True)
            plan = replace(
                plan, stack=_moved(stack, self.target, tree), cwd=cwd, env={**ours.env, "PYTHONPATH": path}
            )
            words.append(
                commit[:9] if commit.startswith(settings.against) else f"{settings.against} ({commit[:9]})"
            )
        if settings.against_python:
            words.append(f"{self.target.python} (torch {self.target.packages['torch'].version})")
        if settings.against_backend:
            words.append(f"the {self.target.backend} backend")
        return plan, ", ".join(words)

    def changed_lines(self, ours: Plan) -> dict[Path, ChangedLines]:
        assert ours.stack
        if self._settings.against is None:
            return {}
        tree, commit = self._tree(ours.stack)
        return _changed_lines(tree.checkout, commit)

    def _tree(self, stack: Stack) -> tuple[BaseTree, str]:
        assert self._settings.against is not None
        with self._lock:
            checkout, commit = find_base(stack.sources, self._settings.against, "--against")
            if checkout.root not in self._trees:
                commit = checkout.fork_point(self._settings.against, commit)
                self._trees[checkout.root] = self._closing.enter_context(base_tree(checkout, commit)), commit
                self.since = time.time()
            return self._trees[checkout.root]


def _moved(stack: Stack, target: Target, tree: BaseTree) -> Stack:
    sources = tuple(map(tree.moved, stack.sources))
    if absent := [source.name for source in sources if not source.exists()]:
        raise UsageError(f"the commit that --against names has no {absent[0]}. Name a later one.")
    packages = {
        name: replace(one, path=one.path and tree.moved(one.path)) for name, one in target.packages.items()
    }
    entry = (
        stack.entry if stack.is_users else find_stack(replace(target, packages=packages), stack.name).entry
    )
    return replace(stack, sources=sources, entry=entry)


@functools.cache
def _changed_lines(checkout: Checkout, commit: str) -> dict[Path, ChangedLines]:
    found = {}
    for file in (one for one in checkout.changed_since(commit) if one.suffix == ".py" and one.is_file()):
        code = file.read_bytes()
        numbers = _differing(checkout.content(commit, file) or b"", code)
        bodies = outline(code).body_lines
        found[file.resolve()] = ChangedLines(
            str(file.relative_to(checkout.root)), numbers & bodies, numbers - bodies
        )
    return found


def _differing(old: bytes, new: bytes) -> frozenset[int]:
    """The numbers of the new lines of code. Where some were only removed, the line that follows."""
    before, after = ([line.strip() for line in text.splitlines()] for text in (old, new))
    numbers: set[int] = set()
    for kind, _, _, low, high in difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        code = [at + 1 for at in range(low, len(after)) if after[at] and not after[at].startswith(b"#")]
        if kind != "equal":
            numbers.update(code[:1] if kind == "delete" else (one for one in code if one <= high))
    return frozenset(numbers)
