"""The train stage's case, and the files that the export stage makes of its checkpoint."""

import json
import shutil
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.checks import export
from titancheck.checks.trial import Check, Trial
from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.files import read_toml, write_atomic
from titancheck.plan.config import written
from titancheck.sft.models import stack_model
from titancheck.sft.recipe import Recipe
from titancheck.sft.weights import compare_weights, stored_dtype
from titancheck.worker.sft.architecture import FLAVOUR, IMPORT_VARIABLE, MODEL_VARIABLE, model_arguments

STOCK_SEQ_LEN = 2048
_SWITCHES = (
    "enable",
    "initial_load_in_hf",
    "initial_load_model_only",
    "last_save_in_hf",
    "last_save_model_only",
)
_SET_BY = {
    "model.name": "Use --model.",
    "model.flavor": "Use --model.",
    "model.hf_assets_path": "Use --model.",
    "checkpoint.initial_load_path": "Use --model.",
    "training.dataset": "Use --data.",
    "training.dataset_path": "Use --data.",
    **{f"checkpoint.{switch}": "Leave it out." for switch in _SWITCHES},
}


def trainer_config(recipe: Recipe) -> dict[str, Any]:
    """The recipe's config under the user's overrides, by dotted key."""
    for key in written({}, recipe.overrides):
        if key in _SET_BY:
            raise UsageError(f"the train stage sets {key} itself. {_SET_BY[key]}")
    config = written(read_toml(recipe.config_path), recipe.overrides)
    seq_len = str(config.setdefault("training.seq_len", STOCK_SEQ_LEN))
    if not seq_len.isdecimal() or int(seq_len) < 1:
        raise UsageError(f"training.seq_len is '{seq_len}'. It must be a whole number, 1 or more.")
    return config


def _judge_weights(trial: Trial) -> Verdict:
    start = Path(trial.plan.env[MODEL_VARIABLE]).glob("*.safetensors")
    return compare_weights(start, exported_weights(trial.plan.folder))


# With the export check's probes: the ranks record what the export stage will be held to.
WEIGHTS = Check("weights", _judge_weights, export.PROBES)


def layout_note(recipe: Recipe, model: Path) -> str:
    """Why the model must be replicated, where the user has left the layout to us; else empty."""
    name, shape = model_arguments(json.loads((model / "config.json").read_bytes()))
    chosen = any(key.startswith("parallelism.") and key.endswith("_degree") for key in trainer_config(recipe))
    if chosen or name != "llama3" or shape["n_kv_heads"] % recipe.ngpu == 0:
        return ""
    return (
        f"trained with DDP, not FSDP: torchtitan cannot load Hugging Face weights into a Llama whose "
        f"{shape['n_kv_heads']} key-value heads do not divide among {recipe.ngpu} shards"
    )


def training_case(recipe: Recipe, prepared: Path) -> OverrideDefinitions:
    model = prepared / "model"
    ours = {
        "model.name": stack_model(model),
        "model.flavor": FLAVOUR,
        "model.hf_assets_path": model,
        "training.dataset_path": prepared / "samples",
        "checkpoint.initial_load_path": model,
        "experimental.custom_import": "titancheck_worker.sft.register",
    }
    if layout_note(recipe, model):
        ours["parallelism.data_parallel_replicate_degree"] = recipe.ngpu
        ours["parallelism.data_parallel_shard_degree"] = 1
    overrides = [
        Override("debug.seed", (str(recipe.seed),)),
        *(override for override in recipe.overrides if override.key not in ours),
        *(Override(key, (str(value),)) for key, value in ours.items()),
        *(Override(f"checkpoint.{switch}", ()) for switch in _SWITCHES),
    ]
    theirs = trainer_config(recipe).get("experimental.custom_import", "")
    return OverrideDefinitions(
        [to_argv(overrides)],
        "fine-tune from Hugging Face weights",
        "train",
        recipe.ngpu,
        checks=["completes", WEIGHTS.name],
        env_vars={MODEL_VARIABLE: str(model), IMPORT_VARIABLE: str(theirs)},
        timeout=recipe.timeout,
    )


def exported_weights(trained: Path) -> list[Path]:
    """The safetensors files of the trainer's last step. Its per-rank shards lie a level deeper."""
    return sorted((trained / "dump").glob("**/step-*/*.safetensors"))


def assemble(prepared: Path, trained: Path, target: Path) -> None:
    """The trainer writes weights alone; the config, tokenizer and chat template are the starting model's."""
    shutil.copytree(prepared / "model", target, ignore=shutil.ignore_patterns("*.safetensors*"))
    weights = exported_weights(trained)
    for file in (*weights, *weights[0].parent.glob("*.safetensors.index.json")):
        shutil.copyfile(file, target / file.name)
    config = json.loads((target / "config.json").read_bytes())
    write_atomic(target / "config.json", json.dumps({**config, "dtype": stored_dtype(weights)}, indent=2))
