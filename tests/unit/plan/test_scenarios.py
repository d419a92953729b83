"""The worked example, through the command line, the fixture and a case."""

import json
import shlex
from pathlib import Path

import pytest

from titancheck import OverrideDefinitions
from titancheck.cases.loading import Suite
from titancheck.cli import main
from titancheck.errors import UsageError
from titancheck.plan.planning import make_plan
from titancheck.plan.scenario_file import read_scenarios
from titancheck.plan.settings import Settings
from titancheck.plan.target import Target

EXAMPLE = Path(__file__).parents[3] / "examples/afd/scenarios.toml"
SIXTEEN = ",".join(map(str, range(16)))
NICS = {"HCCL_IF_IP": "127.0.0.1", "HCCL_SOCKET_IFNAME": "lo"}
SMALL, LARGE, GPU = "sync-camp2p-2a2f", "sync-camp2p-8a8f", "gpu-v2-2a2f --backend cuda"
BREACHES = [
    ("v2-connector", f"{GPU} -- --connector CAMP2pAFDConnector"),
    ("v2-connector", f"{GPU} -- --asynchronous"),
    ("v2-gate-on-ffn", f"{GPU} -- --compute-gate-on-attention true"),
    ("v2-dbo-two-microbatches", f"{GPU} -- --microbatches 3"),
    ("v2-dbo-attention-dp", f"{GPU} -- --attention.dp 1 --attention.tp 2"),
    *(("v2-no-pipeline-or-context", f"{GPU} -- --ffn.{degree} 2") for degree in ("pp", "pcp", "dcp")),
    ("v2-ranks", f"{GPU} -- --ffn.tp 1"),
    *(("v2-static-ep", f"{GPU} -- --{option}") for option in ("elastic_ep", "eplb", "expert_parallel false")),
    ("v2-registered-model", f"{GPU} --model someone/else"),
    ("v2-graph-mode", f"{GPU} -- --graph_mode PIECEWISE"),
    ("npu-no-dbo", f"{SMALL} -- --dbo"),
    ("known-model-runner", f"{GPU} -- --model_runner V2"),
]


