import pytest
from fake_records import built, records, step

from titancheck.checks.resume import compare
from titancheck.worker.protocol import Batch, End, Start, State


def leg(first, last, **faults):
    """`faults` replace what the leg's first step, or its loaded state, would be."""

    def state(at, fault):
        return State(at, {"w": ("", at)}, {"m": ("", faults.get(fault, at))})

    events = [built(), Start(faults.get("start", first)), state(first, "loaded")]
    for at in range(first + 1, last + 1):
        numbers = {key: faults[key] for key in ("lr", "local_loss") if key in faults}
        batch = Batch(at, (faults.get("batch", at),))
        events += [batch, step(at, **numbers), state(at, "stepped")]
    return records([*events, End(last)])


def outcome(tolerance=None, **faults):
    return compare(leg(0, 3), [leg(0, 1), leg(1, 2), leg(2, 3, **faults)], tolerance)


def test_a_faithful_resume_passes():
    assert outcome() == (None, "")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"start": 0}, "restarts at step 1, not 3"),
        ({"loaded": 0}, "optimizer states are not what was saved"),
        ({"batch": 1}, "it is the batch of step 1"),
        ({"lr": [5e-4]}, "the learning rate is 0.0005"),
        ({"local_loss": 3.0000002}, "loss is 3.0000002"),
        ({"stepped": 9}, "optimizer states differ"),
    ],
)
def test_each_difference_is_named(fault, words):
    at, problem = outcome(**fault)
    assert at == 3
    assert problem.startswith("after the second resume")
    assert words in problem


def test_a_noisy_backend_excuses_rounding_and_nothing_else():
    assert outcome(1e-5, local_loss=3.0000002, stepped=9) == (None, "")
    assert all(outcome(1e-5, **fault)[0] for fault in ({"local_loss": 3.01}, {"loaded": 0}, {"batch": 1}))
