"""From the ranks' stack dumps: who left the others waiting, and where."""

import re
from collections import Counter
from collections.abc import Mapping

from titancheck.triage.diagnosis import Diagnosis
from titancheck.wording import ranks_named

_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*$", re.MULTILINE)
_PLUMBING = re.compile(r"^<|/lib/python[\d.]+/(?!(?:site|dist)-packages)|/titancheck/worker/|/torch/")
_WAITING = re.compile(r"/torch/distributed/")
_IN_BACKWARD = re.compile(r"/torch/autograd/")
Frame = tuple[str, str, str]


def main_stack(dump: str) -> list[Frame]:
    """The main thread's frames in the first dump, innermost first. It alone began in our entry script."""
    stacks = [_FRAME.findall(thread) for thread in _THREAD.split(dump)]
    return next(
        (frames for frames in stacks if frames and frames[-1][0].endswith("entry.py")), max(stacks, key=len)
    )


def diagnose_hang(dumps: Mapping[int, str], why: str) -> Diagnosis:
    """`dumps` has an entry, perhaps empty, for each rank that had not exited."""
    stacks = {rank: main_stack(dump) for rank, dump in dumps.items()}
    if not any(stacks.values()):
        advice = "No rank gave a stack. Check that they started and can reach each other, or raise --timeout."
        return Diagnosis("unknown", why, advice, signature="hang")
    grades = {rank: _how_surely_waiting(frames) for rank, frames in stacks.items()}
    places = Counter(_place(frames) for frames in stacks.values())
    rank = min(stacks, key=lambda one: (grades[one], places[_place(stacks[one])]))
    others = [
        one for one in stacks if (grades[one], _place(stacks[one])) != (grades[rank], _place(stacks[rank]))
    ]
    chain = tuple(_words(frame) for frame in reversed(stacks[rank]) if not _PLUMBING.search(frame[0]))
    waiting = [one for one in others if grades[one]]
    if not waiting or (
        grades[rank] == max(grades.values()) and places[_place(stacks[rank])] == max(places.values())
    ):
        where = "; ".join(f"rank {one} {_place(frames)}" for one, frames in list(stacks.items())[:8])
        if all(grades.values()) and others:
            advice = (
                "The ranks wait in different collectives. Make every rank call the same ones, "
                "in the same order."
            )
            return Diagnosis("communication", f"{why}: {where}", advice, chain=chain, signature="hang")
        advice = "No rank waits for another. If the run is only slow, raise --timeout or --hang-timeout."
        return Diagnosis("unknown", f"{why}: {where}", advice, chain=chain, signature="hang")
    names = ranks_named(waiting[:8])
    cause = (
        f"{why}: rank {rank} {_place(stacks[rank])}, "
        f"and left {names} waiting {_place(stacks[waiting[0]]).removeprefix('is ')}"
    )
    advice = f"Find out why rank {rank} does not move on. The log ends with every rank's stack."
    return Diagnosis("communication", cause, advice, rank, chain=chain, signature="hang")


def _how_surely_waiting(frames: list[Frame]) -> int:
    """2 inside torch.distributed, 1 in a backward pass, where native code may wait unseen, else 0."""
    for file, _, _ in frames:
        if _WAITING.search(file):
            return 2
        if _IN_BACKWARD.search(file):
            return 1
        if not _PLUMBING.search(file):
            break
    return 0


def _place(frames: list[Frame]) -> str:
    if not frames:
        return "does not answer signals"
    return f"is at {_words(next((frame for frame in frames if not _PLUMBING.search(frame[0])), frames[0]))}"


def _words(frame: Frame) -> str:
    return "{}:{} in {}".format(*frame)
