"""Libraries' first-use costs, paid once in the warm parent. None of it runs the stack's code."""

import contextlib
import importlib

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


def _warm_tyro() -> None:
    import dataclasses

    import tyro
    from tyro import _docstrings

    # Half of a parse goes into reading source files for --help, which no rank prints.
    _docstrings.get_field_docstring = lambda *_, **__: None
    _docstrings.get_callable_description = lambda *_, **__: ""
    tyro.cli(dataclasses.make_dataclass("Empty", [("flag", int, 0)]), args=[])
