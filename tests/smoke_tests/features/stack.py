"""Imports torchtitan-npu for the chosen backend. Test modules import this before they import torch."""

from dataclasses import replace

import pytest

from titancheck.plan.backend import find_target
from titancheck.worker.prepare import prepare
from titancheck.worker.titan import models

from . import chosen

# These tests run in this interpreter, whichever one the cases are given.
BACKEND = find_target(replace(chosen.settings, python=None)).backend
if BACKEND == "cuda":
    pytest.skip("torchtitan-npu does not run on cuda: use --backend cpu or npu", allow_module_level=True)

prepare(BACKEND, uses_npu=True)
models.offer_tiny_flavours()

DEVICE = BACKEND
EMULATED = BACKEND == "cpu"


def needs_npu(why):
    return pytest.mark.skipif(EMULATED, reason=f"needs an NPU: {why}")
