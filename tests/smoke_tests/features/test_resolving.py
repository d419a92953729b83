"""The resolver, over the pinned torchtitan's own parser."""

import copy
import logging
from dataclasses import make_dataclass
from pathlib import Path

import pytest

from . import stack  # noqa: F401 # isort: skip

from torchtitan.config import ConfigManager

from titancheck.worker.protocol import Change, Intents, Source
from titancheck.worker.titan.config.resolving import Resolution
from titancheck.worker.titan.find import NotFound, find


@pytest.fixture
def resolve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [logging.NullHandler()])

    def run(flags="", parse=None, **intents):
        argv = ("--job.dump_folder", "out/a/dump", *flags.split())
        source = Source(argv, "stand-ins", "out", Intents(**intents))
        return Resolution(parse or ConfigManager().parse_args, source, "torchtitan.train")

    return run


def test_an_intent_is_reported_as_the_changes_that_it_made(resolve):
    record = resolve("--training.steps 9", steps=3, float32=True).record()
    assert (record.config.steps, record.config.float32, record.unapplied) == (3, True, {})
    assert Change("training.steps", 9, 3) in record.changes


def test_an_intent_that_fits_no_setting_is_not_applied_and_says_what_was_tried(resolve):
    def without_checkpoints(argv):
        kept = {
            key: one for key, one in vars(ConfigManager().parse_args(argv)).items() if key != "checkpoint"
        }
        return make_dataclass("Fork", kept)(**kept)

    record = resolve(parse=without_checkpoints, save_every=2, steps=3).record()
    assert list(record.unapplied) == ["save_every"]
    assert "It tried: checkpoint.enable, checkpointer.enable" in record.unapplied["save_every"]


def test_an_intent_that_the_entry_undoes_is_not_applied(resolve):
    resolution = resolve(float32=True)
    live = copy.deepcopy(resolution.settings.config)
    live.training.mixed_precision_param = "bfloat16"
    assert "from float32 to bfloat16" in resolution.record(live).unapplied["float32"]


def test_a_plain_reference_keeps_no_layout_and_no_converter(resolve):
    flags = "--parallelism.tensor_parallel_degree 2 --model.converters float8 --compile.enable"
    record = resolve(flags, plain=True, layout=()).record()
    assert (record.config.converters, record.config.compiled) == ((), False)
    assert record.settings["parallelism.tensor_parallel_degree"] == 1


@pytest.mark.parametrize(
    ("given", "used"),
    [
        ("/jobs/real", "out/a/dump/checkpoint"),
        ("../../../real", "out/a/dump/checkpoint"),
        ("saved", "out/a/dump/saved"),
        ("../../b/dump/saved", "out/b/dump/saved"),
    ],
)
def test_a_run_keeps_out_of_a_real_job_s_checkpoints(resolve, given, used):
    record = resolve(f"--checkpoint.folder {given} --metrics.enable_wandb", contained=True).record()
    assert Path(record.config.checkpoint_folder).resolve() == Path(used).resolve()
    assert not record.settings["metrics.enable_wandb"]


@pytest.mark.parametrize(
    "key", ["job.save_config_file", "profiling.save_traces_folder", "metrics.save_tb_folder"]
)
def test_no_other_output_reaches_a_real_job(resolve, key):
    assert resolve(f"--{key} /jobs/real/precious", contained=True).record().settings[key] == "precious"


def test_a_resume_keeps_what_the_config_excludes(resolve):
    record = resolve("--checkpoint.exclude_from_loading optimizer", resume=True, save_every=2).record()
    assert record.settings["checkpoint.exclude_from_loading"] == ["optimizer"]


def test_stand_ins_replace_only_test_assets_that_are_absent(resolve, tmp_path):
    def assets(flags=""):
        settings = resolve(flags).record().settings
        return settings["model.hf_assets_path"], settings["training.dataset_path"]

    assert assets() == ("stand-ins/tokenizer", "stand-ins/corpus")
    assert assets("--model.hf_assets_path mine --training.dataset c4") == ("mine", None)
    (tmp_path / "tests/assets/tokenizer").mkdir(parents=True)
    (tmp_path / "tests/assets/tokenizer/tokenizer.json").touch()
    assert assets()[0] == "./tests/assets/tokenizer"


def test_what_cannot_be_found_names_every_candidate():
    assert find("a thing", "absent.module:x", "os:path.sep") == "/"
    with pytest.raises(NotFound, match=r"cannot find a thing .* tried: os:nothing, real\.nothing"):
        find("a thing", "os:nothing", "real.nothing", on=1)
