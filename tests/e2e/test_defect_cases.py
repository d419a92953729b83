"""A minimal case for each known defect that real bugs and production configs brought to light.

The others have theirs in tests/smoke_tests, and benchmarks/real_bugs.toml has those of later releases.
"""

import json
import os
from pathlib import Path

import pytest
from planting import NEWER_PYTHON, SMALL, copy_of_trainer, needs_newer, run_cases

from titancheck import OverrideDefinitions

CP, TP, EP = (f"--parallelism.{kind}_parallel_degree 2" for kind in ("context", "tensor", "expert"))
MOE, EXPORT = "--model.name deepseek_v3", "--checkpoint.enable --checkpoint.last_save_in_hf"
VALIDATION = "--validation.enable --validation.freq 2 --validation.steps 2 --validation.seq_len 64"
GPT_OSS, LLAMA4 = "--model.name gpt_oss", "--model.name llama4 --model.flavor debugmodel --training.steps 1"
V32 = "--job.custom_config_module torchtitan_npu.config.custom_config --model.name deepseek_v32"
DDP, EARLY = "--parallelism.data_parallel_replicate_degree 2", "--optimizer.early_step_in_backward"
PP = "--parallelism.pipeline_parallel_degree 2"
SPLIT = f"{PP} --parallelism.pipeline_parallel_schedule DualPipeV"
LOOPED = "--parallelism.pipeline_parallel_schedule LoopedBFS"
MUON = "--job.custom_config_module torchtitan_npu.config.custom_config --optimizer.name Muon"
GMM, QWEN_MOE = "--model.converters npu_gmm", "--model.name qwen3 --model.flavor tiny_moe"
SELECTIVE = "--activation_checkpoint.mode selective"
MIXED = "--training.mixed_precision_param bfloat16"
HALF = f"--training.dtype bfloat16 {MIXED}"
# These two stop a run before the defects behind them can show.
MENDS = [
    (
        "models/moe/moe.py",
        "trunc_normal_(self.gate.weight,",
        "self.gate.bias is None or nn.init.zeros_(self.gate.bias); trunc_normal_(self.gate.weight,",
    ),
    (
        "models/llama4/model/state_dict_adapter.py",
        "hf_state_dict[new_key] = value",
        "hf_state_dict[new_key] = value.contiguous()",
    ),
]
# By id: the check, the ranks, the overrides, and the trainer.
CASES = {
    "tokens-seen-counted-per-cp-rank": ("metrics", 2, [SMALL, CP], "stock"),
    "largest-loss-divided-by-cp": ("metrics", 2, [SMALL, CP], "stock"),
    "tied-parameters-subtracted-twice": (
        "metrics",
        1,
        ["--model.name qwen3 --model.flavor tiny_tied"],
        "stock",
    ),
    "validation-reads-on": ("metrics", 1, [SMALL, VALIDATION], "stock"),
    "validation-counts-tokens-after-cp": ("metrics", 2, [SMALL, CP, VALIDATION], "stock"),
    "qwen3-bias-never-updated": ("effects", 1, [QWEN_MOE], "stock"),
    "early-step-never-clips": ("parity", 2, [SMALL, EARLY], "stock"),
    "workers-read-the-same-data": ("data", 1, [SMALL, "--training.dataloader.num_workers 2"], "stock"),
    "epochs-never-shuffled": ("data", 1, [SMALL, "--training.dataset_path few"], "stock"),
    "stream-forgets-its-epoch": (
        "resume",
        1,
        [SMALL, "--training.dataset c4 --training.dataset_path stream"],
        "stock",
    ),
    "float32-export-not-cast": ("export", 1, [SMALL, EXPORT, HALF], "stock"),
    "gpt-oss-layers-always-bfloat16": ("effects", 1, [GPT_OSS], "mended"),
    "gpt-oss-export-lacks-experts": ("export", 1, [GPT_OSS, EXPORT], "mended"),
    "llama4-export-not-contiguous": ("completes", 1, [LLAMA4, EXPORT], "stock"),
    "llama4-export-lacks-dense-layers": ("export", 1, [LLAMA4, EXPORT], "mended"),
    "router-gradient-not-summed-under-tp": ("parity", 2, [MOE, TP], "stock"),
    "moe-input-gradient-not-summed-under-ep": ("parity", 4, [MOE, TP, EP], "stock"),
    "npu-gmm-initialises-differently": ("init", 1, [MOE, GMM], "npu"),
    "npu-experts-wrong-under-tp-alone": ("parity", 2, [MOE, TP], "npu"),
    "npu-expert-counts-not-summed-under-tp": ("parity", 4, [MOE, TP, EP], "npu"),
    "npu-dsa-breaks-under-tp": ("completes", 4, [V32, TP, "--model.converters npu_dsa", MIXED], "npu"),
    "validation-masks-llama4": ("completes", 1, [LLAMA4, VALIDATION], "stock"),
    "cp-refuses-named-masks": ("completes", 2, [LLAMA4, CP, VALIDATION], "stock"),
    "validation-under-cp-needs-freqs-cis": ("completes", 2, ["--model.name qwen3", CP, VALIDATION], "stock"),
    "npu-llama4-resumes-its-weights-alone": ("resume", 1, ["--model.name llama4 --checkpoint.enable"], "npu"),
    "early-step-before-ddp-reduces": ("replicas", 2, [SMALL, DDP, EARLY], "stock"),
    "early-step-never-accumulates": ("parity", 1, [SMALL, EARLY, "--training.global_batch_size 16"], "stock"),
    "early-step-saves-one-optimizer": ("resume", 1, [SMALL, EARLY, "--checkpoint.enable"], "stock"),
    "validation-breaks-v-schedules": ("completes", 2, [SPLIT, VALIDATION], "stock"),
    "split-backward-breaks-op-checkpointing": (
        "completes",
        2,
        [SPLIT, SELECTIVE, "--activation_checkpoint.selective_ac_option op"],
        "stock",
    ),
    "split-backward-recounts-tokens": ("parity", 2, [MOE, SPLIT, SELECTIVE], "stock"),
    "npu-v4-cannot-be-pipelined": ("completes", 2, [V32.replace("v32", "v4"), PP], "npu"),
    "npu-muon-saves-one-stage": (
        "completes",
        2,
        [MUON, PP, LOOPED, "--checkpoint.enable --checkpoint.no_last_save_model_only"],
        "npu",
    ),
    "npu-muon-gathers-replicated-weights": ("completes", 2, [MUON, "--model.name llama4", TP], "npu"),
    "npu-gmm-changes-muon": ("parity", 1, [MUON, MOE, GMM], "npu"),
    "npu-gmm-breaks-upstream-tp": ("completes", 2, [QWEN_MOE, TP, GMM], "npu"),
    "npu-permute-breaks-upstream-tp": (
        "completes",
        2,
        [V32.replace("v32", "v4"), TP, "--model.converters npu_permute"],
        "npu",
    ),
    "export-needs-a-head-for-each-shard": ("completes", 4, [SMALL, TP, EXPORT], "stock"),
    "npu-rope-fails-on-batched-positions": (
        "completes",
        2,
        ["--model.name qwen3 --model.converters npu_rope", CP],
        "npu",
    ),
    "npu-v32-context-needs-dsa": ("completes", 2, [V32, CP], "npu"),
    "ep-with-tp-needs-an-fsdp-mesh": ("completes", 2, [MOE, TP, EP], "npu"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("defects")
    mended = {"PYTHONPATH": str(copy_of_trainer(folder / "mended", MENDS))}
    for name, rows in (("few", 12), ("stream", 200)):
        (folder / name).mkdir()
        # Of several lengths, since the toy tokenizer gives all numbers one token.
        texts = (" ".join(f"the {row * word}" for word in range(16 + row % 9)) for row in range(1, rows + 1))
        (folder / name / "train.jsonl").write_text("".join(json.dumps({"text": one}) + "\n" for one in texts))
    (folder / "stream/README.md").write_text(
        "---\nconfigs:\n- config_name: en\n  data_files: train.jsonl\n---\n"
    )
    cases = [
        OverrideDefinitions(
            [overrides],
            test_name=name,
            ngpu=ranks,
            checks=[check],
            stack="torchtitan-npu" if trainer == "npu" else "torchtitan",
            env_vars=mended if trainer == "mended" else {},
        )
        for name, (check, ranks, overrides, trainer) in CASES.items()
    ]
    return run_cases(folder, cases)[1]


@pytest.mark.parametrize("name", CASES)
def test_the_case_shows_its_defect_and_nothing_unknown(results, name):
    verdict = results[name]["checks"][CASES[name][0]]
    assert (verdict["status"], f"{name}: " in verdict["detail"]) == ("known_defect", True), verdict["detail"]


V4 = "--model.name deepseek_v4 --model.flavor tiny:v4_flash_43layers_16experts --training.seq_len 256"
V4 += " --training.local_batch_size 2"
VALIDATES = VALIDATION.partition(" --validation.seq_len")[0]
ON_MASTER = {
    "cut-documents-keep-their-positions": ("data", 1, [SMALL]),
    "router-input-gradient-summed-twice": ("parity", 2, [QWEN_MOE, TP]),
    "tp-needs-sequence-parallelism": (
        "completes",
        2,
        [SMALL, TP, "--parallelism.no_enable_sequence_parallel"],
    ),
    "npu-muon-needs-a-layer-on-each-rank": (
        "completes",
        2,
        ["--model.name qwen3 --optimizer.name Muon", SPLIT],
    ),
    "npu-v4-cannot-be-validated": ("completes", 1, [V4, VALIDATES]),
    "npu-v4-indexer-changes-a-saved-product": ("completes", 1, [V4, SELECTIVE]),
    "npu-experts-wrong-under-tp-alone": ("parity", 2, [V4, TP]),
    "validation-moves-the-balancing-bias": (
        "resume",
        1,
        ["--model.name llama4 --model.flavor tiny:debugmodel", VALIDATES],
    ),
}


@pytest.mark.skipif(
    not os.environ.get("NPU_MASTER_PATH"),
    reason="not run: set NPU_MASTER_PATH to a PYTHONPATH with torchtitan-npu's master and its torchtitan",
)
def test_the_defects_of_torchtitan_npu_s_master(tmp_path):
    cases = [
        OverrideDefinitions([overrides], "", name, ranks, checks=[check], stack="torchtitan-npu")
        for name, (check, ranks, overrides) in ON_MASTER.items()
    ]
    found = run_cases(tmp_path, cases, env={"PYTHONPATH": os.environ["NPU_MASTER_PATH"]})[1]
    for name, (check, _, _) in ON_MASTER.items():
        verdict = found[name]["checks"][check]
        assert (verdict["status"], f"{name}: " in verdict["detail"]) == ("known_defect", True), verdict


@needs_newer
def test_validation_moves_the_balancing_bias_unless_the_release_has_mended_it(tmp_path):
    """No MoE model of 0.2.2 both validates and updates its bias."""
    case = OverrideDefinitions([[MOE, VALIDATES]], test_name="moe", ngpu=1, checks=["effects"])
    verdict = run_cases(tmp_path, [case], "--python", NEWER_PYTHON)[1]["moe"]["checks"]["effects"]
    (source,) = Path(NEWER_PYTHON).parents[1].glob("lib/*/site-packages/torchtitan/models/common/**/moe.py")
    mended = "if self.training" in source.read_text()
    assert verdict["status"] == ("passed" if mended else "known_defect"), verdict["detail"]
