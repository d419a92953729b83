"""Plants the faults of a blame.toml, and reads what a failure blames."""

import re
import tomllib

from planting import SMALL, copy_of_trainer, run_cases

from titancheck import OverrideDefinitions


def faults_in(file):
    return tomllib.loads(file.read_text())


def run(folder, faults):
    """What its check says of each fault."""
    _, cases = run_cases(folder, [_planted(folder, *item) for item in faults.items()])
    return {name: cases[name]["checks"][fault["check"]]["detail"] for name, fault in faults.items()}


def names_the_module(detail, fault):
    named = re.search(r"first module to depart: ([\w.]+)", detail)
    return bool(named) and f"{named[1]}.".startswith(f"{fault['module']}.")


def names_the_line(detail):
    return bool(re.search(r"first operator to differ: .* at \S+\.py:\d+\n.*# here", detail))


def _planted(folder, name, fault):
    package = "torchtitan_npu" if fault.get("npu") else "torchtitan"
    copy = copy_of_trainer(folder / name, fault["edits"], package=package)
    with (copy / package / fault["edits"][0][0]).open("a") as file:
        file.write(f"\n\n{fault.get('end', '')}")
    return OverrideDefinitions(
        [[SMALL, *fault.get("arguments", [])]],
        test_name=name,
        ngpu=fault.get("ranks", 1),
        checks=[fault["check"]],
        stack=package.replace("_", "-"),
        env_vars={"PYTHONPATH": str(copy)},
    )
