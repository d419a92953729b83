"""The case that the train stage runs."""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import flags_for, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.errors import UsageError
from titancheck.files import read_toml
from titancheck.plan.config import written
from titancheck.sft import held_out, preparation, weights
from titancheck.sft.recipe import Recipe
from titancheck.worker.protocol import Intents, Value
from titancheck.worker.sft.architecture import shape_of

STOCK_SEQ_LEN, STOCK_BATCH = 2048, 8
_SWITCHES = [
    f"checkpoint.{name}"
    for name in (
        "enable",
        "initial_load_in_hf",
        "initial_load_model_only",
        "last_save_in_hf",
        "last_save_model_only",
    )
]
_SET_BY = {
    "model.name": "Use --model.",
    "model.flavor": "Use --model.",
    "model.hf_assets_path": "Use --model.",
    "checkpoint.initial_load_path": "Use --model.",
    "training.dataset": "Use --data.",
    "training.dataset_path": "Use --data.",
    **dict.fromkeys(_SWITCHES, "Leave it out."),
}


@dataclass(frozen=True)
class Layout:
    ranks: int
    settings: dict[str, Value] = field(default_factory=dict)
    note: str = ""  # why it is not FSDP over all ranks


def trainer_config(recipe: Recipe) -> dict[str, Any]:
    """The recipe's config under the user's overrides, by dotted key."""
    for key in written({}, recipe.overrides):
        if key in _SET_BY:
            raise UsageError(f"the train stage sets {key} itself. {_SET_BY[key]}")
    config = written(read_toml(recipe.config_path), recipe.overrides)
    for key, stock in (("training.seq_len", STOCK_SEQ_LEN), ("training.local_batch_size", STOCK_BATCH)):
        value = str(config.setdefault(key, stock))
        if not value.isdecimal() or int(value) < 1:
            raise UsageError(f"{key} is '{value}'. It must be a whole number, 1 or more.")
    return config


def layout_for(recipe: Recipe, model: Path) -> Layout:
    """Where the user has left it to us. Never DDP, whose gradients torchtitan 0.2.2 scales wrongly."""
    config, about = trainer_config(recipe), json.loads((model / "config.json").read_bytes())
    name, shape = shape_of(about)
    degrees = {
        key: value
        for key, value in config.items()
        if key.startswith("parallelism.") and key.endswith("_degree")
    }
    if (
        about.get("tie_word_embeddings")
        and str(degrees.get("parallelism.pipeline_parallel_degree", 1)) != "1"
    ):
        raise UsageError(
            "this model's output layer is its embedding, which a pipeline would part. Use another layout."
        )
    shards = math.gcd(shape["n_kv_heads"], recipe.ngpu)
    if degrees or name != "llama3" or shards == recipe.ngpu:
        return Layout(recipe.ngpu)
    why = (
        f"torchtitan cannot load Hugging Face weights into a Llama whose {shape['n_kv_heads']} "
        f"key-value heads do not divide among {recipe.ngpu} shards"
    )
    if shards > 1:
        replicas = {"parallelism.data_parallel_replicate_degree": recipe.ngpu // shards}
        return Layout(recipe.ngpu, replicas, f"it trained with {shards} shards and their replicas: {why}")
    whole = {"training.global_batch_size": int(config["training.local_batch_size"]) * recipe.ngpu}
    chosen = str(config.get("training.global_batch_size", -1)) != "-1"
    return Layout(1, {} if chosen else whole, f"it trained on one rank, with the same global batch: {why}")


def training_suite(recipe: Recipe, layout: Layout, prepared: Path, stand_ins: Path) -> Suite:
    model, config = prepared / "model", trainer_config(recipe)
    # The trainer's own loader gives each batch its form, and the samples take the place of its rows.
    corpus = {"training.dataset": "c4_test", "training.dataset_path": str(stand_ins / "corpus")}
    ours = {
        **layout.settings,
        **dict.fromkeys(("model.hf_assets_path", "checkpoint.initial_load_path"), str(model)),
        **dict.fromkeys(_SWITCHES, True),
        **(corpus if corpus.keys() & config.keys() else {}),
    }
    case = OverrideDefinitions(
        [[f"--debug.seed={recipe.seed}", *to_argv(recipe.overrides), *flags_for(ours)]],
        test_name="train",
        ngpu=layout.ranks,
        checks=["completes", weights.CHECK.name, *([] if recipe.env else [held_out.CHECK.name])],
        timeout=recipe.timeout,
        launcher="torchrun",
    )
    return Suite((case,), intents=Intents(model_from=str(model), samples=str(prepared / preparation.SAMPLES)))
