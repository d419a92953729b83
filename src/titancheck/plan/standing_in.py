"""The settings with which a production config does without its files, and on a CPU without its device."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from titancheck.worker.protocol import Value

_NO_FILES: dict[str, Value] = {
    "model.hf_assets_path": "tests/assets/tokenizer",
    "model.tokenizer_path": None,
    "training.dataset": "c4_test",
    "training.dataset_path": "tests/assets/c4_test",
    "training.dataset_type": "pretrain",
    "checkpoint.initial_load_path": None,
    "checkpoint.initial_load_in_hf": False,
    "checkpoint.initial_load_in_hf_quantized": False,
    "checkpoint.load_step": -1,
    "profiling.enable_profiling": False,
    "profiling.enable_memory_snapshot": False,
}
_NO_VALIDATION_FILES: dict[str, Value] = {
    "validation.dataset": "c4_test",
    "validation.dataset_path": "tests/assets/c4_test",
}
_NO_DEVICE: dict[str, tuple[Value, str]] = {
    "compile.enable": (False, "compilation, which takes minutes on a CPU"),
    "parallelism.enable_async_tensor_parallel": (False, "asynchronous TP, which needs a device"),
    "parallelism.expert_parallel_comm_backend": ("standard", "DeepEP, which needs a GPU"),
}
_DEVICE_CONVERTERS = re.compile(r"npu_mhc_|deepseek_v4_sfa|npu_bypass_triton_codegen|.*float8")


@dataclass
class StandIns:
    settings: dict[str, Value] = field(default_factory=dict)
    unshown: list[str] = field(default_factory=list)  # what a run with them cannot show


def stand_ins_for(config: Mapping[str, Value], backend: str) -> StandIns:
    wanted = _NO_FILES | (_NO_VALIDATION_FILES if config.get("validation.enable") else {})
    found = StandIns({key: value for key, value in wanted.items() if config.get(key, value) != value})
    found.unshown.append("your data, tokenizer and initial checkpoint")
    if config.get("training.dataset_type", "pretrain") != "pretrain":
        found.unshown.append(f"the {config['training.dataset_type']} data loader")
    if backend == "cpu":
        for key, (value, what) in _NO_DEVICE.items():
            if config.get(key, value) != value:
                found.settings[key] = value
                found.unshown.append(what)
        converters = config.get("model.converters", [])
        if dropped := list(filter(_DEVICE_CONVERTERS.match, converters)):
            found.settings["model.converters"] = [name for name in converters if name not in dropped]
            found.unshown.append(f"the converters {', '.join(dropped)}, which need a device")
    return found
