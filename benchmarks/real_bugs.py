"""Which check catches each real bug of real_bugs.toml, beside a healthy control.

python benchmarks/real_bugs.py [--set tuning|held-out|all] [--newer PYTHON] [FIX...]
"""

import argparse
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from titancheck import OverrideDefinitions
from titancheck.plan.assets import stand_ins
from titancheck.plan.interpreter import packages_in, survey

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))
from planting import copy_of_trainer, run_cases

BUGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
MENDS = BUGS.pop("shared") | {fix: bug["mend"] for fix, bug in BUGS.items() if "mend" in bug}
HELD_OUT = sorted(BUGS, key=lambda fix: hashlib.sha256(fix.encode()).digest())[:11]
SETS = {
    "tuning": [fix for fix in BUGS if fix not in HELD_OUT],
    "held-out": [fix for fix in BUGS if fix in HELD_OUT],
}
SIDES = ("bug", "control")
BAD_NUMBERS = re.compile(
    r"(as NaN:|is -?(nan|inf) on|not finite on) "
)  # `completes` has not just seen a crash
CHAT_RECIPE = """
from torchtitan.models.llama3 import model_registry
from torchtitan.models.llama3.config_registry import sft_debugmodel


def chat():
    config = sft_debugmodel()
    config.model_spec = model_registry("tiny_gqa")
    config.loss.loss_fn.global_vocab_size = config.model_spec.model.vocab_size
    config.dataloader.load_dataset_kwargs = {"split": "train"}
    config.training.disable_cuda_graphs = True
    return config
"""
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }} </s> {% endfor %}"
C4_CARD = "---\nconfigs:\n- config_name: en\n  data_files: train.jsonl\n---\n"  # the c4 loader asks for "en"
QWEN3_LAYER = [
    *("input_layernorm", "post_attention_layernorm", "self_attn.q_norm", "self_attn.k_norm"),
    *(f"self_attn.{name}_proj" for name in "qkvo"),
    *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
]


