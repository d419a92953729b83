"""Logs as people paste them: with no start or end, indented, folded, or from a run that hung."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.triage.engine import diagnose_text

ERROR = "ledger.Unbalanced: the books differ"
TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "train.py", line 9, in <module>',
    "    main()",
    '  File "books.py", line 4, in close',
    "    raise Unbalanced(why)",
    ERROR,
]
STEPS = "step: 1 loss: 2.5\nstep: 2 loss: 2.4\n"
SOCKET = "[W611 11:12:07.3 socket.cpp:4] [c10d] The client socket has failed to connect to [n0]:29500"


@settings(derandomize=True, max_examples=80, deadline=None, database=None)
@given(
    st.integers(0, 3),
    st.integers(0, 6),
    st.sampled_from(["", "[rank2]:", "3: ", "(Worker pid=7) ERROR 01-02 03:04:05 [w.py:1] "]),
    st.integers(0, 60),
)
def test_any_excerpt_with_the_exception_gives_it(start, indent, prefix, lines_after):
    lines = [prefix + " " * indent + line for line in TRACEBACK[start:]]
    found = diagnose_text("\n".join(lines) + "\nmore output" * lines_after)
    assert (found.kind, found.cause) == ("unknown", ERROR)


@pytest.mark.parametrize("end", [2, 3, 4, 5])
def test_a_traceback_without_its_exception_is_a_failure(end):
    found = diagnose_text("\n".join(TRACEBACK[:end]))
    assert (found.kind, found.signature, found.line) == ("unknown", "cut-off", end)


@pytest.mark.parametrize("line_end", [" ", "\\n", "\n> "])
def test_a_traceback_that_lost_its_line_ends(line_end):
    found = diagnose_text(line_end.join([*TRACEBACK[:-1], "KeyError: 'x'"]))
    assert (found.kind, found.cause, len(found.chain)) == ("code", "KeyError: 'x'", 2)


@pytest.mark.parametrize("before", ["<job 7|node 2> ", "loading shards[rank3]: ", "done in 3 s. "])
def test_an_exception_in_the_middle_of_a_line(before):
    found = diagnose_text(f"{STEPS}{before}KeyError: 'x'")
    assert (found.kind, found.cause) == ("code", "KeyError: 'x'")


def test_the_launcher_says_which_rank_failed_first():
    found = diagnose_text(
        "[rank0]: KeyError: 'x'\n[rank5]: OSError: [Errno 28] No space left on device\n"
        "Root Cause (first observed failure):\n[0]:\n  rank      : 5 (local_rank: 1)"
    )
    assert (found.kind, found.rank) == ("environment", 5)


@pytest.mark.parametrize(
    ("kind", "ending"),
    [
        ("communication", "n:1:2 [0] NCCL WARN the peer left\n" + "n:1:2 [0] NCCL INFO init.cc:1 -> 2\n" * 9),
        ("communication", 'Thread 7 (idle): "MainThread"\n    barrier (torch/distributed_c10d.py:4)'),
        ("communication", '  File "distributed_c10d.py", line 4, in barrier\nKeyboardInterrupt'),
        ("rendezvous", f"{SOCKET} (errno: 110 - Connection timed out)."),
        ("unknown", "Timeout (0:05:00)!\nThread 0x7f (most recent call first):"),
        ("unknown", "frame #3: run() + 0x1 (0x7f in libtorch.so)"),
        ("unknown", "the upload failed"),
    ],
)
def test_a_log_that_ends_badly_is_not_healthy(kind, ending):
    assert diagnose_text(STEPS + ending).kind == kind


@pytest.mark.parametrize(
    "log",
    [
        f"{SOCKET} (errno: 97 - Address family not supported by protocol).",
        f"{SOCKET} (errno: 111 - Connection refused).\n" + "building a layer\n" * 9,
        f"n:1:2 [0] NCCL WARN the peer left\n{STEPS}",
        f"{STEPS}checked 9 files, 0 failed",
        f"{STEPS}[titancheck] init passed: no NaN in any weight",
    ],
)
def test_a_run_that_goes_on_is_healthy(log):
    assert diagnose_text(log).kind == "none"


def test_a_failed_check_that_quotes_a_cause_stays_failed():
    log = "[titancheck] export failed: Error while deserializing header\nTraining completed"
    assert diagnose_text(log).kind == "checkpoint"


@pytest.mark.parametrize(
    ("kind", "cause", "lines"),
    [
        ("unknown", "exitcode: 1", ["failed (exitcode: 1) local_rank: 0", *TRACEBACK[:3]]),
        (
            "code",
            "SIGSEGV",
            ["exitcode  : -11 (pid: 7)", "traceback : Signal 11 (SIGSEGV) received by PID 7"],
        ),
        ("data", "too long", ["corpus/dataset.py:4: RuntimeWarning: wrapped", "ValueError: too long"]),
        ("dependency", "scipy", ["[job 7] ModuleNotFoundError: No module named 'scipy'", "bye"]),
        ("communication", "refused", ["n:1:2 NCCL INFO connect returned Connection refused, retrying"] * 4),
        ("device", "CUDA", ["INFO: Application startup complete.", "RuntimeError: CUDA error: unknown"]),
        (
            "rendezvous",
            "Socket Timeout",
            [
                *TRACEBACK[:3],
                "RuntimeError: Socket Timeout",
                "During handling of the above exception, another exception occurred:",
                *TRACEBACK[:3],
                "AttributeError: 'Trainer' object has no attribute 'log'",
            ],
        ),
    ],
)
def test_the_most_telling_line_is_chosen(kind, cause, lines):
    found = diagnose_text("\n".join(lines))
    assert found.kind == kind
    assert cause in found.cause


def test_an_error_logged_by_each_caller_gives_the_innermost_line():
    lines = ["no size in the file", "cannot build the node", "the compiler gave up"]
    found = diagnose_text("\n".join(f"ERROR 01-02 03:04:05 [e.py:1] {line}" for line in lines))
    assert (found.kind, found.cause) == ("compile", lines[0])


def test_of_torn_tracebacks_the_first_to_speak_counts():
    said = "Duplicate GPU detected : rank {} and rank 0"
    found = diagnose_text("\n".join([said.format(3), *TRACEBACK[:3], "OSError:", said.format(7)]))
    assert (found.kind, found.cause, len(found.chain)) == ("config", said.format(3), 1)


def test_a_native_exception_behind_a_logger_is_a_failure():
    said = "[2026-01-02 03:04:05,6 E 7 7] log.cc:1: not caught. what(): no luck"
    found = diagnose_text(said + "\n/lib/libray.so(+0x1) run()" * 30)
    assert (found.kind, found.cause) == ("unknown", said)


def test_a_stack_dump_yields_to_the_verdict_that_follows_it():
    dump = 'Thread 0x7f (most recent call first):\n  File "a.py", line 4 in wait\n'
    found = diagnose_text(f"{STEPS}{dump}[titancheck] completes failed: no rank made progress for 15 s")
    assert (found.kind, found.signature) == ("communication", "titancheck-hang")
