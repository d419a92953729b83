"""A recipe: what to fine-tune, how to score it, and which scores pass. recipes/tiny.toml has the defaults."""
# ruff: noqa: RUF009 (_key returns a dataclass field)

import argparse
import json
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import Override, parse_overrides
from titancheck.errors import UsageError, did_you_mean
from titancheck.files import read_toml

SHIPPED = Path(__file__).with_name("recipes")
DEFAULT = "tiny"
WORDLE = "wordle"
LOSS_DROP, USUAL_DROP = "loss_drop", 0.1  # the one threshold where no environment scores
STAGES = {
    "prepare": "make the starting model and the token samples",
    "train": "fine-tune from Hugging Face weights",
    "export": "make a complete Hugging Face folder, with the trainer's logits",
    "serve": "serve the exported model",
    "evaluate": "score the model before and after training",
    "gate": "hold the scores to the recipe's thresholds",
}


def _number(kind: type, least: float, most: float = math.inf) -> Callable[[Any], Any]:
    def parse(value: Any) -> Any:
        try:
            if least <= (number := kind(str(value))) <= most and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        bounds = f", {least} or more" if most == math.inf else f" from {least} to {most}"
        raise ValueError(("a whole number" if kind is int else "a number") + bounds)

    return parse


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("text that is not empty")
    return value


def _path(value: Any) -> Path:
    return Path(_text(value)).expanduser()


def _env(value: Any) -> str:
    # vf-eval reads a name ending in .toml as a config, which could send the run anywhere.
    if _text(value).endswith(".toml") or value.startswith("-"):
        raise ValueError("the name of an installed verifiers environment")
    return value


def _table(value: Any) -> dict[str, Any]:
    try:
        return {**json.loads(value if isinstance(value, str) else json.dumps(value))}
    except (TypeError, ValueError):
        raise ValueError("a table; as a flag, a JSON object") from None


def _thresholds(value: Any) -> dict[str, float]:
    try:
        pairs = value if isinstance(value, Mapping) else dict(part.split("=") for part in value.split(","))
        found = {name.strip(): float(str(least)) for name, least in pairs.items()}
    except (AttributeError, ValueError):
        found = {}
    if not found or not all(map(math.isfinite, found.values())):
        raise ValueError("one or more scores with their least values, as in reward=0.25,format_reward=0.9")
    return found


def _command(value: Any) -> tuple[str, ...]:
    try:
        if "{model}" in _text(value) and "{port}" in value:
            return tuple(shlex.split(value))
    except ValueError:
        pass
    raise ValueError("a command with balanced quotes that holds {model} and {port}")


def _key(parse: Callable[[Any], Any], text: str, **default: Any) -> Any:
    return field(metadata={"parse": parse, "help": text}, **default)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    model: str | None = _key(_text, "a Hugging Face folder or name (default: a tiny Qwen3)", default=None)
    data: Path | None = _key(
        _path, "parquet, JSON or JSON Lines, or a folder (default: solver games)", default=None
    )
    games: int = _key(_number(int, 1), "how many games the solver plays")
    seed: int = _key(_number(int, 0, 2**32 - 1), "for the games, the tiny model and the order of the data")
    config_path: Path = _key(_path, "the trainer's config")
    ngpu: int = _key(_number(int, 1), "how many ranks train")
    timeout: float = _key(_number(float, 1), "seconds that a stage may take")
    server_command: tuple[str, ...] = _key(_command, "another server, with {model} and {port}", default=())
    env: str | None = _key(_env, "a verifiers environment (default: wordle; with --data, held-out rows)")
    env_args: Mapping[str, Any] = _key(_table, "its arguments, as a JSON object")
    num_examples: int = _key(_number(int, 1), "how many examples vf-eval scores")
    rollouts_per_example: int = _key(_number(int, 1), "how often it plays each")
    temperature: float = _key(_number(float, 0, 2), "the sampling temperature")
    max_concurrent: int = _key(_number(int, 1), "most requests at once")
    max_tokens: int = _key(_number(int, 1), "most tokens in a reply")
    thresholds: Mapping[str, float] = _key(_thresholds, "the least scores, as reward=0.25,format_reward=0.9")
    overrides: tuple[Override, ...] = ()


_KEYS = {key.name: key.metadata for key in fields(Recipe) if key.metadata}


def add_recipe_flags(parser: argparse.ArgumentParser) -> None:
    for name, about in _KEYS.items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        parser.add_argument(*spellings, dest=name, metavar="X", help=about["help"])


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.toml") if not path.stem.endswith(".train"))


def load_recipe(name: str = DEFAULT, flags: Mapping[str, Any] = {}, overrides: Sequence[str] = ()) -> Recipe:
    """`name` is a shipped recipe or a file. `flags` may be `vars(args)`: other keys and None are ignored."""
    path = SHIPPED / f"{name}.toml" if name in shipped_recipes() else Path(name).expanduser().absolute()
    if not path.is_file():
        raise UsageError(f"'{name}' is neither a file nor a recipe. {did_you_mean(name, shipped_recipes())}")
    values = _read(SHIPPED / f"{DEFAULT}.toml")
    given = {
        key: _parse(key, flags[key], f"--{key.replace('_', '-')}", Path.cwd())
        for key in _KEYS
        if flags.get(key) is not None
    }
    layers = [] if path.parent == SHIPPED and name == DEFAULT else [_read(path)]
    layers.append(given)
    chosen = {key: value for layer in layers for key, value in layer.items()}
    if "data" in chosen and "env" not in chosen:
        values |= {"env": None, "thresholds": {LOSS_DROP: USUAL_DROP}}
        if chosen.get("env_args") or chosen.get("thresholds", {}).keys() - {LOSS_DROP}:
            raise UsageError(
                f"with data of your own, held-out rows are scored, and the one threshold is {LOSS_DROP}. "
                "Your thresholds or env_args are an environment's: name it, as with --env wordle."
            )
    for layer in layers:
        if layer.get("env", values["env"]) != values["env"]:
            # One environment's scores and arguments mean nothing to another, but each has a total.
            total = {score: least for score, least in values["thresholds"].items() if score == "reward"}
            values |= {"env_args": {}, "thresholds": total or values["thresholds"]}
        values |= layer
    return Recipe(**values, overrides=parse_overrides(overrides))


def _read(path: Path) -> dict[str, Any]:
    table = {key.replace("-", "_"): value for key, value in read_toml(path).items()}
    for key in sorted(table.keys() - _KEYS.keys()):
        advice = (
            "Give a trainer's config as --config_path." if "training" in table else did_you_mean(key, _KEYS)
        )
        raise UsageError(f"{path}: unknown key '{key}'. {advice}")
    return {key: _parse(key, value, f"{path}: {key}", path.parent) for key, value in table.items()}


def _parse(key: str, raw: Any, origin: str, folder: Path) -> Any:
    try:
        value = _KEYS[key]["parse"](raw)
    except ValueError as wanted:
        raise UsageError(f"{origin} is '{raw}'. It must be {wanted}.") from None
    if key == "model" and ((folder / _path(value)).exists() or value.startswith((".", "~"))):
        return str(folder / _path(value))
    return folder / value if isinstance(value, Path) else value
