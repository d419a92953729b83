"""Over a small made-up schema. tests/e2e/preflight holds the same code to the real stacks."""

import shlex
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from titancheck.cases.arguments import parse_overrides
from titancheck.plan.config import written
from titancheck.plan.preflight import Candidate, Inspector, review_configs
from titancheck.plan.preflight.titan import DEGREES
from titancheck.plan.target import Package, Stack, Target
from titancheck.worker import values
from titancheck.worker.protocol import (
    Inspection,
    Inspections,
    Key,
    ModelFacts,
    Refusal,
    Resolved,
    RunConfig,
    Schema,
)

KEYS = {
    **dict.fromkeys(DEGREES, (["int"], 1)),
    "parallelism.data_parallel_shard_degree": (["int"], -1),
    "parallelism.parts": (["union", ["list", ["list", ["str"]]], ["none"]], None),
    "comm.mode": (["str"], "default"),
    "job.custom_config_module": (["str"], ""),
    "model.name": (["str"], "llama3"),
    "model.flavor": (["str"], "small"),
    "model.converters": (["list", ["str"]], []),
    "model.hf_assets_path": (["str"], "tokenizer"),
    "training.seq_len": (["int"], 64),
    "training.dataset": (["str"], "c4"),
    "training.dataset_path": (["union", ["str"], ["none"]], None),
    "training.dtype": (["choice", "bfloat16", "float32"], "float32"),
    "training.mixed_precision_param": (["choice", "bfloat16", "float32"], "bfloat16"),
    "optimizer.lr": (["float"], 0.1),
    "checkpoint.enable": (["bool"], False),
    "checkpoint.folder": (["str"], "saved"),
    "checkpoint.load_only": (["bool"], False),
    "checkpoint.interval": (["int"], 500),
    "checkpoint.load_step": (["int"], -1),
    "checkpoint.initial_load_path": (["union", ["str"], ["none"]], None),
    "checkpoint.initial_load_in_hf": (["bool"], False),
    "checkpoint.exclude_from_loading": (["list", ["str"]], []),
    "training.max_norm": (["float"], 1.0),
}
SCHEMA = Schema(
    {key: Key(*about) for key, about in KEYS.items()},
    flavours={"llama3": ("small",)},
    converters={"float8": ("*",)},
    datasets={"c4": "allenai/c4"},
    schedules={},
)
MODEL = ModelFacts(
    {"n_heads": 4, "attn_type": "sdpa"}, pipeline="", validator="", reads_tokenizer=True, reads_text=True
)


class Harness:
    def __init__(self, folder):
        self.folder, self.asked, self.files, self.model = folder, 0, [], MODEL
        self.stack = Stack("torchtitan", "torchtitan.train", "0.2.2", (folder / "code.py",), False)
        self.stack.sources[0].write_text(f"# {folder.parent}")
        (folder / "tokenizer").mkdir()
        (folder / "tokenizer/tokenizer.json").touch()

    def warnings(self, text="", flags=""):
        assert self(text, flags) == []
        return list(map(str, self.review.warnings))

    def ask(self, question):
        self.asked += 1
        return Inspections(tuple(map(self.inspect, question.drafts)))

    def inspect(self, draft):
        if "absent" in draft.modules.values():
            return Inspection(refusal=Refusal("job.custom_config_module", "ModuleNotFoundError: absent"))
        config = {key: default for key, (_, default) in KEYS.items()} | written(tomllib.loads(draft.base), ())
        try:
            for flag in {one.key: one for one in parse_overrides(draft.source.argv)}.values():
                if flag.values:
                    config[flag.key] = values.read_flag(KEYS[flag.key][0], list(flag.values))
        except (KeyError, ValueError) as error:
            return Inspection(SCHEMA, refusal=Refusal("", str(error)))
        resolved = Resolved(RunConfig(1), config, sources=(str(self.folder / "torchtitan"),))
        return Inspection(SCHEMA, resolved, self.model, files=tuple(self.files))

    def __call__(self, text="", flags="", ranks=2, encoding="utf-8", backend="cpu"):
        Path("base.toml").write_text(text, encoding)
        packages = {
            "torchtitan": Package("0.2.2", None),
            "torch_npu": Package("2.10.0", self.folder / "torch_npu"),
        }
        target = Target(sys.executable, "3.11", packages, backend, "", (), "")
        inspector = Inspector(target, self.stack, self.ask, self.folder / "cache", self.folder, {})
        candidate = Candidate(
            Path("base.toml"), parse_overrides(shlex.split(flags)), ranks, "case 'a'", Path(), first_run=True
        )
        (self.review,) = review_configs(inspector, [candidate])
        return list(map(str, self.review.problems))


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Harness(tmp_path)


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_every_misspelling_at_once_with_its_line(check, encoding, newline):
    lines = [
        *("# größe", "[training]", "seq_length = 3", "dtype = 'flaot32'", "lr = 1"),
        *("[model]", "flavor = 'smal'", "hf_assets_path = 'none'"),
        *("[parallelism]", "tensor_parallel_degree = 4", "[chekpoint]"),
    ]
    found = check(newline.join(lines), "--optimizer.lr fast", encoding=encoding)
    expected = [
        ("base.toml:3", "unknown key 'training.seq_length'. Did you mean 'seq_len'?"),
        ("base.toml:4", "Did you mean 'float32'?"),
        ("base.toml:5", "Did you mean 'optimizer.lr'?"),
        ("base.toml:11", "unknown section 'chekpoint'. Did you mean 'checkpoint'?"),
        ("case 'a'", "--optimizer.lr is 'fast'. It must be a number."),
        ("base.toml:7", "unknown llama3 flavour 'smal'. Did you mean 'small'?"),
    ]
    for line, (where, cause) in zip(found, expected, strict=True):
        assert line.startswith(f"{where}: ")
        assert cause in line


