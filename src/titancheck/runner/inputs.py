"""What a plan and its launches put into a fingerprint."""

import math
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from titancheck.cases.arguments import to_argv
from titancheck.checks.trial import Variant
from titancheck.files import OWNER_MARK
from titancheck.launch.records import Records, read_records
from titancheck.plan.fingerprint import MOST_READ, Fingerprint, changed_since, declared
from titancheck.plan.planning import Plan
from titancheck.worker import loads
from titancheck.worker.protocol import Resolved, dumps


def of_case(plan: Plan, more: object = None) -> Fingerprint:
    assert plan.stack
    config = [repr(plan.case), plan.stack.entry, dumps(plan.intents), more]
    return declared(plan.target, plan.stack.sources, config, [plan.config_path], plan.env)


def of_reference(plan: Plan, own: Records, variant: Variant, since: float) -> Fingerprint:
    """It holds the modules that the case's own run loaded: one that is new may be the reference's too."""
    assert plan.stack
    config = [
        plan.stack.entry,
        own.run.plain_computation if variant.intents.plain else own.run.computation,
        variant.intents.float32 or own.run.types,
        _asked(variant),
    ]
    sources = list(map(Path, own.ranks[0].the(Resolved).sources))
    # Parity makes up its batches, so of the data only the tokenizer counts.
    tokenizer = sorted(Path(own.run.tokenizer).glob("*.json"))
    found = declared(plan.target, sources, config, tokenizer, {**plan.env, **variant.env})
    modules = [file for file in _loaded(plan, [own.folder], sources) if file.endswith((".py", ".so"))]
    edited = "the code changed during the run" if changed_since(sources, since) else ""
    return found.having_loaded(modules, plan.cwd, since, edited)


def of_other_side(there: Plan, here: Plan, own: Records, variant: Variant) -> Fingerprint:
    """Nothing of this side's code is in it, nor where the other side's happens to lie."""
    assert there.stack and here.stack
    config = [
        there.stack.entry,
        there.case.ngpu,
        to_argv(here.runs[variant.run]),
        dumps(here.intents),
        _asked(variant),
    ]
    data = [here.config_path, *map(Path, own.run.inputs)]
    if there.stack.name != here.stack.name:
        config.append({key: value for key, value in own.config.items() if not key.startswith("job.")})
    return declared(there.target, there.stack.sources, config, data, {**here.env, **variant.env})


def _asked(variant: Variant) -> list[object]:
    # Of another launch's folder only the routing ties are read, and those follow from the same key.
    probe = variant.parity and dumps(replace(variant.parity, follow=variant.parity.follow and "a reference"))
    return [variant.ranks, dumps(variant.intents), sorted(variant.probes), variant.nudge, probe]


def with_launches(
    before: Fingerprint, plan: Plan, folders: Collection[Path], sources: Collection[Path], since: float
) -> Fingerprint:
    """With what those launches read, apart from `sources`, which `before` covers."""
    unseen = "it starts a program whose inputs are not seen" if loads.SPAWNED in noted(folders) else ""
    unseen = unseen or ("the code changed during the run" if changed_since(sources, since) else "")
    return before.having_loaded(_loaded(plan, folders, sources), plan.cwd, since, unseen)


def with_case(before: Fingerprint, plan: Plan, since: float) -> Fingerprint:
    """With all that the case read, after it has run."""
    assert plan.stack
    folders = launch_folders(plan.folder)
    resolved = (read_records("", folder, 1).resolved for folder in folders)
    named = {file for one in filter(None, resolved) for file in one.config.inputs if _is_input(plan, file)}
    return with_launches(before, plan, folders, plan.stack.sources, since).having_loaded(
        named, plan.cwd, since
    )


def read_by(plan: Plan) -> Iterator[Path]:
    """What the case's last launches read outside the stack."""
    return map(Path, _loaded(plan, launch_folders(plan.folder), plan.stack.sources if plan.stack else ()))


def of_the_project(plan: Plan) -> dict[str, str]:
    """Digests of what the case read there, which are the same on any machine with the same files."""
    small = (str(file) for file in read_by(plan) if file.is_file() and file.stat().st_size <= MOST_READ)
    loaded = Fingerprint({}).having_loaded(small, plan.cwd, math.inf).loaded
    return {path: digest for path, digest in loaded.items() if not path.startswith("/")}


def launch_folders(case_folder: Path) -> list[Path]:
    """Of this side."""
    folders = (file.parent for file in case_folder.glob("runs/*/rank0.loaded"))
    return sorted(folder for folder in folders if not folder.name.startswith("other-side"))


def noted(folders: Iterable[Path]) -> set[str]:
    files = (file for folder in folders for file in folder.glob("rank*.loaded"))
    return {os.fsdecode(line) for file in files for line in file.read_bytes().splitlines()}


def _loaded(plan: Plan, folders: Iterable[Path], sources: Collection[Path]) -> Iterator[str]:
    covered = tuple(f"{folder}/" for folder in sources)
    return (line for line in noted(folders) if not line.startswith(covered) and _is_input(plan, line))


def _is_input(plan: Plan, path: str) -> bool:
    """What runs write, in this output folder or another, follows from their own inputs."""
    written = any((folder / OWNER_MARK).is_file() for folder in Path(path).parents)
    return path.startswith("/") and not (written or Path(path).is_relative_to(plan.stand_ins))
