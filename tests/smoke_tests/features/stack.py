"""Imports torchtitan-npu for the chosen backend. Test modules import this before they import torch."""

import os
from dataclasses import replace

import entry_patches
import pytest

from titancheck.plan.backend import find_target
from titancheck.plan.visibility import only_devices
from titancheck.worker.prepare import prepare
from titancheck.worker.titan import models

from . import chosen

# These tests run in this interpreter, whichever one the cases are given.
TARGET = find_target(replace(chosen.settings, python=None, launcher=None))
BACKEND = TARGET.backend
if BACKEND == "cuda":
    pytest.skip("torchtitan-npu does not run on cuda: use --backend cpu or npu", allow_module_level=True)

os.environ.update(only_devices(BACKEND, TARGET.devices))  # so that "npu" is the first of --devices
prepare(BACKEND, uses_npu=True)
entry_patches.apply()
models.offer_tiny_flavours()

DEVICE = BACKEND
EMULATED = BACKEND == "cpu"


def needs_npu(why):
    return pytest.mark.skipif(EMULATED, reason=f"needs an NPU: {why}")