def test_every_broken_rule_and_absent_file_at_once_with_its_line(check):
    rule, asset = check("model.hf_assets_path = 'none'\nparallelism.tensor_parallel_degree = 4")
    assert rule.startswith("base.toml:2: rule 'degrees-divide-ranks'")
    assert asset.startswith("base.toml:1: ") and "none does not exist" in asset


def test_a_misspelling_is_refused_without_asking_the_stack_again(check):
    check()
    assert ("unknown key" in check("training.seq_length = 3")[0], check.asked) == (True, 1)


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("optimizer.lr = 1\ncheckpoint.enable = 1\ntraining.dtype = 'float16'\nmodel.converters = ''", ""),
        ("training.seq_len = 'later'", "--training.seq-len x --training.seq_len=1_024"),
        ("", "--checkpoint.no-enable --training.dataset C4 --training.dataset_path None"),
        ("", "--parallelism.parts a,b c --model.converters float8,float8"),
        ("training.dataset_path = 'someone/on-the-hub'", ""),
        ("comm.mode = 'fake_backend'", "--parallelism.tensor_parallel_degree 4"),
    ],
)
def test_what_the_trainer_accepts(check, text, flags):
    assert check(text, flags) == []


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("checkpoint.enable = 'false'", "", "It must be true or false"),
        ("model.converters = 'float8'", "", "It must be a list"),
        ("training.seq-len = 4", "", "Did you mean 'seq_len'?"),
        ("'training.seq_len' = 4", "", "unknown key"),
        ("training = 3", "", "'training' is a section"),
        ("parallelism.tensor_parallel_degree = '2'", "", "It must be a whole number"),
        ("training.dataset_path = './absent'", "", "absent does not exist"),
        ("optimizer.swap_optimizer = true", "", "torchtitan_npu.config.custom_config"),
        (
            "job.custom_config_module = 'absent'\nown.key = 1",
            "",
            "base.toml:1: job.custom_config_module 'absent'",
        ),
        ("", "--checkpoint.enable true", "takes no value"),
        ("", "--training.seq_len", "has no value"),
        ("", "--training.seq_len 1e2", "a whole number"),
        ("", "--model.converters a b", "with commas"),
        ("", "--model.converters flaot8", "Did you mean 'float8'?"),
        ("", "--model.name lama3", "Did you mean 'llama3'?"),
        ("", "--parallelism.context_parallel_degree 0", "case 'a': rule 'degrees-positive'"),
    ],
)
def test_one_mistake_is_one_problem(check, text, flags, cause):
    (problem,) = check(text, flags)
    assert cause in problem


def test_a_users_entry_vouches_for_the_names_in_its_source(check):
    check.stack = replace(check.stack, name="code", entry="code")
    check.stack.sources[0].write_text("def main(): register_train_spec('my_model', spec)")
    assert check(flags="--model.name my_model") == []
    assert "unknown model 'my_modl'" in check(flags="--model.name my_modl")[0]


@pytest.mark.parametrize("changed", ["code.py", "custom.py", "cache"])
def test_the_schema_is_asked_for_again_only_after_a_change(check, tmp_path, changed):
    check.files = [str(tmp_path / "custom.py")]
    check()
    check()
    assert check.asked == 1
    for file in (tmp_path / "cache").rglob("*.json") if changed == "cache" else [tmp_path / changed]:
        file.write_text("{")
    assert (check(), check.asked) == ([], 2)


