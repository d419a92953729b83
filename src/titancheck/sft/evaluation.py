"""Runs the real vf-eval against a server, and reads what it saved."""

import json
import os
import re
import shutil
import sysconfig
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from titancheck.checks.verdict import Verdict
from titancheck.errors import UsageError
from titancheck.sft.processes import StageFailed, ending, running
from titancheck.sft.recipe import WORDLE, Recipe
from titancheck.sft.serving import HOST, Server
from titancheck.sft.wordle.words import WORDS, unseen

ENVIRONMENTS = Path(__file__).with_name("environments")
KEY_VARIABLE = "TITANCHECK_NO_KEY"
# OpenAI's client adds headers from its own variables, and an environment may look for any key.
_PRIVATE = re.compile(r"^(OPENAI|ANTHROPIC|PRIME)_|API_?KEY", re.IGNORECASE)
_EMPTY_REPLY = "EmptyModelResponseError"


@dataclass(frozen=True)
class Rollout:
    example: str
    scores: Mapping[str, float]  # "reward", and each metric of the environment
    error: str
    answer: str
    turns: Sequence[Mapping[str, Any]]


def environment_source(name: str) -> Path:
    if name == WORDLE:
        return ENVIRONMENTS
    module = name.rpartition("/")[2].partition("@")[0].replace("-", "_")
    found = find_spec(module) if module.isidentifier() else None
    if not found or not found.origin:
        raise UsageError(f"the environment '{name}' is not installed. Install it, or put it on PYTHONPATH.")
    return Path(found.origin).parent if found.submodule_search_locations else Path(found.origin)


def environment_arguments(recipe: Recipe, seen: Sequence[str]) -> dict[str, Any]:
    """For Wordle, `seen` are the secrets of the training games."""
    if recipe.env != WORDLE:
        return dict(recipe.env_args)
    ours = {"secrets": unseen(seen), "num_eval_examples": recipe.num_examples, "seed": recipe.seed}
    arguments: dict[str, Any] = {**ours, **recipe.env_args}
    secrets = arguments["secrets"]
    if not secrets:
        raise UsageError(
            f"the training data has a game for each of the {len(WORDS)} secret words. "
            """Name others with --env-args '{"secrets": ["amber", "bison"]}'."""
        )
    if not isinstance(secrets, list) or not all(re.fullmatch("[a-z]{5}", str(word)) for word in secrets):
        raise UsageError("'secrets' in --env-args must be a list of lower-case words of five letters.")
    if leaked := sorted(set(secrets) & set(seen)):
        raise UsageError(f"the training data has a game for the secret '{leaked[0]}'. Choose other secrets.")
    return arguments


def run_vf_eval(
    recipe: Recipe, arguments: Mapping[str, Any], server: Server, folder: Path, cancel: threading.Event
) -> Verdict:
    log, deadline = folder / "test.log", time.monotonic() + recipe.timeout
    with running(_command(recipe, arguments, server, folder), log, _variables(recipe), cancel) as process:
        # vf-eval would retry a dead server for minutes, and then exit 0.
        while (code := process.wait(0.1)) is None and time.monotonic() < deadline:
            if server.process.poll() is not None:
                break
    if (died := server.process.poll()) is not None:
        raise StageFailed(f"the server {ending(died, recipe.timeout)} while vf-eval ran", server.log)
    if code != 0:
        raise StageFailed(f"vf-eval {ending(code, recipe.timeout)}", log)
    return judge_rollouts(folder.name, read_rollouts(folder), recipe)


def judge_rollouts(name: str, rollouts: Sequence[Rollout], recipe: Recipe) -> Verdict:
    """Whether the scores can be believed. An empty reply is the model's doing, so that is for the gate."""
    examples = len({rollout.example for rollout in rollouts})
    wanted = max(examples, 1) * recipe.rollouts_per_example
    if len(rollouts) != wanted:
        return Verdict(name, "failed", f"vf-eval saved {len(rollouts)} rollouts, not {wanted}")
    errors = [rollout.error for rollout in rollouts if rollout.error]
    if broken := [error for error in errors if _EMPTY_REPLY not in error]:
        return Verdict(name, "failed", f"{len(broken)} of {len(rollouts)} rollouts failed\n{broken[0]}")
    notes = [f"{len(errors)} rollouts ended on an empty reply"] if errors else []
    if examples < recipe.num_examples:
        notes.append(f"{recipe.num_examples} examples were asked for, and the environment has {examples}")
    reward = sum(rollout.scores["reward"] for rollout in rollouts) / len(rollouts)
    detail = f"{len(rollouts)} rollouts of {examples} {recipe.env} examples; mean reward {reward:.3f}"
    return Verdict(name, "passed", detail, notes=tuple(notes))


def read_rollouts(folder: Path) -> list[Rollout]:
    lines = (
        line for file in folder.glob("evals/*/*/results.jsonl") for line in file.read_bytes().splitlines()
    )
    return [
        Rollout(
            example=str(row["example_id"]),
            scores={**(row.get("metrics") or {}), "reward": row["reward"]},
            error=row["error"]["error_chain_repr"] if row.get("error") else "",
            answer=str(row.get("answer", "")),
            turns=row.get("completion") or (),
        )
        for row in map(json.loads, lines)
    ]


def _command(recipe: Recipe, arguments: Mapping[str, Any], server: Server, folder: Path) -> list[str]:
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    options = {
        "api-base-url": server.url,
        "api-key-var": KEY_VARIABLE,  # by default it sends the user's key for a hosted service
        "model": server.model,
        "env-args": json.dumps(arguments),
        "num-examples": recipe.num_examples,
        "rollouts-per-example": recipe.rollouts_per_example,
        "temperature": recipe.temperature,
        "max-concurrent": recipe.max_concurrent,
        "max-tokens": recipe.max_tokens,
        "max-retries": 0,
        "output-dir": folder,
    }
    unset = [word for name in os.environ if _PRIVATE.search(name) for word in ("-u", name)]
    switches = ["--save-results", "--disable-tui", "--disable-env-server", "--abbreviated-summary"]
    program = shutil.which("vf-eval", path=search) or "vf-eval"
    return ["env", *unset, program, str(recipe.env), *(f"--{k}={v}" for k, v in options.items()), *switches]


def _variables(recipe: Recipe) -> dict[str, str]:
    direct = ",".join(filter(None, [HOST, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
    # Our wordle must win over an installed one, which knows nothing of held-out words.
    path = [str(ENVIRONMENTS) if recipe.env == WORDLE else "", os.environ.get("PYTHONPATH")]
    return {
        KEY_VARIABLE: "none",
        "NO_PROXY": direct,
        "no_proxy": direct,
        "PYTHONPATH": os.pathsep.join(filter(None, path)),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    }
