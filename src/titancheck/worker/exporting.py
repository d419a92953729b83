"""Holds a Hugging Face export to the weights that the trainer ended with."""

import pickle
import tempfile
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from .probes import shards
from .protocol import CompareExport, ExportFindings
from .titan.export import rebuild, transformers_config


def preload() -> None:
    """transformers imports its models on first use, which takes seconds."""
    _ = transformers.AutoModelForCausalLM, transformers.LlamaForCausalLM, transformers.Qwen3ForCausalLM


@torch.no_grad()
def answer(question: CompareExport) -> ExportFindings:
    records, export = Path(question.records), Path(question.export)
    plan = pickle.loads((records / "model.pickle").read_bytes())
    length = (question.length - 1) | 1  # odd, so that it is no number of heads or rows
    model, adapter = rebuild(plan, length), plan.adapter_class(plan.config, None)
    # By the model's own names: its state dict may split a fused parameter.
    live = {
        name: one.data for name, one in (shards.parameters([model]) | shards.saved_buffers([model])).items()
    }
    dcp.load(live, checkpoint_id=records / "weights", no_dist=True)
    truth = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    try:
        files = sorted(export.glob("*.safetensors"))
        stored = {name: tensor for file in files for name, tensor in load_file(file).items()}
    except SafetensorError as error:
        return ExportFindings(f"{export} holds a damaged safetensors file: {error}")
    if not stored:
        return ExportFindings(f"{export} holds no safetensors file")
    dtype = next(iter(stored.values())).dtype
    truth = {name: tensor.to(dtype).float() for name, tensor in truth.items()}

    config = (
        transformers.AutoConfig.from_pretrained(export)
        if (export / "config.json").exists()
        else transformers_config(plan, model)
    )
    with tempfile.TemporaryDirectory() as view:  # the export itself stays as the trainer left it
        for file in export.glob("*.safetensors*"):
            Path(view, file.name).symlink_to(file.absolute())
        config.save_pretrained(view)
        theirs, loading = transformers.AutoModelForCausalLM.from_pretrained(
            view, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True
        )
    for kind in ("missing", "unexpected", "mismatched"):
        if names := sorted(map(str, loading[f"{kind}_keys"])):
            return ExportFindings(
                f"transformers finds {len(names)} {kind} tensors, the first being {names[0]}"
            )

    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(config.vocab_size, (2, length), generator=generator)

    def logits(weights: dict[str, torch.Tensor]) -> torch.Tensor:
        model.load_state_dict(weights)
        return model.eval()(tokens)

    def distance(found: torch.Tensor, wanted: torch.Tensor) -> float:
        return float((found - wanted).norm() / wanted.norm())

    ours, step = logits(truth), torch.finfo(torch.float32).eps
    nudged = {
        name: one + one * step * torch.randn(one.shape, generator=generator) for name, one in truth.items()
    }
    back = adapter.from_hf(dict(stored))
    return ExportFindings(
        error=distance(theirs.eval()(tokens).logits, ours),
        noise=distance(logits(nudged), ours),
        tensors=len(truth),
        not_restored=tuple(
            name
            for name, one in truth.items()
            if name not in back or not torch.equal(back[name].float(), one)
        ),
        transformers=transformers.__version__,
    )
