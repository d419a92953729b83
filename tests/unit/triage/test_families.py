"""Errors that are classed by where they were raised, by their words, or by the lines around them."""

import pytest

from titancheck.triage.engine import diagnose_text

EXIT = "E0611 11:12:07.49 21 elastic/api.py:874] failed (exitcode: 1) local_rank: 0"
STEP = "step: 4  loss: 7.1"
NONE = "TypeError: 'NoneType' object is not subscriptable"
SHAPE = "RuntimeError: The size of tensor a (8) must match the size of tensor b (4)"
STORE = "torch/distributed/rendezvous.py:_create_c10d_store"
NPU_CALL = "[rank0]:[E611 11:12:07.3 op.cpp:4] NPU function error: call aclnnAdd failed, error code is 107000"
TIMEOUT = "[E611 11:12:07.3 nccl.cpp:6] Watchdog caught collective operation timeout"
LOGGED = "E0611 11:12:07.1 9 select_algorithm.py:5] "


def raised(message, at="lib.py:run"):
    frames = (frame.split(":") for frame in f"train.py:<module> {at}".split())
    lines = [f'  File "{path}", line 7, in {function}\n    call()' for path, function in frames]
    return "\n".join(["Traceback (most recent call last):", *lines, message])


BY_PLACE = [
    ("data", NONE, "torch/utils/data/_utils/fetch.py:fetch mine.py:read"),
    ("checkpoint", NONE, "engine.py:load_checkpoint zero.py:restore"),
    ("checkpoint", SHAPE, "engine.py:load_checkpoint zero.py:restore"),
    ("rendezvous", "RuntimeError: Connection reset by peer", STORE),
    ("rendezvous", "socket.gaierror: [Errno -2] Name or service not known", STORE),
    ("rendezvous", "RuntimeError: rank 4 lies outside [0, 3]", "c10d.py:init_process_group"),
    ("dependency", "KeyError: 'newmodel'", "auto/configuration_auto.py:__getitem__"),
    ("dependency", "TypeError: 'type' object is not subscriptable", "types_.py:<module>"),
    ("device", "RuntimeError: switch refused", "lib/torch_npu/npu/utils.py:set_mode"),
    ("checkpoint", "KeyError: 'vision.blocks.0.qkv.weight'", "quant_config.py:is_skipped"),
]
BY_WORDS = [
    ("environment", "OSError: [Errno 36] File name too long: 'a'"),
    ("environment", "AssertionError: CUDA is not available"),
    ("dependency", "RuntimeError: The logger requires tensorboard to be installed"),
    ("dependency", "AssertionError: Unknown backend type hccl"),
    ("config", "RuntimeError: Pipeline Parallel requires two layers a stage"),
    ("out_of_memory", "RuntimeError: not enough device memory for the pool"),
    ("device", "RuntimeError: NPU function error: aclrtDeviceEnablePeerAccess, error code is 507899"),
    ("device", "RuntimeError: AttentionOperation setup failed!"),
    ("compile", 'RuntimeError: E40021: Failed to compile Op [Add]: File "add.py", line 4, in build'),
    ("code", "RuntimeError: Tensors must be contiguous"),
    ("code", "ValueError: Expected input batch_size (3) to match target batch_size (2)."),
    ("data", "KeyError: 'prompt'"),
    ("data", "AssertionError: the data has no source field"),
    ("config", "ValueError: Invalid attention arguments: none"),
    ("code", "ValueError: invalid literal for int() with base 10: '7.safetensors'"),
]
BY_CONTEXT = [
    ("data", "Dataset does not exist: /a", ["Dataset does not exist: /a", raised(NONE)]),
    ("numerics", "NaN grad norm", ["WARNING optim.py: NaN grad norm, check the run"]),
    ("device", "bad copy kind", [NPU_CALL, "[PID: 7] 2025-06-11 Invalid_Argument(EE1001): bad copy kind"]),
    ("environment", "run.sh: No such file", ["bash: run.sh: No such file or directory"]),
    ("environment", "curl: (28)", ["curl: (28) Failed to connect to mirror port 443"]),
    ("communication", "NET/OFI", ["n:1:2 [0] NCCL WARN NET/OFI Request 0x1 completed with error"]),
    (
        "code",
        "NameError",
        [f"{LOGGED}No valid triton configs.", f"{LOGGED}Ignoring this choice.", raised("NameError: x")],
    ),
    ("numerics", "Loss  nan", ["Epoch: [2][10/90]  Loss  nan"]),
    ("numerics", "loss=nan", ["Epoch 2: 6it [01:53, 1.1s/it, loss=nan]saving"]),
    ("environment", "Timeout of", ["Error: Final attempt failed. Timeout of 5000ms hit"]),
    ("communication", "recv", ["n:1:2 [0] NCCL WARN Net : Call to recv failed : Connection timed out"]),
    (
        "communication",
        "Stream synchronize",
        ["[W a.cpp:4] Warning: NPU warning, error code is 507046", "EE1002: Stream synchronize timeout."],
    ),
    (
        "compile",
        "no such target",
        [raised("MLIRCompilationError:\n///----[BEG]----\nstage error:\nno such target")],
    ),
    (
        "compile",
        "Error building",
        [
            raised("RuntimeError: Error building extension 'adam'"),
            raised("ImportError: /c/torch_extensions/adam.so: cannot open shared object file"),
        ],
    ),
    (
        "device",
        "CUDA error",
        ["Checkpoint not found for rank 1", raised("RuntimeError: CUDA error: unknown")],
    ),
    (
        "device",
        "bad mask",
        [NPU_CALL, "EZ9999: Inner Error!", "EZ9999[PID: 7] 2025-06-11 (EZ9999): bad mask"],
    ),
    ("communication", "Watchdog", ["No checkpoint found, training from scratch", TIMEOUT]),
    ("communication", "Watchdog", ["sh: 1: nvcc: not found", *["building a layer"] * 8, TIMEOUT]),
    (
        "communication",
        "Transport",
        ["[ERROR] HCCL(7,): ---- RESULT ----", "[ERROR] HCCL(7,): Transport init error"],
    ),
    (
        "rendezvous",
        "timed out",
        ["[W611 11:12:07.3 socket.cpp:4] waitForInput: socket 9 timed out after 5ms"],
    ),
    ("environment", "Munge", ["srun: error: Munge encode failed: no socket"]),
    (
        "numerics",
        "loss scale to",
        [
            "Skipping step, reducing loss scale to 1e-300",
            raised("ZeroDivisionError: by zero", "scaler.py:unscale"),
        ],
    ),
]
HEALTHY = [
    ["wandb: ERROR the upload was refused", STEP],
    ["fatal: not a git repository (or any of the parent directories): .git"],
    ["WARNING optim.py: NaN grad norm, check the run", STEP],
    [
        "Traceback (most recent call last):",
        '  File "a.py", line 1, in check',
        "AssertionError: no turns",
        STEP,
    ],
    ["Checkpoint file old.pt not found.", "averaged the rest"],
    ["Installed CUDA version 12.2 does not match 12.1, accepting this combination"],
    ["AttributeError: 'MessageFactory' object has no attribute 'GetPrototype'"],
    ["CUDA out of memory at 64, reducing batch size to 32"],
]


@pytest.mark.parametrize(("kind", "message", "at"), BY_PLACE)
def test_the_stack_gives_the_class(kind, message, at):
    found = diagnose_text(f"{raised(message, at)}\n{EXIT}")
    assert (found.kind, found.cause) == (kind, message)


@pytest.mark.parametrize("message", [NONE, SHAPE])
def test_the_same_errors_in_a_model_are_bugs(message):
    assert diagnose_text(raised(message, "model.py:forward")).kind == "code"


@pytest.mark.parametrize(("kind", "message"), BY_WORDS)
def test_the_words_give_the_class(kind, message):
    found = diagnose_text(f"{raised(message)}\n{EXIT}")
    assert (found.kind, found.cause) == (kind, message)


@pytest.mark.parametrize(("kind", "cause", "lines"), BY_CONTEXT)
def test_a_line_nearby_gives_the_reason(kind, cause, lines):
    found = diagnose_text("\n".join([*lines, EXIT]))
    assert found.kind == kind
    assert cause in found.cause


@pytest.mark.parametrize("lines", HEALTHY)
def test_alarming_lines_of_a_healthy_run(lines):
    assert diagnose_text("\n".join([STEP, *lines])).kind == "none"
