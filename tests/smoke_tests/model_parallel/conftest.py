"""The stack's own parallel plans, each held against the same model with no plan."""

import copy
import dataclasses
import os
import sys

import entry_patches
import pytest

from titancheck.cases import matrix
from titancheck.checks.defects import load_defects
from titancheck.plan.settings import load_settings, parse_switch
from titancheck.pytest_plugin.distributed import prepare_stack, ranks_in_session

RANKS = 4
SWITCH = "RUN_MODEL_PARALLEL_MULTI_RANK"


def multi_rank_is_wanted():
    try:
        wanted = parse_switch(os.environ.get(SWITCH) or ranks_in_session() > 1)
    except ValueError:
        raise pytest.UsageError(f"{SWITCH} is '{os.environ[SWITCH]}'. It must be true or false.") from None
    if wanted and ranks_in_session() != RANKS:
        raise pytest.UsageError(
            f"the multi-rank tests need {RANKS} ranks, not {ranks_in_session()}. "
            f"Start them with: torchrun --nproc_per_node={RANKS} -m pytest tests/smoke_tests/model_parallel/"
        )
    return wanted


MULTI_RANK = multi_rank_is_wanted()
STACK = prepare_stack()
if STACK.uses_npu:
    entry_patches.apply()

import torch  # noqa: E402 - the backend and the stack's patches come first
from torch.distributed.tensor import DTensor  # noqa: E402
from torchtitan.config import ConfigManager  # noqa: E402
from torchtitan.distributed import ParallelDims, context_parallel  # noqa: E402
from torchtitan.distributed.utils import get_train_context  # noqa: E402
from torchtitan.protocols.train_spec import get_train_spec  # noqa: E402

