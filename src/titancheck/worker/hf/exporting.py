"""Holds a Hugging Face export, as transformers loads it, to the weights that the trainer ended with."""

import re
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
import transformers
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..protocol import CompareExport, ExportFindings
from . import model as models
from .weights import Weights, for_transformers


@torch.no_grad()
def answer(question: CompareExport) -> ExportFindings:
    export, architecture = Path(question.export), question.architecture
    try:
        types = [
            one.dtype
            for file in export.glob("*.safetensors")
            for one in load_file(file).values()
            if one.ndim > 1
        ]
    except SafetensorError as error:
        return ExportFindings(f"{export} holds a damaged safetensors file: {error}")
    if not types:
        return ExportFindings(f"{export} holds no safetensors file")
    exact = for_transformers(_read(question.weights), architecture)
    truth = {name: tensor.to(types[0]).float() for name, tensor in exact.items()}
    declared = models.build(architecture, truth)
    if (trouble := models.trouble_with(declared, truth)).foreign or trouble.problem:
        return ExportFindings(trouble.problem, foreign=trouble.foreign)

    has_config = (export / "config.json").exists()
    config = transformers.AutoConfig.from_pretrained(export) if has_config else declared.config
    loaded, loading = _load(export, config)
    unplaced = {
        kind: sorted(map(str, loading[f"{kind}_keys"])) for kind in ("missing", "unexpected", "mismatched")
    }
    found, generator = loaded.state_dict(), torch.Generator().manual_seed(0)
    tokens = torch.randint(config.vocab_size, (2, question.length), generator=generator)
    step, wanted = torch.finfo(torch.float32).eps, models.logits(declared, truth, tokens)
    nudged = {
        name: one + one * step * torch.randn(one.shape, generator=generator) for name, one in truth.items()
    }

    def distance(logits: torch.Tensor) -> float:
        return float((logits - wanted).norm() / wanted.norm())

    return ExportFindings(
        error=distance(models.with_epsilons(loaded, architecture)(tokens).logits),
        noise=distance(models.logits(declared, nudged, tokens)),
        unloaded=tuple(
            f"transformers finds {len(names)} {kind} tensors: {', '.join(_kinds(names))}"
            for kind, names in unplaced.items()
            if names
        ),
        tensors=len(truth),
        # A small tensor may have kept a wider type than the matrices.
        wrong=tuple(
            name
            for name, one in truth.items()
            if name not in unplaced["missing"]
            and not (name in found and torch.equal(found[name].to(types[0]).float(), one))
        ),
        transformers=transformers.__version__,
    )


def _kinds(names: list[str]) -> list[str]:
    return list(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name) for name in names))


def _read(folder: str) -> Weights:
    stored = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    weights = {name: torch.empty(one.size, dtype=one.properties.dtype) for name, one in stored.items()}
    dcp.load(weights, checkpoint_id=folder, no_dist=True)
    return weights


def _load(export: Path, config: Any) -> tuple[Any, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as view:  # the export itself stays as the trainer left it
        for file in export.glob("*.safetensors*"):
            Path(view, file.name).symlink_to(file.absolute())
        config.save_pretrained(view)
        loaded, loading = transformers.AutoModelForCausalLM.from_pretrained(
            view,
            dtype=torch.float32,
            attn_implementation="eager",
            experts_implementation="eager",
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    return loaded, loading
