"""How the cause is chosen among the errors of a log."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.triage.diagnosis import CLASSES
from titancheck.triage.engine import diagnose_text

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.1]:4021"
PORT = "torch.distributed.DistNetworkError: port: 29500, name: EADDRINUSE, message: address already in use"
WATCHDOG = "[rank0]:[E611 11:12:07.393 ProcessGroupNCCL.cpp:632] Watchdog caught collective operation timeout"
TORCH = "/venv/lib/python3.11/site-packages/torch"
STEPS = [f"[titan] - root - INFO - step: {n}  loss: 7.{n}" for n in range(3)]
DONE = "[titan] - root - INFO - Training completed"
CAUSED = ["", "The above exception was the direct cause of the following exception:", ""]
HANDLING = ["", "During handling of the above exception, another exception occurred:", ""]


def traceback(*message, prefix="", frames=("train.py:<module>", "model.py:forward")):
    lines = ["Traceback (most recent call last):"]
    for path, function in (frame.split(":") for frame in frames):
        lines += [f'  File "{path}", line 7, in {function}', "    call()", "    ^^^^^^"]
    return [prefix + line for line in (*lines, *message)]


def caught(*message):
    return traceback(*message, frames=["hub.py:fetch"])


def torchrun_exit(code=1, rank=0):
    return [
        "W0611 11:12:07.45 21 torch/distributed/elastic/api.py:900] Sending process 5 closing signal SIGTERM",
        f"E0611 11:12:07.49 21 elastic/api.py:874] failed (exitcode: {code}) local_rank: {rank}",
        *traceback(
            "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ",
            frames=["/venv/bin/torchrun:<module>"],
        ),
        "Root Cause (first observed failure):",
    ]


def diagnose(*parts):
    return diagnose_text("\n".join(part if isinstance(part, str) else "\n".join(part) for part in parts))


def test_the_cause_has_its_rank_line_and_the_users_calls():
    frames = ["train.py:<module>", f"{TORCH}/nn/module.py:_call_impl", "model.py:forward"]
    found = diagnose(STEPS, traceback(OOM, prefix="[rank1]:[rank9]: ", frames=frames), torchrun_exit())
    assert (found.kind, found.cause, found.rank, found.line) == ("out_of_memory", OOM, 9, 14)
    assert found.chain == ("train.py:7 in <module>", "model.py:7 in forward")


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.randoms(use_true_random=False), st.sampled_from(["[rank{}]: ", "{}: ", "[1,{}]<stderr>:"]))
def test_any_interleaving_of_ranks_gives_the_same_answer(random, prefix):
    ranks = [
        traceback(error, prefix=prefix.format(n)) for n, error in enumerate([PEER, PEER, "KeyError: 'x'"])
    ]
    turns = [n for n, lines in enumerate(ranks) for _ in lines]
    random.shuffle(turns)
    found = diagnose([ranks[n].pop(0) for n in turns], WATCHDOG, torchrun_exit())
    assert (found.kind, found.cause, found.rank, len(found.chain)) == ("code", "KeyError: 'x'", 2, 2)


@pytest.mark.parametrize(
    "prefix",
    [
        "2025-06-05T09:39:00.0285266Z ",
        "2025-06-05T09:39:00.028526Z 01E ",
        "test\tRun tests\t2025-06-05T09:39:00.0285266Z ",
        "2025-06-05T09:39:00.028+08:00 stderr F ",
        "[09:39:00] ",
        "node-3: ",
        "\x1b[36m(WorkerDict pid=27, ip=10.0.0.2)\x1b[0m ",
        "(EngineCore_DP0 pid=626) ERROR 12-05 07:51:00 [core.py:708] ",
        "[rank0]:E0517 15:52:16.058898 12 torch/_inductor/x.py:2100] [0/1] ",
        "Jun 05 09:39:00 host trainer[12]: ",
    ],
)
def test_prefixes(prefix):
    found = diagnose(traceback("KeyError: 'x'", prefix=prefix))
    assert (found.kind, found.cause, len(found.chain)) == ("code", "KeyError: 'x'", 2)


NPU = "RuntimeError: NPU function error: AclrtSynchronizeStream, error code is 507011"
NCCL = "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error"
DYNAMO = "torch._dynamo.exc.BackendCompilerFailed: backend='inductor' raised:"
LINK = "[ERROR] HCCL(7,python):2025-01-01 [comm.cc:9] [Create][DestLink]no link to rank 4"
ASSERTED = "RuntimeError: CUDA error: device-side assert triggered"
LOADER = f"{TORCH}/utils/data/_utils/worker.py:_worker_loop"
FAILURES = {
    "a chain's first link": (
        [caught(OOM), CAUSED, traceback("RuntimeError: step failed")],
        ("out_of_memory", OOM),
    ),
    "not a lookup that was caught on purpose": (
        [caught("KeyError: 'lr'"), HANDLING, traceback("ValueError: Please set --lr")],
        ("config", "Please set --lr"),
    ),
    "not the clean-up that failed next": (
        [caught("NameError: name 'x' is not defined"), HANDLING, traceback(PEER)],
        ("code", "NameError"),
    ),
    "inside a data-loader worker": (
        [
            traceback("KeyError: Caught KeyError in DataLoader worker process 0."),
            [
                "Original Traceback (most recent call last):",
                *traceback("KeyError: 'text'", frames=[LOADER])[1:],
            ],
        ],
        ("data", "KeyError: 'text'"),
    ),
    "inside a Ray task": (
        [
            traceback("ray.exceptions.RayTaskError(KeyError): ray::Worker.step() (pid=7)"),
            caught("KeyError: 1")[1:],
        ],
        ("code", "KeyError: 1"),
    ),
    "below a compiler's wrapper": (
        [traceback(DYNAMO, "AssertionError: bad stride")],
        ("compile", "bad stride"),
    ),
    "a missing module below that wrapper": (
        [traceback(DYNAMO, "ModuleNotFoundError: No module named 'triton'")],
        ("dependency", "triton"),
    ),
    "CANN's detail line": (
        [traceback(NPU, "EZ9999: Inner Error!", "EZ9999: [PID: 3] 2025-07-08-19:23:04.799 tiling failed")],
        ("device", "tiling failed"),
    ),
    "CANN's reason": (
        [traceback(NPU, "EL0004: Failed to allocate memory.", "  Possible Cause: Available memory is low")],
        ("out_of_memory", "EL0004"),
    ),
    "NCCL's last error": (
        [traceback(NCCL, "Last error:", "socket refused")],
        ("communication", "socket refused"),
    ),
    "NCCL's warning": (
        ["n0:5:4 [2] shm.cc:1 NCCL WARN Error while creating shared memory segment", traceback(NCCL)],
        ("environment", "shared memory"),
    ),
    "the kernel's assertion before CUDA's error": (
        [
            "Indexing.cu:1: block: [1,0,0] Assertion `srcIndex < srcSelectDimSize` failed.",
            traceback("RuntimeError: CUDA error: device-side assert triggered"),
        ],
        ("data", "srcIndex"),
    ),
    "a C++ exception after a stack that came with a warning": (
        [
            caught()[1:],
            "terminate called after throwing an instance",
            "  what():  CUDA error: misaligned address",
        ],
        ("device", "misaligned"),
    ),
    "a timeout rather than a closed connection": ([traceback(PEER), WATCHDOG], ("communication", "Watchdog")),
    "an echo when there is nothing else": ([traceback(PEER)], ("communication", "closed by peer")),
    "a killed rank rather than its peers": (
        [traceback(PEER, prefix="[rank0]:"), "[titancheck] rank 1 was killed by SIGKILL"],
        ("out_of_memory", "rank 1 was killed"),
    ),
    "a rank that left in silence rather than its peers": (
        [traceback(PEER, prefix="[rank0]:"), "[titancheck] rank 1 exited with code 3"],
        ("unknown", "rank 1 exited"),
    ),
    "the scheduler's word after the launcher's": (
        [torchrun_exit(-9), "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0"],
        ("out_of_memory", "oom_kill"),
    ),
    "not an error that training got over": (
        [caught(OOM), STEPS, traceback("KeyError: 'x'")],
        ("code", "KeyError"),
    ),
    "not an optional import": (
        [caught("ModuleNotFoundError: No module named 'apex'"), ["INFO: building"] * 3, WATCHDOG],
        ("communication", "Watchdog"),
    ),
    "not an error that the next line shrugs off": (
        [traceback(OOM), "WARNING: falling back to a smaller batch", traceback("KeyError: 'x'")],
        ("code", "KeyError"),
    ),
    "no guess from an error that training got over": ([caught(OOM), STEPS], ("unknown", "exitcode: 1")),
    "an uncaught error before buffered steps": ([traceback(OOM), STEPS], ("out_of_memory", OOM)),
    "an error after the last step": ([STEPS, DONE, traceback("KeyError: 'x'")], ("code", "KeyError")),
    "after a progress bar": (
        [" 50%|#####| 3/6 [00:13<00:20,  1.13it/s][rank2]: " + OOM],
        ("out_of_memory", OOM),
    ),
    "a worker's error rather than the engine's": (
        [
            traceback("RuntimeError: Engine core initialization failed."),
            traceback(OOM, prefix="(Worker pid=2) "),
        ],
        ("out_of_memory", OOM),
    ),
    "not Ray's list of possible reasons": (
        ["(raylet) A worker died or was killed. (1) The process is killed by SIGKILL (3) due to SIGSEGV"],
        ("unknown", "A worker died"),
    ),
    "a broken link before an operator's error": ([LINK, traceback(NPU)], ("communication", "DestLink")),
    "not a broken link after it": ([traceback(NPU), "INFO: stopping", LINK], ("device", "507011")),
    "not CANN's complaints while it fetches the message": (
        [
            traceback(
                NPU,
                "EE1001: [PID: 3] 2025-07-08-19:23:04.798 The argument is invalid.",
                "EH9999: [PID: 3] 2025-07-08-19:23:04.798 rtGetDevMsg execute failed",
                "EZ9999: [PID: 3] 2025-07-08-19:23:04.799 tiling failed",
            )
        ],
        ("device", "tiling failed"),
    ),
    "not a remark that the process outlived": (
        ["probe: Permission denied", ["INFO: building"] * 3, "Connection closed by peer"],
        ("communication", "closed by peer"),
    ),
    "not a quiet rank's error that training got over": (
        [traceback(OOM, prefix="[rank1]:", frames=["hub.py:fetch"]), STEPS, WATCHDOG],
        ("communication", "Watchdog"),
    ),
    "NCCL's warning before its internal error": (
        ["n0:5:4 [2] topo.h:1 NCCL WARN Could not find NET with id 3", traceback(NCCL)],
        ("communication", "NET with id"),
    ),
    "any kernel's assertion": (
        ["a.cu:1: block: [1,0,0], thread: [2,0,0] Assertion `n < 8` failed.", traceback(ASSERTED)],
        ("device", "n < 8"),
    ),
    "a kernel's assertion about numbers": (
        ["a.cu:1: block: [1,0,0], thread: [2,0,0] Assertion `!isnan(x)` failed.", traceback(ASSERTED)],
        ("numerics", "isnan"),
    ),
    "a device that is not visible": (
        [traceback(NPU, "  Set visible device failed, invalid device=4")],
        ("config", "visible device"),
    ),
    "an installed package that fails to import": (
        [traceback("StopIteration", frames=["train.py:<module>", f"{TORCH}ao/__init__.py:<module>"])],
        ("dependency", "StopIteration"),
    ),
    "an unknown key in a config file": (
        [
            traceback(
                "TypeError: __init__() got an unexpected keyword argument 'x'", frames=["a.py:from_yaml"]
            )
        ],
        ("config", "'x'"),
    ),
    "a failed allocation rather than the peers": (
        ["driver.cc:6] failed to allocate 7.5G from device", traceback(PEER)],
        ("out_of_memory", "7.5G"),
    ),
    "CANN's detail line without a process id": (
        [traceback(NPU, "AclNN_Runtime_Error(EZ9903): tiling failed")],
        ("device", "tiling failed"),
    ),
    "CANN's missing kernels": (
        [traceback(NPU, "EZ9999: Parse dynamic kernel config fail.")],
        ("environment", "kernel config"),
    ),
    "an error below the rendezvous": (
        [traceback("etcd.KeyNotFound: /a", frames=[f"{TORCH}/distributed/rendezvous.py:get", "etcd.py:get"])],
        ("rendezvous", "KeyNotFound"),
    ),
    "an error below the compiler": (
        [
            traceback(
                "RuntimeError: no", frames=[f"{TORCH}/_dynamo/convert_frame.py:_compile", "a.py:forward"]
            )
        ],
        ("compile", "RuntimeError: no"),
    ),
    "a library that calls with other arguments": (
        [
            traceback(
                "TypeError: f() takes 2 positional arguments but 3", frames=["/site-packages/trl/a.py:g"]
            )
        ],
        ("dependency", "positional"),
    ),
    "a logged failure to load data rather than the peers": (
        ["ERROR: failed to load dataset c4", WATCHDOG],
        ("data", "c4"),
    ),
    "a logged failure to load a checkpoint rather than the peers": (
        ["ERROR: unable to restore the checkpoint", WATCHDOG],
        ("checkpoint", "restore"),
    ),
    "an unknown C++ exception rather than the peers": (
        ["terminate called after throwing an instance", "  what():  no luck", traceback(PEER)],
        ("unknown", "no luck"),
    ),
    "a reason for exiting, logged as information": (
        ["INFO: Unable to load optimizer from checkpoint a, exiting.", WATCHDOG],
        ("checkpoint", "exiting"),
    ),
    "a refused layout below a wrapper": (
        [traceback("lib.BuildException: in Model:", "ValueError('sequence parallelism must be enabled')")],
        ("config", "must be enabled"),
    ),
}


@pytest.mark.parametrize(("parts", "expected"), FAILURES.values(), ids=FAILURES)
def test_chooses(parts, expected):
    found = diagnose(*parts, torchrun_exit())
    assert found.kind == expected[0]
    assert expected[1] in found.cause


HEALTHY = {
    "warnings": [
        "x.py:1: UserWarning: libjpeg.so.9: cannot open shared object file",
        "WARNING: CUDA out of memory",
    ],
    "a retried download": [caught("requests.exceptions.ReadTimeout: timed out"), "retrying", STEPS],
    "a smaller batch after running out of memory": [caught(OOM), STEPS, DONE],
    "loss scaling": ["{'loss': 2.1, 'grad_norm': nan}", "OVERFLOW! Rank 0 Skipping step.", STEPS],
    "one bad step": ["step: 1 loss: nan", STEPS, DONE],
    "complaints at shutdown": [DONE, traceback("BrokenPipeError: [Errno 32] Broken pipe"), WATCHDOG],
    "a destructor": [STEPS, "Exception ignored in: <function __del__>", caught("TypeError: not callable")],
    "a logged traceback": [traceback(OOM, prefix="WARNING 06-03 14:54:23 [x.py:4] ")],
    "an elastic restart": [
        traceback(PEER),
        torchrun_exit()[:2],
        "INFO will restart worker group",
        STEPS,
        DONE,
    ],
    "tests of failures": [
        "== test session starts ==",
        traceback(OOM),
        torchrun_exit(),
        "== 3 passed in 2.1s ==",
    ],
    "names and settings": [
        "test_x.py::test_CUDA_error PASSED",
        "number of nan iterations: 0",
        "ON_ERROR=raise",
    ],
    "a script that looks for errors": ["+ grep -c 'CUDA out of memory' train.log", "0"],
    "a quiet rank's caught error": [traceback(OOM, prefix="[rank1]:", frames=["hub.py:fetch"]), STEPS[:2]],
    "a probe for PCI devices": ["sh: 1: lspci: not found"],
    "DeepSpeed's probe for optional libraries": ["/usr/bin/ld: cannot find -laio: No such file or directory"],
    "cuDNN's probe for NVRTC": [
        "Could not load library libnvrtc.so. Error: libnvrtc.so: cannot open shared object file"
    ],
    "steps in a progress bar": [caught(OOM), [f"{n}/9 [00:0{n}<00:09, 1.1it/s, loss=2.{n}]" for n in (1, 2)]],
    "verl's last line": ["Final validation metrics: {'reward': 0.5}", WATCHDOG],
    "workers stopped on purpose": [STEPS, "ERROR 09-27 16:03:02 a.py:1] Worker pid 7 died, exit code: -15"],
    "another word for the end": [STEPS, "Training ended", WATCHDOG],
    "a shell pipe that closed early": [STEPS, "cut: write error: Broken pipe"],
}


@pytest.mark.parametrize("parts", HEALTHY.values(), ids=HEALTHY)
def test_healthy(parts):
    assert diagnose(*parts).kind == "none"


def test_mpirun_that_cannot_reach_a_node():
    found = diagnose(
        "ssh: Could not resolve hostname n1", "ORTE was unable to start daemons", ["a hint"] * 20
    )
    assert (found.kind, found.line) == ("environment", 1)


def test_a_loss_that_stays_nan_fails_a_run_that_completes():
    found = diagnose(STEPS, "step: 3 loss: nan", "step: 4 loss: nan", DONE)
    assert (found.kind, found.line, found.transient) == ("numerics", 4, False)


def test_a_later_success_does_not_undo_a_failed_step():
    assert diagnose(traceback(OOM), torchrun_exit(), "+ torchrun b.py", STEPS, DONE).kind == "out_of_memory"


def test_a_checkpoint_error_has_the_rank_that_raised_it():
    outer = traceback("torch.distributed.checkpoint.api.CheckpointException: ranks:[1]", prefix="[rank0]: ")
    inner = traceback("OSError: [Errno 28] No space left", prefix="[rank0]: ", frames=[f"{TORCH}/a.py:write"])
    found = diagnose(outer, inner[0] + " (RANK 1)", inner[1:])
    assert (found.kind, found.rank, len(found.chain)) == ("environment", 1, 2)


def test_a_failed_check_of_ours_is_a_failure():
    assert diagnose(STEPS, DONE, "[titancheck] parity failed: step 1").kind == "numerics"


def test_an_empty_log_is_not_healthy():
    assert diagnose_text("\n\n").kind == "unknown"


def test_a_transient_cause_beside_a_bug_is_not_retried():
    assert diagnose(traceback(PORT)).transient
    assert not diagnose(traceback(PORT), traceback("ValueError: loss is NaN", prefix="[rank1]:")).transient


@pytest.mark.parametrize("first_error", [traceback(OOM), []])
def test_a_missing_checkpoint_follows_from_an_earlier_step(first_error):
    missing = traceback("FileNotFoundError: [Errno 2] No such file or directory: 'out/step-9/.metadata'")
    found = diagnose(
        "+ torchrun a.py", first_error, torchrun_exit(), "+ torchrun b.py", missing, torchrun_exit()
    )
    assert found.kind == ("out_of_memory" if first_error else "unknown")
    assert "missing checkpoint" in found.advice


def test_a_pytest_collection_error():
    found = diagnose(
        "____ ERROR collecting tests/test_a.py ____",
        "ImportError while importing test module '/repo/tests/test_a.py'.",
        "tests/test_a.py:3: in <module>",
        "    import scipy",
        "E   ModuleNotFoundError: No module named 'scipy'",
        "ERROR tests/test_a.py",
        "!!!! Interrupted: 1 error during collection !!!!",
    )
    assert (found.kind, found.line, found.chain) == ("dependency", 5, ("tests/test_a.py:3 in <module>",))


def test_secrets_and_terminal_controls_stay_out(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "swordfish-123")
    assert (
        diagnose(traceback("KeyError: swordfish-123 \x1b]0;x\x07")).cause == "KeyError: *** \ufffd]0;x\ufffd"
    )


PIECES = [
    *traceback(OOM, PEER),
    *CAUSED,
    *HANDLING,
    *torchrun_exit(),
    *STEPS,
    DONE,
    DYNAMO,
    "Original Traceback",
]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["", "[rank1]:"]), st.sampled_from(PIECES) | st.text(max_size=9))))
def test_any_log_gets_an_answer_from_its_own_lines(lines):
    text = "\n".join(map("".join, lines))
    found = diagnose_text(text)
    assert found.kind in CLASSES
    if found.line and text.replace("\n", "").isprintable():
        assert found.cause in text.split("\n")[found.line - 1]
