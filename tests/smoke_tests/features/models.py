"""Small models of each family, converted as the trainer converts them, and measured forward and backward."""

import copy
from dataclasses import replace

from .stack import DEVICE  # isort: skip

import torch
from torchtitan.config import ConfigManager
from torchtitan.distributed import ParallelDims
from torchtitan.models.moe import MoEArgs
from torchtitan.protocols.model_converter import build_model_converters
from torchtitan.protocols.train_spec import get_train_spec

from .patches import Snapshot

BATCH, LENGTH = 2, 32
ONE_RANK = {"dp_replicate": 1, "dp_shard": 1, "cp": 1, "tp": 1, "pp": 1, "ep": 1, "etp": 1, "world_size": 1}
EXPERTS = MoEArgs(num_experts=4, top_k=2, score_before_experts=False, use_grouped_mm=False)

# A family's model name, and how it differs from that model's tiny flavour.
FAMILIES = {
    "llama3": ("llama3", {"n_layers": 2, "n_kv_heads": 2}),
    "llama4": ("llama4", {"moe_args": replace(EXPERTS, score_before_experts=True)}),
    "qwen3": ("qwen3", {}),
    "qwen3_moe": ("qwen3", {"moe_enabled": True, "moe_inter_dim": 32, "moe_args": EXPERTS}),
    "deepseek_v3": ("deepseek_v3", {"moe_args": EXPERTS}),
    "deepseek_v32": ("deepseek_v32", {}),
    "deepseek_v32_mtp": ("deepseek_v32", {"num_mtp_modules": 1}),
    "deepseek_v4": ("deepseek_v4", {}),
    "deepseek_v4_mtp": ("deepseek_v4", {"num_mtp_modules": 1}),
}


def job(name, *overrides):
    custom = "--job.custom_config_module=torchtitan_npu.config.custom_config"
    config = ConfigManager().parse_args([custom, "--activation_checkpoint.mode=none", *overrides])
    config.model.name = name
    return config


def build(family, **changes):
    """The same weights every time. They are larger than the stack's own, so that every path shows."""
    name, differences = FAMILIES[family]
    args = copy.deepcopy(
        replace(get_train_spec(name).model_args["tiny"], **{"max_seq_len": LENGTH, **differences, **changes})
    )
    args.moe_impl = "standard"  # the trainer sets this from the job
    torch.manual_seed(0)
    model = get_train_spec(name).model_cls(args)
    with torch.no_grad():
        model.init_weights(buffer_device=torch.device("cpu"))
        for parameter in model.parameters():
            parameter.normal_(*((1, 0.2) if parameter.dim() == 1 else (0, parameter.shape[-1] ** -0.5)))
    return model.float().to(DEVICE)


def convert(model, family, converters, *overrides):
    """In place, with the weights carried over. Fails if a converter leaves everything as it was."""
    weights = copy.deepcopy(model.state_dict())
    for converter in converters:
        config = job(FAMILIES[family][0], *overrides)
        config.model.converters = [converter]
        snapshot, types = Snapshot(), [type(module) for module in model.modules()]
        build_model_converters(config, ParallelDims(**ONE_RANK)).convert(model)
        replaced = snapshot.changes() or types != [type(module) for module in model.modules()]
        assert replaced, f"{converter} replaced nothing in {family}"
    for name in model.state_dict():
        if name.endswith("experts.w13"):
            weights[name] = torch.cat([weights.pop(name[:-2] + part) for part in "13"], dim=1)
    model.load_state_dict(weights, assign=True)
    return model


def noise(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def tokens(model):
    length = LENGTH + getattr(model.model_args, "num_mtp_modules", 0)
    return torch.randint(512, (BATCH, length), generator=torch.Generator().manual_seed(2)).to(DEVICE)


def measure(module, *inputs, **options):
    """Outputs and gradients by name, under the names that the unconverted model uses."""
    inputs = [x.detach().requires_grad_() if _is_float(x) else x for x in inputs]
    module.zero_grad()
    result = module(*inputs, **options)
    outputs = list(result) if isinstance(result, list | tuple) else [result]
    sum((out.float() * noise(*out.shape, seed=9 + i)).sum() for i, out in enumerate(outputs)).backward()
    found = {f"output {i}": out.detach() for i, out in enumerate(outputs)}
    found |= {f"gradient of input {i}": x.grad for i, x in enumerate(inputs) if _is_float(x)}
    for name, parameter in module.named_parameters():
        if name.endswith("w13"):
            found[name[:-2] + "1"], found[name[:-2] + "3"] = parameter.grad.chunk(2, dim=1)
        else:
            found[name] = parameter.grad
    return {name: value.float().cpu() for name, value in found.items() if value is not None}


def _is_float(value):
    return torch.is_tensor(value) and value.is_floating_point()
