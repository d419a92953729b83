"""Says early, and by name, when the sft extra is missing."""

from importlib.util import find_spec

from titancheck.errors import UsageError

SERVING = ("torch", "transformers", "starlette", "uvicorn", "pydantic")
EVERYTHING = (*SERVING, "verifiers", "textarena", "nltk", "pyarrow")


def require(modules: tuple[str, ...]) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UsageError(f"not installed: {', '.join(missing)}. Run: pip install 'titancheck[cpu,sft]'")
