"""torch.compile under plain torchtitan. torchtitan-npu compiles only on an NPU: see test_training.py."""

from titancheck import OverrideDefinitions

# The graphs are captured and differentiated as under Inductor, whose kernels would add minutes.
COMPILE = "--compile.enable --compile.backend aot_eager"
TP = "--parallelism.tensor_parallel_degree 2"
RECOMPUTE = "--activation_checkpoint.mode full"
CASES = {
    "compile_fsdp_recompute": (2, [RECOMPUTE]),
    "compile_cp": (
        2,
        ["--parallelism.context_parallel_degree 2", "--training.mixed_precision_param bfloat16"],
    ),
    "compile_tp": (2, [TP]),
    "compile_tp_recompute": (2, [TP, RECOMPUTE]),
    "compile_fsdp_tp": (4, [TP]),
}


def generate_smoke_tests():
    return [
        OverrideDefinitions(
            [[COMPILE, *arguments]],
            "llama3 compiled, against one rank that is not",
            name,
            ranks,
            checks=["parity"],
            stack="torchtitan",
            backends=["cpu", "cuda"],
            reason="plain torchtitan has no compiler for an NPU",
        )
        for name, (ranks, arguments) in CASES.items()
    ]
