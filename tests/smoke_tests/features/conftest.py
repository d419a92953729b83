"""Run this folder in a pytest process of its own: it imports torchtitan-npu, which patches torch."""

import contextlib
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from titancheck.checks.defects import load_defects, no_longer_shows
from titancheck.pytest_plugin.request import request_of

from . import chosen


def pytest_configure(config):
    chosen.settings = request_of(config).settings


@pytest.fixture
def operators(record_property):
    """Counts calls of torch_npu's operators, real or emulated, and undoes the stack's patches afterwards."""
    from titancheck.worker.npu.operators import OPERATORS

    from .patches import Snapshot
    from .stack import EMULATED

    torch_npu, called = sys.modules["torch_npu"], Counter()
    emulated = []  # filled as the test runs, because its report is made before this fixture ends
    record_property("emulated", emulated)

    def counting(name, operator):
        def call(*args, **kwargs):
            result = operator(*args, **kwargs)
            if EMULATED and name not in emulated:
                emulated.append(name)
            called[name] += 1
            return result

        return call

    snapshot = Snapshot()
    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATORS:
            if hasattr(torch_npu, name):
                patch.setattr(torch_npu, name, counting(name, getattr(torch_npu, name)))
        yield called
    snapshot.restore()


@pytest.fixture
def unrounded(operators, monkeypatch):
    """npu_gmm and Muon call `.bfloat16()`, whose noise would hide an error of a few percent."""
    monkeypatch.setattr("torch.Tensor.bfloat16", lambda tensor: tensor.float().clone())


@pytest.fixture
def known_defect():
    """`with known_defect(id, shows):` around the assertion of correct behaviour.

    While the defect is listed for this code, the block must fail, and in the listed way: with the
    signature's error, or so that `shows(signature)` passes. Otherwise the block must pass.
    """

    @contextlib.contextmanager
    def expect(id_, shows=None):
        defect = load_defects(chosen.settings.known_defects).get(id_)
        stack = [sys.modules[name] for name in ("torchtitan_npu", "torchtitan")]
        if defect is None or not defect.is_in(stack[0].__version__, [Path(*one.__path__) for one in stack]):
            yield
            return
        try:
            yield
        except Exception as error:
            expected = defect.signature.get("error", "^AssertionError")
            if not re.search(expected, f"{type(error).__name__}: {error}"):
                raise
        else:
            pytest.fail(no_longer_shows(defect), pytrace=False)
        if "error" not in defect.signature:
            shows(defect.signature)
        pytest.xfail(str(defect))

    return expect
