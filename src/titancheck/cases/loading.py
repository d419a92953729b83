"""Finding a cases file, reading its cases, and refusing those that are malformed."""

import graphlib
import importlib.util
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from titancheck.cases.arguments import parse_overrides
from titancheck.cases.definition import OverrideDefinitions
from titancheck.errors import UsageError, did_you_mean
from titancheck.worker.case_lists import builders, error_at_line, is_a_list_of_cases
from titancheck.worker.checkout import root_of
from titancheck.worker.protocol import Intents

USUAL_FILES = (Path("tests/smoke_tests/integration_test.py"), Path("tests/integration_tests/run_tests.py"))
_NAME = re.compile(r"\w[\w.+=@-]{0,127}")
_TAKEN = (
    "results.json",
    "junit.xml",
    "summary.md",
    "report.html",
    "pytest.html",
    "coverage",
    "stack_coverage",
    "on_base",
    "all",
)


@dataclass(frozen=True)
class Suite:
    """The cases of one file."""

    cases: tuple[OverrideDefinitions, ...]
    file: Path | None = None
    base_config: Path | None = None
    working_dir: Path | None = None
    for_accelerators: bool = False  # a trainer's own list, whose sizes no CPU is meant for
    refusals: Mapping[str, str] = field(default_factory=dict)  # why a case cannot be run as written, by name
    base_config_wins: bool = False  # over the setting
    intents: Intents = Intents()  # for the cases' own runs


def usual_file() -> Path | None:
    root = root_of(Path.cwd()) or Path.cwd()
    return next((root / file for file in USUAL_FILES if (root / file).is_file()), None)


def find_cases_file(named: Path | None) -> Path:
    path = (named or usual_file() or USUAL_FILES[0]).absolute()
    if not path.is_file() or path.suffix != ".py":
        raise UsageError(
            f"no Python file of cases at {path}. Name one with --cases, or run 'titancheck init'."
        )
    if b"\0" in path.read_bytes():
        raise UsageError(f"{path} is not UTF-8, which Python needs. Save it as UTF-8, not as UTF-16.")
    return path


def load_suite(path: Path, suite: str | None = None) -> Suite:
    return suite_of(import_file(path), suite)


def import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"_titancheck_{path.stem}", path)
    if not (spec and spec.loader and path.is_file()):
        raise UsageError(f"no Python file at {path}. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # as for a script, its neighbours can be imported
    users_code(path, lambda: spec.loader.exec_module(module))  # type: ignore[union-attr]
    return module


def chosen_suites(known: Sequence[str], suite: str | None) -> Sequence[str]:
    if not known:
        raise UsageError(
            "it has no generate_smoke_tests(). Define it, returning a list of OverrideDefinitions."
        )
    if suite in (None, "all"):
        return known
    # torchtitan's suite "models" comes from build_model_tests_list.
    if found := [name for name in known if suite in (name, f"{name}s")]:
        return found
    raise UsageError(
        f"--test_suite is '{suite}', and it has no such suite. {did_you_mean(str(suite), known)}"
    )


def suite_of(module: ModuleType, suite: str | None = None) -> Suite:
    path = Path(module.__file__ or "")
    known, cases = builders(vars(module)), list[OverrideDefinitions]()
    try:
        chosen = chosen_suites(list(known), suite)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    for build in map(known.__getitem__, chosen):
        built = users_code(path, build)
        if not is_a_list_of_cases(built):
            raise UsageError(f"{path}: {build.__name__}() must return a list of OverrideDefinitions.")
        cases += built
    try:
        validate(cases)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    config, folder = (getattr(module, name, None) for name in ("BASE_CONFIG", "WORKING_DIR"))
    return Suite(tuple(cases), path, config and path.parent / config, folder and path.parent / folder)


def validate(cases: Sequence[OverrideDefinitions]) -> None:
    names: dict[str, str] = {}
    for case in cases:
        if problem := _problem(case):
            raise UsageError(f"case {case.test_name!r}: {problem}")
        if case.test_name.lower() in names:  # some file systems ignore case
            raise UsageError(f"two cases are named '{case.test_name}'. Rename one.")
        names[case.test_name.lower()] = case.test_name
    for case in cases:
        for need in case.needs:
            if names.get(need.lower()) != need:
                raise UsageError(
                    f"case '{case.test_name}' needs the unknown case '{need}'. "
                    f"{did_you_mean(need, names.values())}"
                )
    try:
        graphlib.TopologicalSorter({case.test_name: case.needs for case in cases}).prepare()
    except graphlib.CycleError as cycle:
        raise UsageError(
            f"cases need each other: {' -> '.join(reversed(cycle.args[1]))}. Remove one need."
        ) from None


def _problem(case: OverrideDefinitions) -> str:
    if not isinstance(case.test_name, str) or not _NAME.fullmatch(case.test_name) or case.test_name in _TAKEN:
        return (
            "the name must be fit for a folder of its own. Use letters, digits and _ . + - only, "
            "and no report's name."
        )
    if not isinstance(case.override_args, list | tuple) or not case.override_args:
        return "it has no run. Write [[]] for one run of the base config."
    if not all(map(_is_strings, case.override_args)):
        return "override_args must be a list of runs, each a list of strings, as in [['--training.steps 2']]."
    for name in ("checks", "needs", "backends", "packages", "reference"):
        if not _is_strings(getattr(case, name)):
            return f"{name} must be a list of strings."
    for name in ("ngpu", "reference_ngpu"):
        if type(getattr(case, name)) is not int or getattr(case, name) < 1:
            return f"{name} must be a whole number, 1 or more."
    if not isinstance(case.disabled, bool):
        return "disabled must be True or False. The arguments after it are keyword-only."
    if case.timeout is not None and not (isinstance(case.timeout, int | float) and case.timeout > 0):
        return "timeout must be a number of seconds above 0."
    if case.expected_steps is not None and (
        len(case.expected_steps) != len(case.override_args)
        or not all(
            isinstance(steps, Sequence) and not isinstance(steps, str) for steps in case.expected_steps
        )
    ):
        return "expected_steps must hold a list of step numbers for each run."
    if case.precision not in ("float32", "native"):
        return "precision must be 'float32' or 'native'."
    if unknown := set(case.backends) - {"cpu", "cuda", "npu"}:
        return f"unknown backend '{min(unknown)}'. Choose from: cpu, cuda, npu."
    variables = case.env_vars
    if not isinstance(variables, Mapping) or not all(
        re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) and isinstance(value, str)
        for name, value in variables.items()
    ):
        return "env_vars must map names of variables to strings."
    if not isinstance(case.parameter_map, Mapping) or not all(map(_is_renaming, case.parameter_map.values())):
        return "parameter_map must map a name's ending to the old one, or to {'parts': [...], 'dim': N}."
    try:
        for run in (*case.override_args, case.reference):
            parse_overrides(run)
    except UsageError as error:
        return str(error)
    return ""


def _is_strings(value: object) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _is_renaming(rule: object) -> bool:
    return isinstance(rule, str) or (isinstance(rule, Mapping) and _is_strings(rule.get("parts")))


def users_code(path: Path, call: Callable[[], Any]) -> Any:
    try:
        return call()
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise UsageError(f"{error_at_line(path, error)}. Correct that line.") from None
