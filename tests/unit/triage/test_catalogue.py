"""Messages of torch, NCCL, CANN and the frameworks, each as the error that ends a run."""

import pytest

from titancheck.triage.engine import diagnose_text
from titancheck.triage.signatures import load_signatures

MESSAGES = {
    "environment": [
        "wandb.errors.CommError: timed out",
        "botocore.exceptions.ClientError: An error occurred (ExpiredToken)",
        "OSError: [Errno 107] Transport endpoint is not connected: '/mnt/a'",
        "filelock._error.Timeout: The file lock 'a' could not be acquired.",
        "RuntimeError: FP8 needs compute capability 8.9 or higher",
        "ValueError: type fp8e4nv not supported in this architecture",
        "RuntimeError: HIP error: invalid device function",
        "RuntimeError: NVML_SUCCESS == nvmlInit_v2_() INTERNAL ASSERT FAILED",
        "RuntimeError: No NPU devices are available",
        "RuntimeError: CUDA error: MPS client failed to connect",
        "subprocess.CalledProcessError: Command 'ssh n1 hostname' returned non-zero exit status 255.",
        "OSError: aclInit failed with 507008",
        "RuntimeError: Op Dispatch not support soc version ascend310p",
        "OSError: [Errno 121] Remote I/O error",
        "OSError: [Errno 28] No space left on device",
        "OSError: [Errno 122] Disk quota exceeded",
        "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. It is possible that",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "RuntimeError: CUDA error: no kernel image is available for execution on the device",
        "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized",
        "ImportError: libhccl.so: cannot open shared object file: No such file or directory",
        "PermissionError: [Errno 13] Permission denied: '/outputs/checkpoint'",
        "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
        "RuntimeError: Unsupported soc version: Ascend310B4",
        "OSError: [Errno 24] Too many open files",
        "OSError: 设备上没有空间",
    ],
    "dependency": [
        "ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.29' not found",
        "RuntimeError: module compiled against API version 0x10",
        "RuntimeError: Only a single TORCH_LIBRARY can be used for triton",
        "RuntimeError: Two accelerators cannot be used at the same time",
        "RuntimeError: cuDNN error: CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED",
        "RuntimeError: the CUDA extension fused_mlp module is not found",
        "RuntimeError: flash_attn is required for packed sequences",
        "ModuleNotFoundError: No module named 'flash_attn'",
        "ImportError: flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi",
        "AttributeError: module 'torch.distributed' has no attribute 'set_timeout'",
        "ValueError: numpy.dtype size changed, may indicate binary incompatibility.",
        "RuntimeError: operator torchvision::nms does not exist",
        "AssertionError: Torch not compiled with CUDA enabled",
        "RuntimeError: torch_npu version 2.1.0 does not match torch version 2.5.1",
        "RuntimeError: torchft is not installed. Please install it.",
    ],
    "config": [
        "lightning.MisconfigurationException: You requested 2 devices",
        "ValueError: Invalid learning rate: -1",
        "NotImplementedError: Optimizer Lion not added.",
        "RuntimeError: all reduce requires setting the environment variable CUDA_DEVICE_MAX_CONNECTIONS",
        "RuntimeError: DeviceMesh only support homogeneous hardware",
        "absl.flags.UnrecognizedFlagError: Unknown command line flag 'a'",
        "AssertionError: only support equal chunk, not 6 in 4",
        "ValueError: num_workers should be a positive integer",
        "RuntimeError: The two settings contradict each other",
        "ValueError: Invalid field names in <class 'Training'> data: {'seq_length'}.",
        "AssertionError: global batch size (30) is not divisible by micro batch size (4)",
        "ValueError: Total number of attention heads (28) must be divisible by tensor parallel size (8).",
        "omegaconf.errors.ConfigAttributeError: Key 'lr' is not in struct",
        "tomllib.TOMLDecodeError: Invalid value (at line 3, column 9)",
        "RuntimeError: CUDA error: invalid device ordinal",
        "AssertionError: warmup_steps should be less than lr_decay_steps",
        "ValueError: Please specify `max_steps` in streaming mode.",
    ],
    "out_of_memory": [
        "ray.exceptions.ObjectStoreFullError: the store is full",
        "RuntimeError: Triton Error [CUDA]: out of memory",
        "RuntimeError: UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY",
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "RuntimeError: CUDA error: out of memory",
        "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "ValueError: No available memory for the cache blocks.",
        "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
        "MemoryError",
        "RuntimeError: 显存不足",
    ],
    "communication": [
        "RuntimeError: Application timeout caused pair closure",
        "RuntimeError: params[0] appears not to match sizes of the same param in process 0",
        "RuntimeError: The Inner error is reported as above; working operator name is LcclAllGather",
        "RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:81] Timed out waiting 1800000ms for recv",
        "RuntimeError: Detected mismatch between collectives on ranks.",
        "RuntimeError: NCCL Error 1: unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
        "RuntimeError: OpParamMaker.cpp:281 OPS function error: HcclAllreduce, error code is 6",
    ],
    "rendezvous": [
        "RuntimeError: [gloo/transport/tcp/pair.cc:7] connect [127.0.1.1]:80: Connection refused",
        "ray.exceptions.RpcError: Gave up waiting for GCS to become available",
        "torch.distributed.DistNetworkError: The server socket has failed to listen. name: EADDRINUSE",
        "torch.distributed.elastic.rendezvous.api.RendezvousTimeoutError",
        "torch.distributed.DistNetworkError: The client socket has timed out after 600000ms",
        "ValueError: env:// rendezvous: environment variable RANK expected, but not set",
    ],
    "data": [
        "tarfile.ReadError: unexpected end",
        "RuntimeError: could not parse ModelProto from tokenizer.model",
        "datasets.exceptions.DatasetNotFoundError: Dataset 'c5' doesn't exist on the Hub",
        "RuntimeError: stack expects each tensor to be equal size, but got [3] at entry 0",
        "ValueError: num_samples should be a positive integer value, but got num_samples=0",
        "FileNotFoundError: Unable to find '/data/train.jsonl'",
        "IndexError: index out of range in self",
    ],
    "checkpoint": [
        "OSError: cloned without having git-lfs installed",
        "KeyError: 'param_groups'",
        "FileNotFoundError: --checkpoint.load_step=5 but checkpoint out/step-5 is not found.",
        "RuntimeError: Missing key in checkpoint state_dict: layers.0.attention.wq.weight.",
        "_pickle.UnpicklingError: invalid load key, 'v'.",
        "_pickle.UnpicklingError: Weights only load failed.",
        "ValueError: Can't find a valid checkpoint at saves/checkpoint-500",
        "RuntimeError: [enforce fail at inline_container.cc:595] . unexpected pos 64 vs 0",
    ],
    "numerics": [
        "torch._C._LinAlgError: eigh failed to converge",
        "AssertionError: Loss mismatch at step 3",
        "RuntimeError: all elements of input should be between 0 and 1",
        "ValueError: cost matrix contains invalid numeric entries",
        "AssertionError: Rank 11: found NaN in local grad norm in backward pass",
        "RuntimeError: probability tensor contains either `inf`, `nan` or element < 0",
        "RuntimeError: The total norm of order 2.0 for gradients from `parameters` is non-finite",
        "ValueError: Loss is NaN at step 40",
    ],
    "device": [
        "RuntimeError: No available kernel. Aborting execution.",
        "RuntimeError: miopenStatusUnknownError",
        "RuntimeError: cuBLAS Error: an internal operation failed",
        "RuntimeError: HBM MULTI BIT ECC ERROR",
        "RuntimeError: backend failed: UR_RESULT_ERROR_DEVICE_LOST",
        "RuntimeError: FlashAttention does not support a head of 512",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
        "torch.AcceleratorError: CUDA error: uncorrectable ECC error encountered",
        "RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED",
        "RuntimeError: call aclnnMatmul failed, detail:EZ1001: self not implemented for DT_DOUBLE",
        "torch.distributed.DistBackendError: [Rank 1] watchdog thread terminated: CUDA error: unknown error",
    ],
    "compile": [
        "torch.fx.proxy.TraceError: control flow",
        "RuntimeError: the current capture mode does not support this call",
        "RuntimeError: NPU function error: copy, error code is 107030",
        "torch._dynamo.exc.Unsupported: Graph break under GenericContextWrappingVariable",
        "torch._inductor.exc.CppCompileError: C++ compile error",
        "triton.runtime.errors.OutOfResources: out of resource: shared memory, Required: 131072",
        "subprocess.CalledProcessError: Command '['/usr/bin/gcc', 'a.c']' returned non-zero exit status 1.",
        "RuntimeError: Error building extension 'fused_adam'",
    ],
    "code": [
        "_pickle.PicklingError: Can't pickle a lambda",
        "ValueError: trying to initialize the default process group twice!",
        "RuntimeError: before the process has finished its bootstrapping phase",
        "RuntimeError: MmBackward0 returned an invalid gradient",
        "torch.distributed.pipelining.PipeliningShapeError: stage 1",
        "einops.EinopsError: bad pattern",
        "TypeError: forward() got an unexpected keyword argument 'enable_gqa'",
        "UnboundLocalError: cannot access local variable 'loss'",
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (4x8 and 16x8)",
        "ImportError: cannot import name 'a' from partially initialized module 'b'",
        "KeyError: 'labels'",
        "ValueError: too many values to unpack (expected 2)",
        "AssertionError",
    ],
    "unknown": ["mylib.FrobnicationError: the widget is upside down", "RuntimeError: no luck"],
}
LINES = {
    "environment": [
        "srun: error: task 3 launch failed: no such user",
        "ssh: connect to host n2 port 22: Connection refused",
        "##[error]No runner matching the specified labels was found: npu",
        "Error: Pod failed to come online",
        "slurmstepd: error: execve(): train.sh: No such file or directory",
        "srun: error: Unable to create step for job 7",
        "[ERROR] [launch.py:1] ['train.py'] exits with return code = -7",
        "[ERROR] [launch.py:1] ['train.py'] exits with return code = -4",
        "worker exited with code 135",
        "slurmstepd: error: *** JOB 81 ON n1 CANCELLED AT 2025-01-01T10:00:00 DUE TO TIME LIMIT ***",
        "run.sh: line 4: torchrun: command not found",
        "##[error]The runner has received a shutdown signal.",
        "ERROR: Job failed (system failure): prepare environment: waiting for pod running",
        "docker: Error response from daemon: could not select device driver",
    ],
    "dependency": ["ERROR: No matching distribution found for torch-npu==9"],
    "config": [
        "pretrain_gpt.py: error: unrecognized arguments: --use-flash",
        "│ Unrecognized options: --training.seq_length, 4 │",
    ],
    "out_of_memory": [
        "slurmstepd: error: Detected 1 oom_kill event in StepId=7.0.",
        "      Reason:       OOMKilled",
        "run.sh: line 9:  4121 Killed                  python train.py",
    ],
    "communication": [
        "DeepEP timeout check failed: rank = 1",
        "nvshmem/transport/ibgda/ibgda.cpp:22: non-zero status: 7",
        "[ERROR] HCCL(7,python):2025-01-01 [op_base.cc:9] call failed",
    ],
    "device": [
        "Queue 0x1 aborting with error : HSA_STATUS_ERROR_EXCEPTION",
        "amdgpu: uncorrectable hardware error",
    ],
    "numerics": ["[titan] - root - INFO - step:  7  loss:     nan  grad_norm:     nan"],
    "code": [
        "python: pool.cc:41: void grow(): Assertion `size > 0' failed.",
        "F0611 Check failed: stream != nullptr",
        "what():  ok INTERNAL ASSERT FAILED at engine.cpp:4",
        "Fatal Python error: Segmentation fault",
    ],
}


def rows(table):
    return [(kind, text) for kind, texts in table.items() for text in texts]


@pytest.mark.parametrize(("kind", "message"), rows(MESSAGES))
def test_exception(kind, message):
    log = f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{message}\n'
    diagnosis = diagnose_text(log)
    assert (diagnosis.kind, diagnosis.cause) == (kind, message)
    assert diagnosis.advice
    assert diagnosis.transient == ("EADDRINUSE" in message)


@pytest.mark.parametrize(("kind", "line"), rows(LINES))
@pytest.mark.parametrize("ending", ["", "##[error]Process completed with exit code 1.\n"])
def test_line_without_a_traceback(kind, line, ending):
    diagnosis = diagnose_text(f"starting\n{line}\n{ending}")
    assert (diagnosis.kind, diagnosis.cause) == (kind, line.strip())


def test_names_are_unique_and_few_causes_are_transient():
    signatures = load_signatures().all
    assert len({signature.name for signature in signatures}) == len(signatures)
    transient = {signature.name for signature in signatures if signature.transient}
    assert transient == {"port-in-use", "data-worker-killed", "data-queue-lost"}
