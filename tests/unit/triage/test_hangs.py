from titancheck.triage.hangs import diagnose_hang

ENTRY = '  File "/x/titancheck/worker/entry.py", line 18 in <module>\n'
IDLE = 'Thread 0x1 (most recent call first):\n  File "/lib/python3.11/threading.py", line 327 in wait\n\n'


def dump(*frames):
    lines = "".join(f'  File "{file}", line {line} in {name}\n' for file, line, name in frames)
    return f"{IDLE}Current thread 0x2 (most recent call first):\n{lines}{ENTRY}"


def waiting(line=10):
    return dump(
        ("/site-packages/torch/distributed/distributed_c10d.py", 1, "all_reduce"),
        ("/t/train.py", line, "step"),
    )


def test_the_rank_outside_the_collective_is_named():
    found = diagnose_hang({0: waiting(), 1: dump(("/t/data.py", 5, "read")), 2: waiting()}, "stuck")
    assert (found.rank, found.kind) == (1, "communication")
    assert (
        found.cause
        == "stuck: rank 1 is at /t/data.py:5 in read, and left ranks 0, 2 waiting at /t/train.py:10 in step"
    )


def test_the_odd_one_out_among_collectives_is_named():
    assert diagnose_hang({0: waiting(), 1: waiting(), 2: waiting(99)}, "stuck").rank == 2


def test_a_rank_that_gives_no_stack_is_named():
    assert diagnose_hang({0: waiting(), 1: ""}, "stuck").rank == 1


def test_nobody_is_blamed_without_evidence():
    busy = dump(("/t/model.py", 5, "forward"))
    assert diagnose_hang({0: busy, 1: busy}, "slow").kind == "unknown"
    assert diagnose_hang({0: waiting(), 1: waiting(99)}, "stuck").rank is None
