"""The core suite. To add a case, add it to `smoke_cases`; docs/writing-cases.md has the fields.

python tests/smoke_tests/integration_test.py OUT [--config_path P] [--test_name all] [--ngpu 2]
"""

import os
import sys
from pathlib import Path

try:
    from titancheck import OverrideDefinitions
    from titancheck.cases.matrix import RING_ATTENTION
except ImportError:
    ROOT = Path(__file__).resolve().parents[2]
    PYTHON = ROOT / ".venv/bin/python"
    if PYTHON.exists() and Path(sys.prefix).resolve() != (ROOT / ".venv").resolve():
        os.execv(PYTHON, [str(PYTHON), *sys.argv])
    print(
        f"error: {sys.executable} lacks titancheck. Run 'sh {ROOT / 'build.sh'} -i' first.", file=sys.stderr
    )
    sys.exit(4)

NPU_CONFIG = "--job.custom_config_module torchtitan_npu.config.custom_config"
V32 = [NPU_CONFIG, "--model.name deepseek_v32", "--optimizer.swap_optimizer", "--training.local_batch_size 2"]
LLAMA = "--model.flavor tiny_gqa"
BFLOAT16 = "--training.mixed_precision_param bfloat16"
CP = "--parallelism.context_parallel_degree 2"
CUSTOM_CP = [CP, "--parallelism.enable_custom_context_parallel"]
SAVE = ["--checkpoint.enable", "--checkpoint.interval 2", "--checkpoint.no_last_save_model_only"]
EXPORT = ["--checkpoint.enable", "--checkpoint.last_save_in_hf"]

NPU = {"stack": "torchtitan-npu", "backends": ["cpu", "npu"]}
# `oracle` goes to each model that transformers has.
# `replicas` has nothing to compare where a layout shards every tensor.
SHARDED = ["parity", "data", "metrics", "effects", "init", "resume", "export"]
NUMERICS = [*SHARDED, "replicas"]
# A minor known defect of `init` or `metrics` would keep these from ever showing as passed.
# llama3_cp shows those of CP, and tests/e2e/test_defect_cases.py that of npu_gmm.
WITH_GMM = [name for name in NUMERICS if name != "init"]
WITH_CP = [name for name in NUMERICS if name != "metrics"]


def generate_smoke_tests():
    smoke_cases = [
        OverrideDefinitions(
            [[*V32, "--model.converters npu_rms_norm,npu_rope,npu_permute,npu_gmm"]],
            "DeepSeek-V3.2 with the usual converters and the swap optimizer",
            "deepseek_v32_base",
            checks=WITH_GMM,
            **NPU,
        ),
        OverrideDefinitions(
            [[*V32, "--model.converters npu_rms_norm,npu_rope", "--training.num_mtp_modules 1"]],
            "DeepSeek-V3.2 with multi-token prediction",
            "deepseek_v32_mtp",
            checks=NUMERICS,
            **NPU,
        ),
        OverrideDefinitions(
            [[*V32, *CUSTOM_CP, "--model.converters npu_dsa", BFLOAT16]],
            "DeepSeek-V3.2 with context parallelism and sparse attention",
            "deepseek_v32_cp_dsa",
            checks=WITH_CP,
            **NPU,
        ),
        OverrideDefinitions(
            [[NPU_CONFIG, "--model.name deepseek_v3", *CUSTOM_CP]],
            "DeepSeek-V3 with Ulysses context parallelism",
            "deepseek_v3_ulysses",
            checks=WITH_CP,
            **NPU,
        ),
        OverrideDefinitions(
            [[NPU_CONFIG, LLAMA, *SAVE, "--checkpoint.async_mode async_with_pinned_mem"]],
            "Asynchronous checkpoint with pinned memory",
            "async_checkpoint",
            checks=SHARDED,
            **NPU,
        ),
        OverrideDefinitions(
            [[LLAMA, "--activation_checkpoint.mode full"]],
            "llama3 on one rank, with full recomputation",
            "llama3_one_rank",
            ngpu=1,
            checks=[*SHARDED, "oracle"],
        ),
        OverrideDefinitions(
            [[LLAMA, *EXPORT]],
            "llama3 with FSDP",
            "llama3_fsdp",
            checks=[*SHARDED, "oracle"],
        ),
        OverrideDefinitions(
            [[LLAMA, "--parallelism.data_parallel_replicate_degree 2"]],
            "llama3 with DDP, in plain torchtitan under a cold torchrun",
            "llama3_ddp",
            checks=NUMERICS,
            stack="torchtitan",
            launcher="torchrun",
        ),
        OverrideDefinitions(
            [[LLAMA, "--parallelism.tensor_parallel_degree 2"]],
            "llama3 with TP",
            "llama3_tp",
            checks=NUMERICS,
        ),
        OverrideDefinitions(
            [[LLAMA, "--parallelism.pipeline_parallel_degree 2"]],
            "llama3 with PP",
            "llama3_pp",
            checks=SHARDED,
        ),
        OverrideDefinitions(
            [[LLAMA, CP, BFLOAT16]],
            "llama3 with ring CP, which on a device takes no float32",
            "llama3_cp",
            checks=SHARDED,
            packages=[RING_ATTENTION],
        ),
        OverrideDefinitions(
            [[LLAMA, "--training.local_batch_size 4", "--training.global_batch_size 16"]],
            "llama3 with gradient accumulation",
            "llama3_accumulation",
            checks=SHARDED,
        ),
        OverrideDefinitions(
            [[LLAMA, BFLOAT16, "--activation_checkpoint.mode selective"]],
            "llama3 with the trainer's defaults: bfloat16 and selective recomputation",
            "llama3_defaults",
            checks=SHARDED,
        ),
        OverrideDefinitions(
            [["--model.name deepseek_v3", "--parallelism.expert_parallel_degree 2"]],
            "DeepSeek-V3 with expert parallelism",
            "deepseek_v3_ep",
            checks=[*NUMERICS, "oracle"],
        ),
        OverrideDefinitions(
            [["--model.name qwen3", *EXPORT]],
            "qwen3 with FSDP",
            "qwen3_fsdp",
            checks=[*SHARDED, "oracle"],
        ),
        OverrideDefinitions(
            [[LLAMA, *SAVE], [LLAMA, *SAVE, "--training.steps 6"]],
            "Save, then resume",
            "save_resume",
            checks=SHARDED,
        ),
    ]
    return smoke_cases


if __name__ == "__main__":
    from titancheck.cli import main

    sys.exit(main(["run", "--cases", __file__, *sys.argv[1:]]))
