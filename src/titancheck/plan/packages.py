"""A case's `packages`: what pip takes, or the name under which one is imported."""

import functools
from collections.abc import Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from titancheck.errors import UsageError, near_miss
from titancheck.plan.interpreter import survey
from titancheck.plan.target import Target


def lacking(target: Target, packages: Sequence[str]) -> str:
    """Why the interpreter under test does not meet these requirements; empty if it does."""
    installed = {str(canonicalize_name(name)): version for name, version in target.distributions.items()}
    for text in packages:
        try:
            wanted = Requirement(text)
        except InvalidRequirement:
            raise UsageError(
                f"packages holds '{text}'. Write it as for pip, such as 'torchao>=0.9'."
            ) from None
        if wanted.marker and not wanted.marker.evaluate({"extra": target.backend}):
            continue
        name = canonicalize_name(wanted.name)
        version = installed.get(name) or _importable(target.python, wanted.name.replace("-", "_"))
        if not version and (meant := near_miss(name, installed)):
            raise UsageError(f"packages holds '{text}', which is not installed. Did you mean '{meant}'?")
        if not version:
            return f"needs {text}, which is not installed"
        if not wanted.specifier.contains(version, prereleases=True):
            return f"needs {text}, and {version} is installed"
    return ""


@functools.cache
def _importable(python: str, module: str) -> str | None:
    return survey(python, [module]).packages.get(module, (None,))[0]
