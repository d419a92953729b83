"""--against, on a branch whose edits each act in one case only."""

import pytest
from planting import SMALL, results_in, write_cases
from repository import Repository

from titancheck import OverrideDefinitions

MODEL = "models/llama3/model/model.py"
FORWARD = "        return self.w2(F.silu(self.w1(x)) * self.w3(x))"
EDITS = [
    (MODEL, "class FeedForward(", "from torchtitan.edits import KEPT, on\n\n\nclass FeedForward("),
    (
        MODEL,
        FORWARD,
        """\
        if on("activation"):
            return self.w2(F.gelu(self.w1(x)) * self.w3(x))
        if on("rounding"):
            return self.w2(self.w1(x) * self.w3(x) * torch.sigmoid(self.w1(x)))
        if on("waste"):
            x.detach() @ x.new_ones(x.shape[-1], 1024)
            torch.distributed.all_gather_into_tensor(x.new_empty(2 * x.numel()), x.detach().flatten())
            KEPT.append(x.detach().clone())
        gate = F.silu(self.w1(x))
        return self.w2(gate * self.w3(x))""",
    ),
    (MODEL, "self.w1.weight, mean=0.0, std=0.02", 'self.w1.weight, mean=0.0, std=0.02 + on("init") / 100'),
    (
        "components/optimizer.py",
        "weight_decay = optimizer_config.weight_decay",
        'weight_decay = 0.0 if torchtitan.edits.on("decay") else optimizer_config.weight_decay',
    ),
    (
        "train.py",
        "dist_utils.dist_max(local_avg_loss, loss_mesh)",
        'dist_utils.dist_max(local_avg_loss, loss_mesh) * (1 + torchtitan.edits.on("largest"))',
    ),
    ("hf_datasets/text_datasets.py", "add_bos=True", 'add_bos=not torchtitan.edits.on("bos")'),
    (
        "hf_datasets/text_datasets.py",
        '= state_dict["sample_idx"]',
        '= 0 if torchtitan.edits.on("forgets") else state_dict["sample_idx"]',
    ),
    *(
        (file, "\nimport torch\n", "\nimport torch\nimport torchtitan.edits\n")
        for file in ("train.py", "components/optimizer.py", "hf_datasets/text_datasets.py")
    ),
]
SWITCH = "import os\n\nKEPT = []\n\n\ndef on(name):\n    return name in os.environ['EDIT']\n"
PLACES = {
    "activation": ("layers.0.feed_forward", "F.gelu"),
    "init": ("initialisation", "std=0.02 +"),
    "decay": ("optimizer", "weight_decay = 0.0"),
    "largest": ("metrics", "dist_max"),
    "bos": ("data", "add_bos=not"),
}


def case(name, *checks, ranks=1):
    checks = checks or ["unchanged"]
    return OverrideDefinitions([[SMALL]], "", name, ranks, checks=checks, env_vars={"EDIT": name})


@pytest.fixture(scope="module")
def fork(tmp_path_factory):
    fork = Repository(tmp_path_factory.mktemp("against"))
    fork.git("switch", "-c", "mine")
    fork.git("switch", "main")
    fork.commit("main moves on", (MODEL, "F.silu", "F.relu"))  # the merge base knows nothing of this
    fork.git("switch", "mine")
    (fork.root / "torchtitan/edits.py").write_text(SWITCH)
    fork.edit(*EDITS)
    cases = [
        *(case(name, ranks=2 if name == "largest" else 1) for name in (*PLACES, "rounding", "init_meant")),
        case("refactor", "unchanged", "cost", "upgrade", ranks=2),
        case("waste", "cost", ranks=2),
        case("forgets", "upgrade"),
    ]
    write_cases(fork.home / "cases.py", cases)
    return fork


def run(fork, out, *options, code):
    said = fork.titancheck("run", out, "--cases", "cases.py", "--against", "main", *options, code=code)
    return said, results_in(fork.home / out)


@pytest.fixture(scope="module")
def cases(fork):
    return run(fork, "out", "--accept", "init_meant:*.w1.weight", code=1)[1]


@pytest.mark.parametrize("name", PLACES)
def test_a_change_fails_at_its_place_with_its_line(cases, name):
    verdict = cases[name]["checks"]["unchanged"]
    assert (verdict["status"], verdict["data"]["place"]) == ("failed", PLACES[name][0])
    assert PLACES[name][1] in verdict["detail"].partition("changed lines that ran")[2]


def test_a_refactor_has_identical_bits_and_cost_and_resumes(fork, cases):
    checks = cases["refactor"]["checks"]
    assert {one["status"] for one in checks.values()} == {"passed"}
    assert checks.keys() >= {"unchanged", "cost", "upgrade"}
    assert checks["unchanged"]["detail"].startswith("identical to main")
    assert "%)" not in checks["cost"]["detail"].partition("bytes of live")[0].rpartition(";")[0]
    assert "identical to main" in (fork.home / "out/summary.md").read_text()


def test_another_order_of_operations_is_within_rounding(cases):
    verdict = cases["rounding"]["checks"]["unchanged"]
    assert verdict["status"] == "passed"
    assert verdict["detail"].startswith("within rounding of main")


def test_an_accepted_change_passes_and_shows_its_size(cases):
    verdict = cases["init_meant"]["checks"]["unchanged"]
    assert verdict["status"] == "passed"
    assert "2 parameters start differently, by up to" in verdict["detail"]


@pytest.mark.parametrize("words", ["floating-point operations", "bytes in collectives", "outlast"])
def test_cost_names_the_module_that_wastes(cases, words):
    (line,) = [line for line in cases["waste"]["checks"]["cost"]["detail"].splitlines() if words in line]
    assert line.endswith("more in layers.*.feed_forward")


def test_upgrade_fails_where_an_old_checkpoint_is_misread(cases):
    assert "gets another batch" in cases["forgets"]["checks"]["upgrade"]["detail"]


def test_after_an_edit_only_this_side_runs_and_exact_refuses_rounding(fork, cases):
    fork.edit((MODEL, "gate = F.silu(self.w1(x))", "gate = F.silu(self.w1(x))  # the gate"))
    _, again = run(fork, "again", "--exact", "--test_name", "refactor,rounding", code=1)
    assert any(span["label"].startswith("other side") for span in cases["refactor"]["spans"])
    assert [span for one in again.values() for span in one["spans"] if "other side" in span["label"]] == []
    assert again["refactor"]["status"] == "passed"
    assert "--exact demands equal bits" in again["rounding"]["checks"]["unchanged"]["detail"]
