"""Adds an operator to the emulation of torch_npu. Name this file in the `plugins` setting."""

from pathlib import Path


def titancheck_register(registry):
    registry.add_operators(Path(__file__).with_name("operators.py"))