@pytest.fixture(autouse=True)
def launch(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AFD_E2E_BACKEND", "npu")
    monkeypatch.setenv("AFD_E2E_DEVICES", "7,2,5,0")
    monkeypatch.setenv("AFD_NPU_E2E_MODEL", "deepseek-ai/DeepSeek-V2-Lite")
    for variable in (*NICS, "TITANCHECK_BACKEND", "TITANCHECK_DEVICES"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def preflight(monkeypatch, capsys):
    def run(words, file=EXAMPLE, **env):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        code = main(
            ["preflight", "--static", "--json", "--scenarios", str(file), "--scenario", *shlex.split(words)]
        )
        report = json.loads(capsys.readouterr().out)
        assert (code, report["ok"]) == ((4, False) if report["problems"] else (0, True))
        return report

    return run


def test_devices_are_split_in_the_order_given(preflight):
    assert preflight(SMALL) == {
        "ok": True,
        "problems": [],
        "warnings": [],
        "roles": {"attention": [7, 2], "ffn": [5, 0]},
    }


@pytest.mark.parametrize(
    ("words", "env", "cause"),
    [
        (SMALL, {"AFD_E2E_DEVICES": SIXTEEN}, "exactly 4 unique devices, but AFD_E2E_DEVICES names 16"),
        (LARGE, NICS, "exactly 16 unique devices, but AFD_E2E_DEVICES names 4"),
        (SMALL, {"AFD_E2E_DEVICES": "1,2,02,3"}, "device 2 is repeated"),
        (SMALL, {"AFD_E2E_DEVICES": "0,1,,2"}, "must be device ids"),
        (SMALL, {"AFD_E2E_DEVICES": ""}, "no devices were given"),
        (SMALL, {"AFD_NPU_E2E_MODEL": " "}, "no model was given. Set AFD_NPU_E2E_MODEL"),
        (SMALL, {"AFD_E2E_BACKEND": ""}, "no backend was given"),
        (SMALL, {"AFD_E2E_BACKEND": "gpu"}, "needs backend npu, but AFD_E2E_BACKEND is 'gpu'"),
        (f"{LARGE} --devices {SIXTEEN}", NICS | {"HCCL_IF_IP": ""}, "A3 requires HCCL_IF_IP"),
        (f"{LARGE} --devices {SIXTEEN}", NICS | {"HCCL_SOCKET_IFNAME": ""}, "A3 requires HCCL_SOCKET_IFNAME"),
        ("async-cma", {}, "Did you mean 'async-cam'?"),
        (f"{SMALL} -- --fnn.dp 1", {}, "Did you mean 'ffn.dp'?"),
        (f"{SMALL} -- --dp two", {}, "--dp is 'two'"),
        *((words, {}, f"rule '{rule}'") for rule, words in BREACHES),
    ],
)
def test_a_launch_is_refused_for_its_one_cause(preflight, words, env, cause):
    (problem,) = preflight(words, **env)["problems"]
    assert cause in problem


def test_every_rule_has_a_negative_case():
    assert {rule for rule, _ in BREACHES} == {rule.name for rule in read_scenarios(EXAMPLE).rules}


@pytest.mark.parametrize(
    ("words", "env"),
    [
        (f"{LARGE} --devices {SIXTEEN}", NICS),
        (f"async-cam --devices {SIXTEEN}", {}),
        (f"{GPU} -- --ffn.dp 1 --graph_mode FULL_DECODE_ONLY", {}),
        (f"{GPU} -- --dbo false --dp 1 --tp 2", {}),
        (f"{GPU} -- --pp 2 --versions.vllm 0.29", {}),
    ],
)
def test_a_sound_launch_passes(preflight, words, env):
    assert preflight(words, **env)["ok"]


@pytest.mark.parametrize(
    ("architecture", "ok"), [("DeepseekV3ForCausalLM", True), ("LlamaForCausalLM", False)]
)
def test_a_folder_is_known_by_its_architecture(preflight, tmp_path, architecture, ok):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": [architecture]}))
    assert preflight(GPU, AFD_NPU_E2E_MODEL=str(tmp_path))["ok"] is ok


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('profile = "A5"', 'profile = "A55"', "Did you mean 'A5'?"),
        ("required = [", "requierd = [", "Did you mean 'required'?"),
        ("roles = { attention = 2, ffn = 2 }", "roles = { attention = 2, ffn = 3 }", "add up to 4"),
        ("options = { dp = 2 }", 'options = { dp = "2" }', "type of its default"),
        ('roles = ["attention"]', 'roles = ["attn"]', "unknown role 'attn'"),
        ('require = "not dbo"', 'require = "not dbo("', "no condition"),
        ('{ vllm = ">=0.30" }', '{ vlm = ">=0.30" }', "State it in [versions]"),
        ("format = 1", "format = 2", "Upgrade titancheck"),
    ],
)
def test_a_mistake_in_the_file_has_its_line(preflight, old, new, cause):
    text = EXAMPLE.read_text("utf-8")
    Path("s.toml").write_text(text.replace(old, new, 1).replace("\n", "\r\n"), "utf-8-sig")
    line = text[: text.index(old)].count("\n") + 1
    (problem,) = preflight(SMALL, file="s.toml")["problems"]
    assert problem.startswith(f"s.toml:{line}: ")
    assert cause in problem


def test_a_misspelt_name_in_a_rule_does_not_let_it_pass(preflight):
    Path("s.toml").write_text(EXAMPLE.read_text("utf-8").replace('"not dbo"', '"not dboo"'), "utf-8")
    assert "reads 'dboo', which is no option" in preflight(SMALL, file="s.toml")["problems"][0]


def test_the_fixture_fails_and_never_skips(titancheck_scenario, monkeypatch):
    monkeypatch.setenv("HCCL_IF_IP", "127.0.0.1")
    placement = titancheck_scenario(SMALL, file=EXAMPLE, static=True)
    assert (placement.roles["ffn"], placement.env) == ((5, 0), {"HCCL_IF_IP": "127.0.0.1"})
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", "")
    with pytest.raises(pytest.fail.Exception, match=r"backend npu .* cannot run"):
        titancheck_scenario(SMALL, file=EXAMPLE)


def test_a_case_gets_the_scenarios_devices(tmp_path, monkeypatch):
    case = OverrideDefinitions([[]], "", "placed", 4, scenario=SMALL)
    target = Target("python", "3.11", {}, "npu", "", tuple(range(8)), "")
    arguments = (case, Suite((case,)), Settings(scenarios=EXAMPLE, cache_dir=tmp_path), target, str, tmp_path)
    assert make_plan(*arguments).devices == (7, 2, 5, 0)
    monkeypatch.delenv("AFD_NPU_E2E_MODEL")
    with pytest.raises(UsageError, match="no model was given"):
        make_plan(*arguments)
