"""transformers' model for an architecture, in float32 and with its plainest kernels."""

from typing import Any

import torch
import transformers

from ..protocol import Architecture, Trouble
from .weights import Weights, inner_sizes


def preload() -> None:
    """transformers imports its models on first use, which takes seconds."""
    _ = transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM, transformers.Qwen3ForCausalLM


def config_for(architecture: Architecture, theirs: Weights) -> Any:
    no_tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"))
    options = architecture.options | inner_sizes(theirs, architecture.family) | no_tokens
    return transformers.AutoConfig.for_model(architecture.family, **options, use_cache=False)


def build(architecture: Architecture, theirs: Weights) -> Any:
    config = config_for(architecture, theirs)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=torch.float32, attn_implementation="eager", experts_implementation="eager"
    )
    return with_epsilons(model, architecture)


def with_epsilons(model: Any, architecture: Architecture) -> Any:
    """transformers fixes that of DeepSeek's latent norms, whatever the config says."""
    for module in model.modules():
        if hasattr(module, "variance_epsilon"):
            module.variance_epsilon = model.config.rms_norm_eps
    model.model.norm.variance_epsilon = architecture.last_epsilon or model.config.rms_norm_eps
    return model.eval()


def trouble_with(model: Any, theirs: Weights) -> Trouble:
    wanted = model.state_dict()
    if foreign := [name for name in theirs if name not in wanted]:
        return Trouble(foreign=foreign[0])
    for name, parameter in model.named_parameters():
        if name not in theirs:
            return Trouble(problem=f"the trainer has nothing for transformers' {name}")
        if theirs[name].shape != parameter.shape:
            shapes = f"{tuple(theirs[name].shape)}, where the config declares {tuple(parameter.shape)}"
            return Trouble(problem=f"the trainer's weights for {name} have the shape {shapes}")
    return Trouble()


def logits(model: Any, theirs: Weights, tokens: torch.Tensor, **more: Any) -> torch.Tensor:
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), **more}
    return torch.func.functional_call(model, theirs, (), inputs, tie_weights=False).logits
