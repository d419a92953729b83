"""Integration tests that show whether a distributed trainer still trains correctly."""

from titancheck.cases.definition import OverrideDefinitions

__version__ = "0.1.0"
__all__ = ["OverrideDefinitions", "__version__"]
