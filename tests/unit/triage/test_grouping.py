import pytest

from titancheck.triage.diagnosis import Diagnosis
from titancheck.triage.engine import diagnose_text
from titancheck.triage.grouping import cause_key, group_failures


def key(line):
    return cause_key(diagnose_text(line))


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("[rank{}]: KeyError: 'x'", 0, 13),
        ("[titancheck] rank {} was killed by SIGKILL", 0, 13),
        ("OSError: address already in use: {}", "node-a:29500", "10.0.0.2:41"),
        ("OSError: [Errno 28] No space left on device: '{}'", "/out/fsdp/a.bin", "runs/tp/b.bin"),
        (
            "{} - root - ERROR - CUDA error: misaligned address",
            "2025-01-02 10:00:00,123",
            "2026-11-12 01:02:03,4",
        ),
        ("RuntimeError: CUDA out of memory. Tried to allocate {}", "2.00 GiB. GPU 0", "512 MiB. GPU 1 has"),
        ("RuntimeError: bad pointer {}", "0x7faf5458", "0x55aa01"),
        ("ImportError: cannot import name 'a' from 'b' ({}/b.py)", "/repo/src", "/tmp/base-1f/src"),
    ],
)
def test_incidentals_do_not_count(template, first, second):
    assert key(template.format(first)) == key(template.format(second))


@pytest.mark.parametrize(
    ("template", "first", "second"),
    [
        ("ModuleNotFoundError: No module named '{}'", "scipy", "triton"),
        ("KeyError: '{}'", "w1", "w2"),
        ("RuntimeError: NPU function error: sync, error code is {}", 507011, 507035),
        ('Traceback (most recent call last):\n  File "a.py", line 1, in {}\nAssertionError', "f", "g"),
    ],
)
def test_different_causes_differ(template, first, second):
    assert key(template.format(first)) != key(template.format(second))


def test_groups_leave_out_the_healthy_and_keep_the_silent_apart():
    bug, silent = diagnose_text("KeyError: 1"), diagnose_text("ERROR: Job failed: exit code 1")
    named = {"a": bug, "b": silent, "c": Diagnosis("none", "", ""), "d": bug, "e": silent}
    assert group_failures(named.items()) == [["a", "d"], ["b"], ["e"]]
