"""Says early, and by name, when the sft extra is missing."""

from importlib.util import find_spec

from titancheck.errors import UsageError

SERVING = ("torch", "transformers", "starlette", "uvicorn", "pydantic")
TUNING = (*SERVING, "pyarrow", "safetensors", "ml_dtypes")
EVERYTHING = (*TUNING, "verifiers", "textarena", "nltk")


def require(modules: tuple[str, ...]) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        extras = "[cpu,sft]" if "torch" in missing else "[sft]"  # `cpu` would replace the torch that is there
        raise UsageError(f"not installed: {', '.join(missing)}. Install titancheck with {extras}.")
