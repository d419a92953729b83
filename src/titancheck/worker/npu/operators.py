"""Every emulated operator, by name. Importing this changes nothing in torch, so it is safe on an NPU."""

from . import attention, memory, moe, pointwise, quantisation, sparse_attention  # noqa: F401 (they fill it)
from .rules import OPERATORS

__all__ = ["OPERATORS"]
