"""Converters and optimizers in the whole trainer, on two ranks. The core suite has DeepSeek-V3.2."""

from titancheck import OverrideDefinitions

CUSTOM = "--job.custom_config_module torchtitan_npu.config.custom_config"
EP = "--parallelism.expert_parallel_degree 2"
SMALL_BATCH = "--training.local_batch_size 2"
USUAL = "npu_rms_norm,npu_rope,npu_gmm"


def case(name, description, arguments, checks=("parity",), backends=("cpu", "npu"), **options):
    return OverrideDefinitions(
        [[CUSTOM, SMALL_BATCH, *arguments]],
        description,
        name,
        checks=checks,
        stack="torchtitan-npu",
        backends=backends,
        **options,
    )


def generate_smoke_tests():
    return [
        case(
            "llama3_converters_tp",
            "npu_rms_norm and npu_rope on the DTensors of tensor parallelism",
            ["--model.converters npu_rms_norm,npu_rope", "--parallelism.tensor_parallel_degree 2"],
        ),
        case(
            "llama4_converters_ep",
            "llama4 with npu_gmm on experts that upstream's dispatch pads",
            ["--model.name llama4", f"--model.converters {USUAL}", EP],
        ),
        case(
            "deepseek_v3_permute_ep",
            "DeepSeek-V3 with npu_permute's own dispatch and combine",
            ["--model.name deepseek_v3", f"--model.converters {USUAL},npu_permute", EP],
        ),
        case(
            "deepseek_v4_converters_ep",
            "DeepSeek-V4 with the converters that keep float32",
            ["--model.name deepseek_v4", "--model.converters npu_rms_norm,npu_rope", EP],
        ),
        case(
            "deepseek_v4_permute_ep",
            "DeepSeek-V4 with npu_gmm and npu_permute",
            ["--model.name deepseek_v4", f"--model.converters {USUAL},npu_permute", EP],
            checks=["parity", "replicas"],
        ),
        case(
            "qwen3_moe_permute_ep",
            "qwen3 with npu_permute's dispatch",
            ["--model.name qwen3", "--model.flavor tiny_moe", "--model.converters npu_gmm,npu_permute", EP],
        ),
        case(
            "virtual_optimizer",
            "Adam's states in host memory that the device addresses",
            ["--optimizer.virtual_optimizer", "--optimizer.virtual_optimizer_size all"],
            checks=["parity", "resume"],
        ),
        case(
            "muon_swap",
            "Muon over sharded weights, with its momentum swapped out",
            ["--optimizer.name Muon", "--optimizer.swap_optimizer"],
            checks=["parity", "resume"],
        ),
        case(
            "muon_virtual_allocator",
            "Muon over sharded weights, with its states moved to the host",
            ["--optimizer.name Muon", "--optimizer.virtual_allocator"],
            checks=["parity", "resume"],
            backends=["npu"],
            reason="it tells moved states from others by their device",
        ),
        case(
            "async_tp",
            "Tensor parallelism with torch-npu's fused matmul and collectives",
            [
                *("--model.converters npu_bypass_triton_codegen", "--compile.enable"),
                *("--parallelism.tensor_parallel_degree 2", "--parallelism.enable_async_tensor_parallel"),
            ],
            backends=["npu"],
            reason="its operators run over HCCL",
        ),
        case(
            "bypass_triton_codegen",
            "torch.compile without Triton code generation",
            ["--model.converters npu_bypass_triton_codegen", "--compile.enable"],
            backends=["npu"],
            reason="it rewires torch-npu's own Inductor backend",
        ),
    ]
