"""Cases that were written for torchtitan's or torchtitan-npu's own runner, in titancheck's terms."""

import ast
import dataclasses
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from titancheck.cases.arguments import parse_overrides, to_argv
from titancheck.cases.definition import DEFAULT_CHECKS, OverrideDefinitions
from titancheck.cases.loading import Suite, chosen_suites, validate
from titancheck.errors import UsageError
from titancheck.worker.checkout import package_in
from titancheck.worker.protocol import TheirCase, TheirCases

NO_CONFIG = Path(__file__).parent.parent / "data" / "recipe_alone.toml"
# Their CI gives each case a folder of its name in here, and one case spells the path out.
_ARTIFACTS = "artifacts-to-be-uploaded"
_OUR_FIELDS = {field.name for field in dataclasses.fields(OverrideDefinitions)}
_TRANSLATED = {"configs", "check_loss", "check_resume", "train_args"}
_WITHOUT_EFFECT = {"use_golden"}  # it tells the list's own builder which overrides to write
# Values that ask for nothing but the usual.
_USUAL: dict[str, Sequence[object]] = {
    "nnodes": (1,),
    "train_script": ("run_train.sh", "./run_train.sh", "scripts/run_train.sh", "./scripts/run_train.sh"),
}


def adopt(found: TheirCases, file: Path, root: Path, suite: str | None) -> Suite:
    defaults = runner_defaults(file, root)
    # Their runner's default suite may be a mere word, where the file has one list.
    suite = suite or (defaults.get("test_suite") if len(found.suites) > 1 else None)
    if len(found.suites) == 1 and suite == defaults.get("test_suite"):
        suite = None
    cases, refusals, taken = [], {}, Counter[str]()
    try:
        for theirs in (
            one for name in chosen_suites(list(found.suites), suite) for one in found.suites[name]
        ):
            case = _case(theirs, defaults, found.constants.get("DEFAULT_TRAIN_ARGS", ()))
            taken[case.test_name] += 1
            if (count := taken[case.test_name]) > 1:  # their runners allow that
                case = dataclasses.replace(case, test_name=f"{case.test_name}-{count}")
            cases.append(case)
            if unknown := _cannot_honour(theirs):
                refusals[case.test_name] = f"titancheck cannot honour {', '.join(unknown)}"
        validate(cases)
    except UsageError as error:
        raise UsageError(f"{file}: {error}") from None
    config, folder = (found.constants.get(name) for name in ("BASE_CONFIG", "WORKING_DIR"))
    if not config and "config_path" in defaults:
        config = root / defaults["config_path"]
    elif not config and "config" in defaults:
        config = NO_CONFIG
    in_checkout = package_in(root) is not None
    working_dir = file.parent / folder if folder else root if in_checkout else None
    return Suite(tuple(cases), file, config and file.parent / config, working_dir, in_checkout, refusals)


def runner_defaults(file: Path, root: Path) -> dict[str, str]:
    """What their runner and its launch script take when nothing is given."""
    defaults: dict[str, str] = {}
    for script in (root / "run_train.sh", root / "scripts" / "run_train.sh"):
        text = script.read_text("utf-8", "replace") if script.is_file() else ""
        for name, value in re.findall(r"""^(MODULE|CONFIG)=\$\{\1:-["']?([\w.]+)""", text, re.MULTILINE):
            defaults[name.lower()] = value
    for runner in filter(Path.is_file, (file.with_name("run_tests.py"), file)):
        for call in ast.walk(ast.parse(runner.read_bytes())):
            match call:
                case ast.Call(ast.Attribute(attr="add_argument"), [ast.Constant(str(flag)), *_], keywords):
                    given = {one.arg: one.value for one in keywords}.get("default")
                    if isinstance(given, ast.Constant) and isinstance(given.value, str):
                        defaults[flag.lstrip("-")] = given.value
    return defaults


def _case(
    theirs: TheirCase, defaults: Mapping[str, str], usual_arguments: Sequence[str]
) -> OverrideDefinitions:
    fields = theirs.fields
    name, env = str(fields.get("test_name", "default")), _variables(fields.get("env_vars") or {})
    own: dict[str, Any] = {key: one for key, one in fields.items() if key in _OUR_FIELDS and one is not None}
    # Their launch script reads these. We start the trainer without it.
    recipe = {key: env.get(key.upper(), defaults.get(key)) for key in ("module", "config")}
    first = list(usual_arguments if fields.get("train_args") is None else fields["train_args"])
    checks = list(own.get("checks", [DEFAULT_CHECKS]))
    for field, check in (("check_loss", "baseline"), ("check_resume", "resume")):
        if fields.get(field):
            checks.append(check)
            first += ["--debug.deterministic", "--debug.seed=42"]
    if mode := env.get("COMM_MODE"):  # one process stands for all ranks, and its numbers mean nothing
        first += [f"--comm.mode={mode}", "--training.steps=1"]
        env["NGPU"], own["ngpu"] = str(own.get("ngpu", 1)), 1
        checks = ["completes" if check == DEFAULT_CHECKS else check for check in checks]
    if "TRAIN_FILE" in env:
        own["stack"] = env["TRAIN_FILE"]
    configs = fields.get("configs") or ()
    given = fields["override_args"] or [()] * max(1, len(configs))
    if not isinstance(given, list) or len(configs) not in (0, len(given)):
        raise UsageError(f"case '{name}': override_args must be a list of runs, one for each of its configs.")
    runs = []
    for index, run in enumerate(given):
        if configs:
            recipe = dict(zip(recipe, str(configs[index]).split(":"), strict=False))
        named = [f"--{key}={value}" for key, value in recipe.items() if value]
        words = [run] if isinstance(run, str) else run
        runs.append(
            [in_its_folder(word, name) for word in to_argv(parse_overrides([*named, *first, *words]))]
        )
    own |= {"override_args": runs, "env_vars": env, "disabled": bool(own.get("disabled"))}
    own["checks"] = checks
    return OverrideDefinitions(**own)


def _variables(given: Any) -> dict[str, str]:
    """From a mapping, or from "K=V" strings as a shell would read them."""
    if isinstance(given, Mapping):
        return {name: str(value) for name, value in given.items()}
    try:
        words = [
            word for text in ([given] if isinstance(given, str) else given) for word in shlex.split(text)
        ]
        return dict(word.split("=", 1) for word in words)
    except (ValueError, TypeError, AttributeError):
        raise UsageError(f"env_vars is {given!r}. It must be a mapping, or a list of 'NAME=value'.") from None


def in_its_folder(value: str, name: str) -> str:
    return re.sub(rf"^.*{_ARTIFACTS}/{re.escape(name)}/", "{dump}/", value)


def _cannot_honour(theirs: TheirCase) -> list[str]:
    known = _OUR_FIELDS | _TRANSLATED | _WITHOUT_EFFECT
    return [
        f"{name}={value!r}"
        for name, value in theirs.fields.items()
        if name not in known
        and value not in _USUAL.get(name, ())
        and (value or value != theirs.defaults.get(name, value))
    ]
