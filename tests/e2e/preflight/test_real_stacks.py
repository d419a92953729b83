"""Preflight against the installed stacks: it refuses what they refuse, and for the same reason."""

import fnmatch
import json
import shlex
import subprocess
import sys
import tomllib
from functools import cache, partial
from pathlib import Path

import pytest

from titancheck.cases.arguments import parse_overrides, to_argv
from titancheck.cli import main
from titancheck.plan.assets import stand_ins
from titancheck.plan.backend import find_target
from titancheck.plan.code import is_in_source
from titancheck.plan.config import SHIPPED
from titancheck.plan.expression import names_in
from titancheck.plan.interpreter import ask_stack, find_stack
from titancheck.plan.preflight import Candidate, Inspector, review_configs
from titancheck.plan.preflight.config import draft_of
from titancheck.plan.preflight.in_force import dependences
from titancheck.plan.rules import stack_rules, stack_warnings
from titancheck.plan.settings import Settings
from titancheck.worker.protocol import ConfigDraft, Inspections, Source

HERE = Path(__file__).parent
BROKEN = tomllib.loads((HERE / "broken_configs.toml").read_text("utf-8"))
CONTROLS = {
    "control": {"ranks": 2, "args": "P.tensor_parallel_degree 2"},
    "npu-control": {"npu": True, "ranks": 2, "args": "--model.name deepseek_v3"},
}
NPU_MODULE = "--job.custom_config_module torchtitan_npu.config.custom_config"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("preflight")


@cache
def subject(npu):
    target = find_target(Settings(backend="cpu"))
    return target, find_stack(target, "torchtitan-npu" if npu else "torchtitan")


def overrides_of(case):
    text = f"{NPU_MODULE if case.get('npu') else ''} {case['args'].replace('P.', '--parallelism.')}"
    return parse_overrides(shlex.split(text))


def inspector(npu, home):
    target, stack = subject(npu)
    return Inspector(
        target, stack, partial(ask_stack, target, stack, {}, home, answer=Inspections), home, home, {}
    )


def candidate(case, home):
    return Candidate(SHIPPED, overrides_of(case), case["ranks"], "case", stand_ins(home))


@cache
def ask_ahead(npu, home):
    """One import of the stack answers for all configs, and the cache keeps the answers."""
    cases = [case for case in (BROKEN | CONTROLS).values() if case.get("npu", False) == npu]
    review_configs(inspector(npu, home), [candidate(case, home) for case in cases])


def problems_of(case, home):
    ask_ahead(npu := case.get("npu", False), home)
    return review_configs(inspector(npu, home), [candidate(case, home)])[0].problems


@cache
def trainer_errors(npu, home):
    runs = {}
    for name, case in (BROKEN | CONTROLS).items():
        if case.get("npu", False) == npu:
            fixed = ["--job.config_file", str(SHIPPED), "--job.dump_folder", str(home / name)]
            for section in ("training", "validation"):
                fixed += [
                    f"--{section}.dataset=c4_test",
                    f"--{section}.dataset_path={stand_ins(home)}/corpus",
                ]
            fixed.append(f"--model.hf_assets_path={stand_ins(home)}/tokenizer")
            runs[name] = [case["ranks"], [*fixed, *to_argv(overrides_of(case))]]
    command = [sys.executable, str(HERE / "dry_runs.py"), subject(npu)[1].entry]
    done = subprocess.run(command, input=json.dumps(runs), capture_output=True, text=True, cwd=home)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_every_rule_has_a_config_that_breaks_it():
    assert set(BROKEN) == {rule.name for rule in stack_rules() if not rule.platforms}


@pytest.mark.parametrize("rule", BROKEN)
def test_a_rule_refuses_its_config(rule, home):
    (problem,) = problems_of(BROKEN[rule], home)
    assert problem.message.startswith(f"rule '{rule}'")


@pytest.mark.parametrize("rule", BROKEN)
def test_the_trainer_fails_on_what_a_rule_refuses(rule, home):
    error = trainer_errors(BROKEN[rule].get("npu", False), home)[rule]
    assert error is not None
    assert BROKEN[rule]["fails"] in error


@pytest.mark.parametrize("name", CONTROLS)
def test_both_accept_a_sound_config(name, home):
    assert problems_of(CONTROLS[name], home) == []
    assert trainer_errors(CONTROLS[name].get("npu", False), home)[name] is None


def test_names_come_from_the_stack(home):
    args = "--model.flavor debugmodl --model.converters npu_rms_nrom,npu_dsa --training.num_mtp_module 1"
    text = "\n".join(map(str, problems_of({"npu": True, "ranks": 2, "args": args}, home)))
    for guess in ("debugmodel", "npu_rms_norm", "num_mtp_modules"):
        assert f"Did you mean '{guess}'?" in text
    assert "unknown llama3 converter 'npu_dsa'" in text


def test_warnings_name_real_settings_and_real_code(home):
    (inspection,) = inspector(True, home).inspect([draft_of(candidate(CONTROLS["npu-control"], home))])
    keys, sources = inspection.schema.keys, list(map(Path, inspection.resolved.sources))
    conditions = [one.need for one in dependences()] + [
        f"{one.require} and {one.when or 1}" for one in stack_warnings()
    ]
    names = [name for text in conditions for name in names_in(text) if "." in name]
    names += [pattern for one in dependences() for pattern in one.keys]
    assert [name for name in names if not fnmatch.filter(keys, name)] == []
    assert [one for one in (*dependences(), *stack_warnings()) if not is_in_source(one.code, sources)] == []


def test_defaults_are_the_stacks(home):
    (inspection,) = inspector(False, home).inspect([ConfigDraft("", {}, Source(()))])
    found = {key: about.default for key, about in inspection.schema.keys.items()}
    assert (found["training.seq_len"], found["training.dataloader.num_workers"]) == (2048, 0)


def test_the_command_checks_64_ranks_with_a_users_config_module(home, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(
        "from dataclasses import dataclass, field\n"
        "@dataclass\nclass Training:\n    noise: float = 0.0\n"
        "@dataclass\nclass JobConfig:\n    training: Training = field(default_factory=Training)\n"
    )
    text = '[job]\r\ncustom_config_module = "mine"\r\n[training]\r\nnoise = 0.1\r\n'
    Path("my.toml").write_text(text, "utf-8-sig")
    command = shlex.split(
        "preflight --stack torchtitan --config_path my.toml --ngpu 64 --backend cuda --static"
    )
    command += ["--cache-dir", str(home)]
    assert main([*command, "--", "--parallelism.tensor-parallel-degree", "8"]) == 0
    Path("my.toml").write_text(text.replace("noise", "nose"), "utf-8-sig")
    assert main(command) == 4
    assert capsys.readouterr().err == "error: my.toml:4: unknown key 'training.nose'. Did you mean 'noise'?\n"
