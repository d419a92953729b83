"""What preflight knows of torchtitan beyond its schema: which keys name things, and what they imply."""

import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from titancheck.worker.protocol import TWIN, ModelFacts, Schema

Named = tuple[str, str, str, list[str]]  # a key, what it names, the name, and the valid ones
MODULE_KEYS = ("job.custom_config_module", "experimental.custom_import", "module", "config")
MODEL_KEY = "model.name"
# Short names for rules. One is defined only when it is at least 1, so that no rule divides by zero.
SHORT_NAMES = {
    "dp_replicate": "parallelism.data_parallel_replicate_degree",
    "dp_shard": "parallelism.data_parallel_shard_degree",
    "cp": "parallelism.context_parallel_degree",
    "tp": "parallelism.tensor_parallel_degree",
    "pp": "parallelism.pipeline_parallel_degree",
    "ep": "parallelism.expert_parallel_degree",
    "etp": "parallelism.expert_tensor_parallel_degree",
    "batch": "training.local_batch_size",
    "microbatch": "parallelism.pipeline_parallel_microbatch_size",
}
DEGREES = [key for key in SHORT_NAMES.values() if key.endswith("_degree")]
# The key to point at when a rule reads a derived fact.
KEY_BEHIND = {**SHORT_NAMES, "stages": SHORT_NAMES["pp"], "flavor.attn_type": "model.flavor"}
# The models whose parallelize functions were read for data/rules.toml.
STOCK_MODELS = ("llama3", "llama4", "qwen3", "gpt_oss", "deepseek_v3", "deepseek_v32", "deepseek_v4")
_DTYPE_KEYS = ("training.dtype", "training.mixed_precision_param", "training.mixed_precision_reduce")
_NPU_KEYS = (
    *("optimizer.swap_optimizer", "optimizer.swap_optimizer_times", "optimizer.virtual_optimizer"),
    *("parallelism.enable_custom_context_parallel", "training.num_mtp_modules", "training.mtp_loss_weight"),
)
_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "vocab.txt")
PIPELINE = "parallelism.pipeline_parallel_"


def also_accepts(key: str, value: Any) -> bool:
    """Values in a file that are outside the declared type, and work all the same."""
    if key in _DTYPE_KEYS:
        return value in ("float16", "bfloat16", "float32")
    if key == "checkpoint.async_mode":
        return str(value).lower() in ("disabled", "async", "async_with_pinned_mem")
    return key == "compile.components" and isinstance(value, str)


def hint_for_unknown(key: str) -> str | None:
    if key in ("module", "config"):
        return "It names a recipe, and this torchtitan reads TOML files: test a later one."
    if key in _NPU_KEYS:
        return (
            'It is torchtitan-npu\'s: set job.custom_config_module = "torchtitan_npu.config.custom_config".'
        )
    return None


def models_named(written: Mapping[str, Any], flagged: Collection[str], schema: Schema) -> Iterator[Named]:
    """The model, its flavour and its converters. The parser would stop at the first that is unknown."""
    # A recipe brings its model, which only a flag replaces.
    given = {key: value for key, value in written.items() if key in flagged or not schema.has_recipe}
    name = str(given.get(MODEL_KEY, schema.keys[MODEL_KEY].default))
    if MODEL_KEY in given:
        yield MODEL_KEY, "model", name, list(schema.flavours)
    if (flavours := schema.flavours.get(name)) and given.keys() & {"model.flavor", MODEL_KEY}:
        flavour = str(given.get("model.flavor", schema.keys["model.flavor"].default))
        yield "model.flavor", f"{name} flavour", flavour.removeprefix(TWIN), list(flavours)
    for converter in filter(None, given.get("model.converters", ())):
        if flavours and schema.converters.get(converter, ("*",)) != ("*",):
            yield "model.converters", f"{name} converter", converter, _converters_for(schema, name)
        else:
            yield "model.converters", "converter", converter, list(schema.converters)


def things_named(config: Mapping[str, Any], schema: Schema, model: ModelFacts) -> Iterator[Named]:
    """What the trainer looks up only once it has started."""
    if model.flavours and "config" not in config:
        yield "model.flavor", f"{config[MODEL_KEY]} flavour", config["model.flavor"], list(model.flavours)
    for section in _text_sections(config, model):
        yield f"{section}.dataset", "dataset", config[f"{section}.dataset"].lower(), list(schema.datasets)
    if _pipelined(config, model) and (schedule := _schedule(config, schema)) is not None:
        yield f"{PIPELINE}schedule", "pipeline schedule", schedule, list(schema.schedules)