def write_inputs(folder):
    """The data and tokenizers that rows name, made from titancheck's generated ones."""
    stock = stand_ins(folder / "inputs")
    texts = [json.loads(line)["text"] for line in next(stock.glob("corpus/data/*")).read_text().splitlines()]
    documents = [{"text": text} for text in texts]
    chats = [
        {"question": " ".join(words[:6]), "answer": " ".join(words[6 : len(words) // 2])}
        for words in map(str.split, texts)
    ]
    files = {"../chat_recipe.py": CHAT_RECIPE}
    for name, rows in {
        "streamed": documents,
        "few_documents": documents[:24],  # an epoch ends in step 2
        "few_documents_streamed": documents[:24],
        "chats": chats,
        "few_chats": chats[:16],  # two epochs end by step 2
    }.items():
        files[f"{name}/train.jsonl"] = "".join(json.dumps(row) + "\n" for row in rows)
        if name.endswith("streamed"):
            files[f"{name}/README.md"] = C4_CARD
    settings = json.loads((stock / "tokenizer/tokenizer_config.json").read_text())
    for name, changes in {
        "bos_is_eos": {"bos_token": settings["eos_token"]},
        "with_template": {"chat_template": CHAT_TEMPLATE},
        "with_index": {},
    }.items():
        files[f"{name}/tokenizer.json"] = (stock / "tokenizer/tokenizer.json").read_text()
        files[f"{name}/tokenizer_config.json"] = json.dumps(settings | changes)
    # As in Qwen3-1.7B, the tied output layer has the last file to itself.
    body = ["embed_tokens", "norm", *(f"layers.{layer}.{name}" for layer in (0, 1) for name in QWEN3_LAYER)]
    index = {f"model.{name}.weight": "model-00001-of-00002.safetensors" for name in body}
    index["lm_head.weight"] = "model-00002-of-00002.safetensors"
    files["with_index/model.safetensors.index.json"] = json.dumps({"weight_map": index})
    for name, text in files.items():
        path = folder / "inputs" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def digest(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:8]


def case_for(fix, side, checks, trainers, installed):
    """Equal trainers share a copy, and equal cases a name."""
    bug = BUGS[fix]
    edits = [edit for name in bug.get("both", []) for edit in MENDS[name]]
    edits += bug["edits"] if side == "bug" else bug.get("mend", [])
    package = "torchtitan_npu" if bug["on"] == "npu" else "torchtitan"
    trainer = trainers / digest(bug["on"], edits)
    if edits and not trainer.exists():
        copy_of_trainer(trainer, edits, installed, package)
    return OverrideDefinitions(
        [bug["arguments"]],
        test_name=digest(trainer.name, bug["arguments"], bug["ranks"]),
        ngpu=bug["ranks"],
        checks=checks,
        stack=package.replace("_", "-"),
        env_vars={"PYTHONPATH": str(trainer)} if edits else {},
    )


def replay(fixes, options, folder, python=None):
    """The result of each (fix, side), under one interpreter."""
    shutil.rmtree(folder / "trainers", ignore_errors=True)
    write_inputs(folder)
    installed = python and Path(packages_in(survey(python, ["torchtitan"]))["torchtitan"].path)
    cases = {
        (fix, side): case_for(fix, side, options.checks.split(","), folder / "trainers", installed)
        for fix in fixes
        for side in SIDES
        if options.only in (None, side)
    }
    distinct = {case.test_name: case for case in cases.values()}
    _, results = run_cases(folder, distinct.values(), *(["--python", python] if python else []))
    return {key: results[case.test_name] for key, case in cases.items()}


def alarms(result, statuses=("failed", "known_defect")):
    return (
        {name: one for name, one in result["checks"].items() if one["status"] in statuses} if result else {}
    )


def defects_in(verdict):
    return set(re.findall(r"(?:known defect |\); )([\w-]+): ", verdict["detail"])) if verdict else set()


def catches(bug, control):
    """A check that is blocked has judged nothing. A run that crashes shows a broken replay.

    Where the control shows a known defect, the bug must make the check fail, or add another defect.
    """
    return [
        name
        for name, one in alarms(bug).items()
        if name not in alarms(control, ["failed"])
        and (one["status"] == "failed" or defects_in(one) - defects_in(alarms(control).get(name)))
        and not one["detail"].startswith("blocked:")
        and (name != "completes" or BAD_NUMBERS.search(one["detail"]))
    ]


def report(title, fixes, results):
    print(f"\n## The {title} set\n\n| fix | what | caught by | control |\n|---|---|---|---|")
    ran = [fix for fix in fixes if any((fix, side) in results for side in SIDES)]
    caught, false_alarms, details = 0, 0, []
    for fix in ran:
        bug, control = (results.get((fix, side)) for side in SIDES)
        checks = catches(bug, control)
        caught += bool(checks)
        false_alarms += bool(control and control["status"] == "failed")
        missed = "CRASHED" if "completes" in alarms(bug) else "MISSED"
        found = (", ".join(checks) or missed) if bug else "not run"
        health = " ".join([control["status"], *alarms(control)]) if control else "not run"
        print(f"| {fix} | {BUGS[fix]['what']} | {found} | {health} |")
        for side, result in zip(SIDES, (bug, control), strict=True):
            for name, one in alarms(result).items():
                details.append(f"- {fix} {side} ({result['name']}), {name}:")
                details += [f"    {line}" for line in one["detail"].splitlines()[:3]]
            if result and result["status"] != "passed" and not alarms(result):
                details.append(f"- {fix} {side} ({result['name']}), {result['status']}: {result['reason']}")
    print("", *details, "", sep="\n")
    print(f"{title}: {caught} of {len(ran)} caught; {false_alarms} controls with a false alarm", end="; ")
    unfit = sum("not_replayed" in BUGS[fix] for fix in fixes)
    print(f"{unfit} more cannot be replayed; {len(fixes) - len(ran) - unfit} left out for want of --newer")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fixes", nargs="*", metavar="FIX", help="default: all of the set")
    parser.add_argument("--set", choices=[*SETS, "all"], default="all")
    parser.add_argument("--checks", default="all", help="names, with commas between")
    parser.add_argument("--newer", metavar="PYTHON", default=os.environ.get("NEWER_TORCHTITAN_PYTHON"))
    parser.add_argument("--out", metavar="DIR", type=Path, help="keeps the runs")
    parser.add_argument("--only", choices=SIDES)
    options = parser.parse_args()
    if unknown := set(options.fixes) - set(BUGS):
        parser.error(f"real_bugs.toml has no {', '.join(sorted(unknown))}")
    chosen = {
        title: [fix for fix in fixes if fix in (options.fixes or BUGS)]
        for title, fixes in SETS.items()
        if options.set in (title, "all")
    }
    releases = {fix: BUGS[fix].get("on") for fixes in chosen.values() for fix in fixes}
    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.out or Path(temporary)).absolute()
        if own := [fix for fix, on in releases.items() if on in ("0.2.2", "npu")]:
            results |= replay(own, options, folder / "own")
        if options.newer and (newer := [fix for fix, on in releases.items() if on == "0.3.0"]):
            results |= replay(newer, options, folder / "newer", str(Path(options.newer).absolute()))
    for title, fixes in chosen.items():
        if fixes:
            report(title, fixes, results)


if __name__ == "__main__":
    main()
