import json

import pytest

from titancheck import cli
from titancheck.errors import UsageError
from titancheck.sft.models import locate_model
from titancheck.sft.recipe import load_recipe, shipped_recipes
from titancheck.sft.training import layout_for, trainer_config


@pytest.mark.parametrize("name", shipped_recipes())
def test_shipped_recipes_load(name):
    recipe = load_recipe(name)
    assert recipe.thresholds == {"format_reward": 0.9, "partial_answer": 0.05, "reward": 0.25}
    assert trainer_config(recipe)["optimizer.lr"] > 0


def test_a_flag_beats_the_file_whose_paths_start_beside_it(tmp_path):
    (tmp_path / "base").mkdir()
    (tmp_path / "r.toml").write_text('model = "base"\ndata = "d.jsonl"\nseed = 3\nnum-examples = 5')
    recipe = load_recipe(str(tmp_path / "r.toml"), {"seed": "0", "games": None}, ["--training.seq_len=9"])
    assert (recipe.model, recipe.data) == (str(tmp_path / "base"), tmp_path / "d.jsonl")
    assert (recipe.seed, recipe.num_examples, recipe.ngpu) == (0, 5, 2)
    assert trainer_config(recipe)["training.seq_len"] == "9"


def test_another_environment_keeps_only_the_total():
    assert load_recipe(flags={"env": "sums"}).thresholds == {"reward": 0.25}
    assert load_recipe(flags={"env": "sums", "thresholds": "exact=1, a=2"}).thresholds == {"exact": 1, "a": 2}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("num_examples", "0"),
        ("num_examples", "1.5"),
        ("temperature", "nan"),
        ("timeout", "inf"),
        ("thresholds", "reward"),
        ("thresholds", "reward=nan"),
        ("thresholds", {}),
        ("env_args", "[1]"),
        ("env", "evals.toml"),
        ("server_command", "vllm serve {model}"),
        ("server_command", "vllm '{model} {port}"),
    ],
)
def test_a_bad_value_names_its_flag(key, value):
    with pytest.raises(UsageError, match=f"--{key.replace('_', '-')} is .* It must be"):
        load_recipe(flags={key: value})


@pytest.mark.parametrize(
    ("text", "words"), [("temprature = 1", "Did you mean 'temperature'"), ("[training]", "--config_path")]
)
def test_an_unknown_key_is_refused(tmp_path, text, words):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        load_recipe(str(tmp_path / "r.toml"))


@pytest.mark.parametrize("override", ["--model.flavor 8B", "--checkpoint.no-last-save-in-hf"])
def test_what_the_stage_sets_cannot_be_overridden(override):
    with pytest.raises(UsageError, match=r"the train stage sets \S+ itself"):
        trainer_config(load_recipe(overrides=[override]))


def test_an_unfit_model_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"has no config\.json"):
        locate_model(str(tmp_path))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(UsageError, match="its model_type is 'gpt2'"):
        locate_model(str(tmp_path))


def test_the_commands_refuse_bad_usage_and_write_nothing(tmp_path, capsys):
    assert cli.main(["sft", str(tmp_path / "out"), "--recipe", "tini"]) == 4
    assert cli.main(["serve", str(tmp_path)]) == 4
    first, second = capsys.readouterr().err.splitlines()
    assert "Did you mean 'tiny'?" in first
    assert "has no config.json" in second
    assert not list(tmp_path.iterdir())


def llama(folder, heads, **more):
    sizes = ["hidden_size", "intermediate_size", "num_hidden_layers", "vocab_size", "max_position_embeddings"]
    config = {"model_type": "llama", "num_attention_heads": heads, **dict.fromkeys(sizes, 24), **more}
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize(
    ("heads", "ngpu", "overrides", "ranks", "settings"),
    [
        (4, 2, [], 2, {}),
        (3, 2, ["--training.local_batch_size 5"], 1, {"training.global_batch_size": 10}),
        (2, 4, [], 4, {"parallelism.data_parallel_replicate_degree": 2}),
        (3, 2, ["--parallelism.data_parallel_shard_degree 2"], 2, {}),
    ],
)
def test_a_llama_whose_heads_cannot_be_sharded_never_gets_ddp(
    tmp_path, heads, ngpu, overrides, ranks, settings
):
    layout = layout_for(load_recipe(flags={"ngpu": ngpu}, overrides=overrides), llama(tmp_path, heads))
    assert (layout.ranks, layout.settings) == (ranks, settings)


def test_a_tied_model_is_not_split_by_a_pipeline(tmp_path):
    recipe = load_recipe(overrides=["--parallelism.pipeline_parallel_degree 2"])
    with pytest.raises(UsageError, match="Use another layout"):
        layout_for(recipe, llama(tmp_path, 4, tie_word_embeddings=True))


@pytest.mark.parametrize(
    ("flags", "env"),
    [({}, "wordle"), ({"data": "d.json"}, None), ({"data": "d.json", "env": "wordle"}, "wordle")],
)
def test_own_data_is_judged_on_its_own_rows_unless_an_environment_is_named(flags, env):
    recipe = load_recipe(flags=flags)
    assert (recipe.env, "loss_drop" in recipe.thresholds) == (env, env is None)
