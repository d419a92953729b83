import pytest

from titancheck.errors import UsageError
from titancheck.explore.features import Base, space_of
from titancheck.plan.settings import Settings
from titancheck.worker.protocol import Inspection, Key, ModelFacts, Resolved, RunConfig, Schema

CONFIG = {
    **{"model.name": "llama3", "model.flavor": "tiny", "model.converters": [], "fork.fast": False},
    **{"training.seq_len": 64, "training.local_batch_size": 8, "training.global_batch_size": -1},
    **{"parallelism.data_parallel_shard_degree": -1, "activation_checkpoint.mode": "none"},
}
KEYS = {key: Key(["any"], value) for key, value in CONFIG.items()}
SCHEMA = Schema(
    KEYS | {"activation_checkpoint.mode": Key(["choice", "none", "forks_own"], "none")},
    {"llama3": ("8B", "tiny"), "qwen3": ("tiny",), "forked": ("big",), "flux": None},
    {"fork_norm": ("qwen3",), "quantize.linear.mx": ("*",)},
    {},
    {},
)
FOUND = Inspection(SCHEMA, Resolved(RunConfig(4), CONFIG), ModelFacts())
BASE = Base(FOUND, [], "cpu", uses_npu=False, near=False)


def space(**settings):
    return space_of(BASE, lambda _: FOUND, Settings(**settings), 2)


def flags(space, *names):
    return BASE.case(space, frozenset(names)).override_args[0]


def test_a_forks_models_converters_and_choices_are_drawn_and_keys_that_it_lacks_are_not():
    found = space()
    assert list(found.features) == [
        *("model=llama3/tiny", "model=qwen3/tiny", "model=forked/tiny:big", "fsdp"),
        *("activation_checkpoint.mode=forks_own", "accumulation", "converter=fork_norm"),
    ]
    assert found.smallest_with({"converter=fork_norm"}) == [{"converter=fork_norm", "model=qwen3/tiny"}]


def test_accumulation_doubles_the_batch_of_the_layout():
    assert flags(space(), "model=llama3/tiny", "fsdp", "accumulation") == [
        "--parallelism.data_parallel_shard_degree=2",
        "--training.global_batch_size=32",
    ]


def test_a_project_adds_and_leaves_out_features():
    found = space(explore_with=("fork.fast=true", "model=mine/small"), explore_without=("model=qwen3/*",))
    assert "model=qwen3/tiny" not in found.features
    assert flags(found, "model=mine/small", "fork.fast=true") == [
        *("--fork.fast", "--model.name=mine", "--model.flavor=small")
    ]


@pytest.mark.parametrize(("text", "words"), [("fork.fats=true", "Did you mean"), ("fork.fast", "KEY=VALUE")])
def test_a_feature_that_cannot_be_read_is_refused(text, words):
    with pytest.raises(UsageError, match=words):
        space(explore_with=(text,))
