"""Reads a list of cases that was written for another runner. Its imports may need the stack."""

import dataclasses
import runpy
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from .case_lists import builders, error_at_line, is_a_list_of_cases
from .protocol import ReadCases, TheirCase, TheirCases
from .titan.tree import children

_CONSTANTS = ("BASE_CONFIG", "WORKING_DIR", "DEFAULT_TRAIN_ARGS")


class _Imported(BaseException):
    """No `except Exception` in the list catches this."""


@dataclasses.dataclass
class _Tripwire:
    """Stops the first import of these packages. Most lists need none, and torch takes seconds."""

    names: tuple[str, ...]

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name in self.names:
            raise _Imported(name)
        return None


def answer(question: ReadCases) -> TheirCases:
    file, root = Path(question.file), Path(question.root)
    sys.path.insert(0, str(root))
    sys.path.append(str(file.parent))  # as for a script, its neighbours can be imported
    tripwire = _Tripwire(("titancheck", "torch", "torch_npu", "torchtitan", "torchtitan_npu"))
    sys.meta_path.insert(0, tripwire)
    while True:
        try:
            return _read(file, ".".join(file.relative_to(root).with_suffix("").parts))
        except _Imported as imported:
            if imported.args[0] == "titancheck":
                return TheirCases("ours")
            tripwire.names = ("titancheck",)
            from .prepare import emulate

            emulate("cpu", uses_npu=True)
        except (Exception, SystemExit) as error:
            return TheirCases("failed", error=error_at_line(file, error))


def _read(file: Path, module: str) -> TheirCases:
    names = runpy.run_path(str(file), run_name=module)
    suites = {}
    for suite, build in builders(names).items():
        built = build()
        if not is_a_list_of_cases(built):
            return TheirCases(
                "failed", error=f"{file}: {build.__name__}() must return a list of OverrideDefinitions"
            )
        suites[suite] = tuple(map(_case, built))
    return TheirCases("read", suites, {name: _value(names[name]) for name in _CONSTANTS if name in names})


def _case(case: Any) -> TheirCase:
    if dataclasses.is_dataclass(case):
        fields = dict(children(case))
        defaults = {
            one.name: one.default
            for one in dataclasses.fields(case)
            if one.default is not dataclasses.MISSING
        }
    elif hasattr(case, "_asdict"):
        fields, defaults = case._asdict(), case._field_defaults
    else:
        fields = {name: getattr(case, name) for name in dir(case) if not name.startswith("_")}
        fields, defaults = {name: value for name, value in fields.items() if not callable(value)}, {}
    return TheirCase(_value(fields), _value(defaults))


def _value(value: Any) -> Any:
    if hasattr(value, "items"):
        return {str(key): _value(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_value(item) for item in value]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    return f"{value.__module__}:{value.__qualname__}" if hasattr(value, "__qualname__") else str(value)
