"""Libraries' first-use costs, paid once in the warm parent. None of it runs the stack's code."""

import contextlib
import importlib
import sys
import traceback
import types

# What every rank would import late. A name that this environment lacks is passed over.
_LATE_IMPORTS = (
    "torch.distributed.checkpoint._fsspec_filesystem",
    "torch.distributed.checkpoint._consolidate_hf_safetensors",
    "torch.profiler._cupti_monitor",
    "torch.utils.serialization.config",
    "safetensors.torch",
    "scipy.io",  # for datasets
    "typeguard",
)


def warm_libraries() -> None:
    for name in _LATE_IMPORTS:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    with contextlib.suppress(ImportError):
        _warm_tyro()
    _shorten_fake_mode_stacks()


def _shorten_fake_mode_stacks() -> None:
    """DTensor makes a fake mode for each new operation, which notes its whole stack for one error message."""
    module = sys.modules.get("torch._subclasses.fake_tensor")
    if module and vars(module).get("traceback") is traceback:
        short = {
            "extract_stack": lambda f=None, limit=4: traceback.extract_stack(f or sys._getframe(1), limit)
        }
        vars(module)["traceback"] = types.SimpleNamespace(**vars(traceback) | short)


def _warm_tyro() -> None:
    import dataclasses

    import tyro
    from tyro import _docstrings

    # Half of a parse goes into reading source files for --help, which no rank prints.
    _docstrings.get_field_docstring = lambda *_, **__: None
    _docstrings.get_callable_description = lambda *_, **__: ""
    tyro.cli(dataclasses.make_dataclass("Empty", [("flag", int, 0)]), args=[])