RING = "parallelism.context_parallel_degree = 2\ntraining.mixed_precision_param = '{}'"


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_ring_attention_on_a_gpu_takes_no_float32(check, tmp_path):
    write(tmp_path / "torchtitan/models/attention.py", "[SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]")
    assert "ring-takes-16-bits" in check(RING.format("float32"), backend="cuda")[0]
    assert check(RING.format("bfloat16"), backend="cuda") == check(RING.format("float32")) == []


def test_ring_attention_on_an_npu_needs_a_torch_npu_that_has_it(check, tmp_path):
    write(tmp_path / "torch_npu/distributed/tensor/__init__.py", "import torch")
    assert "ring-needs-newer-torch-npu" in check(RING.format("bfloat16"), backend="npu")[0]
    write(
        tmp_path / "torch_npu/distributed/tensor/experimental/ring.py",
        "torch._enable_cp_dtensor_dispatcher = f",
    )
    assert check(RING.format("bfloat16"), backend="npu") == []


def test_a_tokenizer_must_fit_the_embedding(check):
    check.model = replace(MODEL, sizes={"vocab_size": 2048}, tokens=2048)
    assert check() == []
    check.model = replace(check.model, tokens=2049)
    assert "has 2,049 token ids, and the model only 2,048 embeddings" in check("optimizer.lr = 1")[0]


def test_a_dormant_setting_is_a_mistake_as_a_flag_and_a_habit_in_a_file(check):
    assert check.warnings("checkpoint.interval = 5") == [] and check.review.in_force == {}
    assert check.warnings("", "--checkpoint.interval 5") == [
        "case 'a': checkpoint.interval = 5 has no effect. "
        "It needs checkpoint.enable, but checkpoint.enable = false."
    ]
    assert check.warnings("checkpoint.enable = true", "--checkpoint.interval 5") == []
    assert check.review.in_force == {"checkpoint.enable": "base.toml:1", "checkpoint.interval": "case 'a'"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("checkpoint.initial_load_path = 'weights'", "ignored while checkpoints are off"),
        ("training.max_norm = 0", "zeroes every gradient"),
        ("checkpoint.enable = true\ncheckpoint.interval = -1", "saves at every step"),
        (
            "checkpoint.enable = true\ncheckpoint.load_step = 7",
            "saved does not exist, so the trainer ignores it",
        ),
    ],
)
def test_what_is_legal_and_not_meant(check, text, cause):
    (warning,) = check.warnings(text)
    assert cause in warning and warning.startswith("base.toml:")


LOADING = "checkpoint.enable = true\ncheckpoint.initial_load_path = 'weights'\n"


def test_initial_weights_yield_to_a_folder_that_exists(check, tmp_path):
    write(tmp_path / "weights/.metadata", "")
    assert check.warnings(LOADING) == []
    (tmp_path / "saved").mkdir()
    assert check.warnings(LOADING) == []  # a trainer that looks into the folder
    write(
        tmp_path / "torchtitan/components/checkpoint.py",
        "if not os.path.exists(self.folder):\n  model_only = 1",
    )
    assert "the run starts from random weights" in check.warnings(LOADING)[0]
    (tmp_path / "saved/step-20").mkdir()
    assert "the run resumes from step 20" in check.warnings(LOADING)[0]


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("elsewhere/.metadata", "", "weights does not exist"),
        ("weights/step-5/.metadata", "", "such as {}/weights/step-5."),
        ("weights/model.safetensors", "", "Set checkpoint.initial_load_in_hf"),
        ("weights/.metadata", "checkpoint.initial_load_in_hf = true", "holds no .safetensors file"),
        ("saved/step-5/.metadata", "checkpoint.load_step = 7", "holds the steps 5."),
        (
            "weights/.metadata",
            "checkpoint.exclude_from_loading = ['optimizers']",
            "Did you mean 'optimizer'?",
        ),
    ],
)
def test_a_checkpoint_that_would_not_load(check, tmp_path, file, text, cause):
    write(tmp_path / file, "")
    (problem,) = check(LOADING + text)
    assert cause.format(tmp_path) in problem


def test_a_file_that_turns_checkpoints_off_may_hold_a_placeholder(check, tmp_path):
    assert check.warnings(LOADING.replace("true", "false")) == []
    write(tmp_path / "weights/.metadata", "")
    assert "random weights" in check.warnings(LOADING.replace("true", "false"))[0]