def unfit_assets(
    config: Mapping[str, Any], schema: Schema, model: ModelFacts, cwd: Path
) -> Iterator[tuple[str, str]]:
    """Each key that names a file which is not there, or does not fit, with the message."""
    key = "model.tokenizer_path" if config.get("model.tokenizer_path") else "model.hf_assets_path"
    if model.reads_tokenizer and key in config:
        folder = cwd / config[key]
        if not any(_exists(folder / name) for name in _TOKENIZER_FILES):
            state = "holds no tokenizer.json" if _exists(folder) else "does not exist"
            yield (
                key,
                f"{key}: {folder} {state}. Name a tokenizer's folder, or leave the key out for a toy one.",
            )
        elif model.tokens > (embeddings := int(model.sizes.get("vocab_size", model.tokens))):
            sizes = f"has {model.tokens:,} token ids, and the model only {embeddings:,} embeddings"
            yield key, f"{key}: {folder} {sizes}. Name this model's tokenizer, or a larger flavour."
    for section in _text_sections(config, model):
        key = f"{section}.dataset_path"
        path = config.get(key) or schema.datasets.get(config[f"{section}.dataset"].lower(), "")
        # "owner/name" may be on the Hub.
        local = path.startswith(("/", ".")) or (path.count("/") > 1 and "://" not in path)
        if local and not _exists(cwd / path):
            yield key, f"{key}: {cwd / path} does not exist. Name the dataset's folder."
    key = f"{PIPELINE}schedule_csv"
    if _pipelined(config, model) and config.get(key) and not _exists(cwd / config[key]):
        yield key, f"{key}: {cwd / config[key]} does not exist. Name the schedule's file."


def facts(config: Mapping[str, Any], schema: Schema, model: ModelFacts, ranks: int) -> dict[str, Any]:
    """What rules may read. A fact that cannot be known is left out, and so are the rules that need it."""
    found = dict(config)
    found |= {short: int(config[key]) for short, key in SHORT_NAMES.items() if config.get(key, 0) >= 1}
    shards_rest = config.get(SHORT_NAMES["dp_shard"]) == -1
    degrees = [key for key in DEGREES if not (shards_rest and key == SHORT_NAMES["dp_shard"])]
    found["smallest_degree"] = min(config.get(key, 1) for key in degrees)
    makes_up_ranks = any(word in str(config.get("comm.mode")) for word in ("fake", "local"))
    if not makes_up_ranks:
        found["ranks"] = ranks
        others = math.prod(found.get(short, 0) for short in ("dp_replicate", "cp", "tp", "pp"))
        if shards_rest and others and ranks % others == 0:
            found["dp_shard"] = ranks // others
    found["stock_model"] = config.get(MODEL_KEY) in STOCK_MODELS
    if found["stock_model"] and model.sizes:
        found["has_experts"] = "num_experts" in model.sizes
    found["every_nth_layer"] = str(config.get("activation_checkpoint.selective_ac_option")).isdigit()
    found["pipelined"] = _pipelined(config, model)
    own_way = config.get("parallelism.enable_custom_context_parallel")
    found["ring"] = found.get("cp", 1) > 1 and model.sizes.get("attn_type") == "sdpa" and not own_way
    parts = {"pipeline": model.pipeline, "validator": model.validator}
    found |= {f"spec.{name}": function for name, function in parts.items() if function is not None}
    found |= {f"flavor.{name}": size for name, size in model.sizes.items()}
    if found.get("pipelined"):
        found |= _pipeline_facts(found, schema)
    return found


def _pipeline_facts(known: Mapping[str, Any], schema: Schema) -> dict[str, Any]:
    schedule = _schedule(known, schema) or ""
    first, last = (known.get(f"{PIPELINE}{end}_stage_less_layers") for end in ("first", "last"))
    # A user's own split or schedule sets the stages in ways that no rule follows.
    own = known.get("parallelism.module_fqns_per_model_part") is not None
    if schedule not in schema.schedules or first is None or last is None or own:
        return {}
    single = schema.schedules[schedule]
    found = {"single_stage": single, "first_weight": first, "last_weight": last}
    if not known.get(f"{PIPELINE}schedule_csv"):
        found["schedule"] = schedule
    layers_per_stage = known.get(f"{PIPELINE}layers_per_stage", 0)
    if layers_per_stage is None:
        found["stages"] = known["pp"] * (1 if single else 2)
    elif layers_per_stage > 0 and "flavor.n_layers" in known:
        found["stages"] = -(-(known["flavor.n_layers"] + first + last) // layers_per_stage)
    return found


def _pipelined(config: Mapping[str, Any], model: ModelFacts) -> bool:
    return config.get(SHORT_NAMES["pp"], 1) > 1 and model.pipeline == "pipeline_llm"


def _schedule(config: Mapping[str, Any], schema: Schema) -> str | None:
    given = config.get(f"{PIPELINE}schedule")
    return next((name for name in schema.schedules if name.lower() == str(given).lower()), given)


def _converters_for(schema: Schema, model: str) -> list[str]:
    return [name for name, served in schema.converters.items() if {"*", model}.intersection(served)]


def _text_sections(config: Mapping[str, Any], model: ModelFacts) -> list[str]:
    trains = model.reads_text and config.get("training.dataset_type", "pretrain") == "pretrain"
    validates = config.get("validation.enable") and model.validator == "build_validator"
    used = {"training": trains, "validation": validates}
    return [section for section in used if used[section] and f"{section}.dataset" in config]


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # no permission, or no possible name: the trainer would not read it either
        return False
