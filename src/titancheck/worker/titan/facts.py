"""What the checks must know of a built trainer."""

import inspect
import re

import torch
from torch.distributed.tensor import DTensor

from ..probes import shards
from ..protocol import Built, Fusion, Resolved
from . import architecture, converters
from .find import optional
from .trainer import View

FUSED = {"experts.w13": Fusion(("experts.w1", "experts.w3"), dim=1)}  # npu_gmm's
_NARROW_CONVERTERS = re.compile(r"npu_gmm|npu_quant|quantize\.|Float8|MXFP|NVFP")
# Their operators refuse float32.
_HALF_ONLY_CONVERTERS = ("npu_dsa", "deepseek_v4_sfa", "npu_moe_dispatch")
_SHARDED_ONLY_MODELS = ("deepseek_v32", "deepseek_v4")  # they take their precision from FSDP
_HALF = (torch.float16, torch.bfloat16)
_ADAPTERS = (
    "train_spec.state_dict_adapter",
    "config.model_spec.state_dict_adapter",
    "engine.state_dict_adapter",
)


def fusions(resolved: Resolved) -> dict[str, Fusion]:
    """A model may fuse its experts by itself, and then does so in the reference too."""
    return FUSED if resolved.config.converters else {}


def built(view: View, resolved: Resolved) -> Built:
    settings, names, model = resolved.settings, resolved.config.converters, view.model_config
    muon = settings.get("optimizer.name") == "Muon"
    head = "lm_head" if hasattr(view.model_parts[0], "lm_head") else "output"
    narrow = [name for name in names if _NARROW_CONVERTERS.match(name)]
    if not narrow and optional(
        "metrics_processor.has_quantization", "engine.has_quantization", on=view.trainer
    ):
        narrow.append("quantisation")
    if muon:  # it orthogonalises each update in bfloat16
        narrow.append("Muon")
    narrow += sorted({name for part in view.model_parts for one in part.modules() if (name := casts(one))})
    weights = shards.parameters(view.model_parts)
    if settings.get("training.dtype") == "float32" and any(one.dtype in _HALF for one in weights.values()):
        narrow.append("16-bit weights")
    try:
        declared = architecture.declared(settings.get("model.name", ""), model, resolved.config.seq_len)
        unlike = ""
    except architecture.Unlike as error:
        declared, unlike = None, str(error)
    return Built(
        layout=view.layout,
        accumulation=getattr(view.trainer, "gradient_accumulation_steps", 1),
        data_rank=view.data_rank()[0],
        context_rank=view.rank_along("cp"),
        sizes={name: parameter.numel() for name, parameter in weights.items()},
        claimed_parameters=view.claimed_parameters,
        vocab_size=getattr(model, "vocab_size", None),
        tied=(("tok_embeddings.weight", f"{head}.weight"),)
        if getattr(model, "enable_weight_tying", False)
        else (),
        narrow=tuple(narrow),
        half_only=any(name in _HALF_ONLY_CONVERTERS for name in names)
        or (view.device.type != "cpu" and uses_ring_attention()),
        sharded_only=settings.get("model.name") in _SHARDED_ONLY_MODELS
        and "torchtitan_npu" in str(resolved.sources),
        # torchtitan-npu swaps Muon's state only under FSDP.
        optimizer_sharded_only=muon and bool(settings.get("optimizer.swap_optimizer")),
        exportable=optional(*_ADAPTERS, on=view.trainer) is not None,
        architecture=declared,
        unlike_transformers=unlike,
        converters=converters.changed,
        indexed_data=hasattr(optional("dataloader.dataset._data", on=view.trainer), "__len__"),
    )


def uses_ring_attention() -> bool:
    """On a device it runs around the fused kernels only, and torchtitan chooses none that takes float32."""
    return any("attention" in str(operator) for operator in DTensor._op_dispatcher._custom_op_handlers)


def casts(module: torch.nn.Module) -> str | None:
    """The name of a part that computes in 16 bits whatever the job's precision."""
    kinds = [kind.__name__ for kind in type(module).__mro__]
    if getattr(
        module, "use_grouped_mm", any(kind.endswith(("GroupedExperts", "RoutedExperts")) for kind in kinds)
    ):
        return "grouped matmul"
    for kind in type(module).__mro__:
        if "Varlen" in kind.__name__ and "float16" in inspect.getsource(kind):
            return "variable-length attention"
    return None
