"""The changed lines that ran where the two sides first depart."""

import linecache
from dataclasses import replace
from pathlib import Path

from titancheck.checks.controlled import Controlled
from titancheck.checks.trial import Variant
from titancheck.checks.verdict import Verdict
from titancheck.worker.protocol import Intents, Ran

MOST_SHOWN = 6
_WHERE = (" there", " as the trainer was built", "")  # by remoteness
_STEP_PLACES = ("optimizer", "metrics", "the loss", "the gradients")


def shown(verdict: Verdict, launches: Controlled) -> Verdict:
    trial, place = launches.trial, verdict.data["place"]
    if not (changed := trial.changed_lines()):
        return verdict
    wanted = {
        str(file): tuple(sorted(lines.in_functions | lines.at_import)) for file, lines in changed.items()
    }
    variant = Variant(
        f"changed lines{launches.suffix}", launches.run, intents=Intents(uncompiled=True), lines=wanted
    )
    ran = [one for rank in trial.launch(variant).ranks for one in rank.all(Ran)]
    # A warm process has imported the stack already, so those lines were not seen to run.
    ran += [
        Ran(one.file, line, one.place)
        for one in ran
        if not one.line
        for line in sorted(changed[Path(one.file)].at_import)
    ]
    if not (nearest := _nearest_first(ran, place)):
        return replace(
            verdict, detail=f"{verdict.detail}\nno changed line of Python ran: look at configs and data"
        )
    groups: dict[int, list[tuple[str, int]]] = {}
    for line, remoteness in nearest.items():
        if remoteness < 2 or not groups.keys() - {2}:
            groups.setdefault(remoteness, []).append(line)
    text = [verdict.detail]
    for remoteness, lines in groups.items():
        most = MOST_SHOWN if len(text) == 1 else MOST_SHOWN // 2
        text.append(f"changed lines that ran{_WHERE[remoteness]}:")
        for file, number in lines[:most]:
            text.append(f"  {changed[Path(file)].name}:{number}: {linecache.getline(file, number).strip()}")
        text += [f"  and {len(lines) - most} more"] if lines[most:] else []
    named = [[changed[Path(file)].name, number] for lines in groups.values() for file, number in lines]
    data = {**verdict.data, "lines": named}
    return replace(verdict, detail="\n".join(text), data=data)


def _nearest_first(ran: list[Ran], place: str) -> dict[tuple[str, int], int]:
    found: dict[tuple[str, int], int] = {}
    for one in sorted(
        (one for one in ran if one.line), key=lambda one: (_remoteness(one.place, place), one.place != place)
    ):
        found.setdefault((one.file, one.line), _remoteness(one.place, place))
    return found


def _remoteness(ran_in: str, place: str) -> int:
    """0 at the place itself, 1 in what sets every place up, and 2 elsewhere."""
    # A module's input may have been changed by a line of the block around it.
    related = f"{ran_in}.".startswith(f"{place}.") or place.startswith(f"{ran_in}.")
    in_a_module = place not in ("data", "initialisation", *_STEP_PLACES)
    if (
        related
        or (ran_in in ("step", "the loss") and place in _STEP_PLACES)
        or (ran_in == "backward" and in_a_module)
    ):
        return 0
    return 1 if ran_in == "set-up" else 2