BATCH, SEQ_LEN, VOCABULARY = 4, 32, 64
TOLERANCE = 2e-5  # relative, in float32, where the order of summation alone makes about 1e-6
SMALL = {"dim": 32, "n_heads": 4, "vocab_size": VOCABULARY}
SIZES = {
    "llama3": {"n_layers": 6, "n_kv_heads": 4, "multiple_of": 16},
    "qwen3": {"n_layers": 2, "n_kv_heads": 2, "head_dim": 8, "hidden_dim": 48, "enable_weight_tying": False},
    "deepseek_v3": {
        **{"n_layers": 2, "n_dense_layers": 1, "inter_dim": 48, "moe_inter_dim": 16, "kv_lora_rank": 16},
        **{"qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8},
    },
}
DEGREES = matrix.DEGREES | {"etp": "expert_tensor_parallel_degree"}


def pytest_runtest_setup(item):
    if item.get_closest_marker("distributed") and ranks_in_session() > 1 and not MULTI_RANK:
        pytest.skip(f"{SWITCH} is false")


@pytest.fixture
def stack():
    return STACK


@pytest.fixture
def npu_stack():
    if not STACK.uses_npu:
        pytest.skip(f"it tests torchtitan-npu, and the stack is {STACK.name}")


@pytest.fixture
def listed():
    """listed(id) gives that known defect, if it is listed for the code under test."""

    def find(id_):
        defect = load_defects(load_settings().known_defects).get(id_)
        version = defect and sys.modules[defect.package.replace("-", "_")].__version__
        return defect if defect and defect.is_in(version, STACK.sources) else None

    return find


@pytest.fixture
def layout(process_group, record_property):
    """layout(tp=2, cp=2) gives the stack's ParallelDims, with its meshes built."""

    def build(**degrees):
        dims = ParallelDims(**(dict.fromkeys(DEGREES, 1) | degrees), world_size=process_group.size())
        dims.build_mesh()
        record_property("layouts", [" ".join(f"{name}={size}" for name, size in degrees.items())])
        return dims

    return build


@pytest.fixture
def twins(device):
    """twins("llama3", dims, option=value) gives two copies of a small model; options are [parallelism]'s."""
    return lambda *args, **options: Twins(device, *args, **options)


@pytest.fixture
def agree():
    return lambda name, found, expected: assert_none(faults_in({name: (found, expected)}))


def faults_in(pairs):
    """By name, how each (found, expected) pair differs, if it does: the worst first."""
    # Gather all before judging any, so that a rank which finds a fault leaves none waiting.
    whole = {name: t.full_tensor() if isinstance(t, DTensor) else t for name, (t, _) in pairs.items()}
    faults = []
    for name, (_, expected) in pairs.items():
        found = whole[name]
        assert found is not None, f"there is no {name}"
        assert found.shape == expected.shape, name
        assert expected.norm() > 0, f"{name}: the reference is zero, so agreement would prove nothing"
        error, ratio = ((t.norm() / expected.norm()).item() for t in (found - expected, found))
        if not error < TOLERANCE:
            faults.append((error, name, f"off by a relative {error:.1e}, and {ratio:.3f} × the right size"))
    return {name: text for _, name, text in sorted(faults, reverse=True)}


def assert_none(faults):
    assert not faults, "\n".join(f"{name}: {text}" for name, text in faults.items())


class Twins:
    """`plain` has run forward and backward on the whole batch. `model` has its weights, and awaits a plan."""

    def __init__(self, device, name, dims=None, moe=None, **parallelism):
        self.dims, self.spec, self.device = dims, get_train_spec(name), device
        self.config = job_config(name, dims, parallelism)
        self.args = dataclasses.replace(
            copy.deepcopy(self.spec.model_args["debugmodel"]), **SMALL, **SIZES[name]
        )
        if name == "deepseek_v3":
            # Grouped products are computed in bfloat16, whose noise would drown small faults.
            moe = {"num_experts": 8, "top_k": 2, "use_grouped_mm": False, **(moe or {})}
            self.args.moe_args = dataclasses.replace(self.args.moe_args, **moe)
        self.args.update_from_config(self.config)
        torch.manual_seed(0)
        self.plain = self.spec.model_cls(self.args)
        with torch.no_grad():
            self.plain.init_weights(buffer_device=torch.device("cpu"))
            for weight in self.plain.parameters():  # as initialised, attention and routing are near uniform
                weight.add_(0.1 * torch.randn_like(weight))
        self.model = copy.deepcopy(self.plain.to(device))
        self.inputs, self.labels = torch.randint(VOCABULARY, (2, BATCH, SEQ_LEN)).to(device)
        self.loss_fn = self.spec.build_loss_fn(self.config)
        self.logits = self.plain(self.inputs)
        self.loss = self.loss_fn(self.logits, self.labels)
        self.loss.backward()

    def own_samples(self, batch):
        mesh = self.dims.get_optional_mesh("batch")
        return batch.chunk(mesh.size())[mesh.get_local_rank()] if mesh else batch

    def check_plan(self):
        assert_none(self.faults_of_plan())

    def faults_of_plan(self):
        """Apply the stack's plan, then compare this rank's logits and every gradient."""
        dims, options = self.dims, self.config.parallelism
        self.model = self.spec.parallelize_fn(self.model, dims, self.config)
        inputs, labels, expected = map(self.own_samples, (self.inputs, self.labels, self.logits))
        extra = {}
        if dims.cp_enabled:
            inputs, labels, extra = context_parallel.prepare_context_parallel_input(
                inputs, labels, {}, dims.get_mesh("cp"), self.device, options.context_parallel_load_balancer
            )
            assert inputs.size(1) == SEQ_LEN // dims.cp
            expected = expected.take_along_dim(extra["positions"].long()[..., None], dim=1)
        with get_train_context(dims.tp_enabled and not options.disable_loss_parallel)():
            logits = self.model(inputs, **extra)
            self.loss_fn(logits, labels).backward()
        assert dict(self.model.named_parameters()).keys() == dict(self.plain.named_parameters()).keys()
        return faults_in({"logits": (logits, expected), **self.gradients([self.model])})

    def run_pipeline(self):
        """One step of the stack's pipeline. Gives this rank's stages, and the last one's losses."""
        runner, parts, first, last = self.spec.pipelining_fn(
            self.model, self.dims, self.config, self.device, self.args, self.spec.parallelize_fn, self.loss_fn
        )
        losses = []
        inputs = [self.own_samples(self.inputs)] if first else []
        runner.step(*inputs, **({"target": self.own_samples(self.labels), "losses": losses} if last else {}))
        return parts, losses

    def check_gradients(self, parts, values):
        assert_none(faults_in({**values, **self.gradients(parts)}))

    def gradients(self, parts):
        weights = (pair for part in parts for pair in part.named_parameters())
        return {f"gradient of {name}": (w.grad, self.plain.get_parameter(name).grad) for name, w in weights}


def job_config(name, dims, parallelism):
    custom = ["--job.custom_config_module", "torchtitan_npu.config.custom_config"] if STACK.uses_npu else []
    config = ConfigManager().parse_args([*custom, "--model.name", name])
    config.training.seq_len, config.training.mixed_precision_param = SEQ_LEN, "float32"
    config.training.local_batch_size = BATCH // (dims.dp_shard * dims.dp_replicate if dims else 1)
    config.activation_checkpoint.mode = "none"
    degrees = {option: getattr(dims, short) for short, option in DEGREES.items()} if dims else {}
    config.parallelism = dataclasses.replace(config.parallelism, **degrees, **parallelism)
    return config
