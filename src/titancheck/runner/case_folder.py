"""OUT/<case>/: what titancheck keeps there. Any other file in it is the user's, and stays."""

import os
import shutil
from pathlib import Path

from titancheck.cases.definition import Stage
from titancheck.errors import UsageError
from titancheck.files import OWNER_MARK, read_text, write_atomic
from titancheck.plan.planning import Plan
from titancheck.runner.repro import write_repro

_OF_AN_ATTEMPT = ("test.log", "dump", "runs")
OURS = (*_OF_AN_ATTEMPT, "attempts", "config.toml", "repro.sh", "repro.json", "result.json")


def _ours(plan: Plan) -> tuple[str, ...]:
    return (*OURS, *plan.case.writes) if isinstance(plan.case, Stage) else OURS


def refuse_if_foreign(plan: Plan) -> None:
    folder = plan.folder
    taken = [folder / name for name in _ours(plan) if os.path.lexists(folder / name)]
    if os.path.lexists(folder) and not folder.is_dir():
        taken = [folder]
    if taken and not (folder / OWNER_MARK).is_file():
        raise UsageError(
            f"{taken[0]} was not written by titancheck. Move it, or choose another output folder."
        )


def mark(plan: Plan) -> None:
    refuse_if_foreign(plan)
    write_atomic(
        plan.folder / OWNER_MARK, f"On a rerun titancheck replaces these here: {', '.join(_ours(plan))}\n"
    )


def clear(plan: Plan) -> None:
    mark(plan)
    for name in _ours(plan):
        _remove(plan.folder / name)


def prepare(plan: Plan) -> None:
    """Clear the last run, whose checkpoints the trainer would otherwise resume from."""
    config = read_text(plan.config_path)
    clear(plan)
    write_atomic(plan.config_copy, config)
    write_repro(plan)


def shelve_attempt(plan: Plan, number: int) -> Path:
    """Keep a failed attempt, and leave the folder clean for the next."""
    shelf = plan.folder / "attempts" / str(number)
    shelf.mkdir(parents=True)
    for name in _OF_AN_ATTEMPT:
        if (plan.folder / name).exists():
            (plan.folder / name).rename(shelf / name)
    return shelf


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
