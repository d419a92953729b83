"""This process's variables, read safely from any thread."""

import os


def environment() -> dict[str, str]:
    """pytest sets and removes its own variable while cases run in threads, which breaks a plain copy."""
    names = [name for name in os.environ if name != "PYTEST_CURRENT_TEST"]
    return {name: value for name in names if (value := os.environ.get(name)) is not None}
