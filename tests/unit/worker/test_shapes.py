import functools
from unittest.mock import Mock

import pytest
import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._op_schema import OpSchema
from torch.distributed.tensor._sharding_prop import ShardingPropagator

from titancheck.worker.shapes import share_through

NAME = "_propagate_tensor_meta_non_cached"
STOCK, aten = getattr(ShardingPropagator, NAME), torch.ops.aten


def like(tensor):
    meta = TensorMeta(tensor.shape, tensor.stride(), tensor.dtype)
    return DTensorSpec(Mock(DeviceMesh, device_type="cpu"), (Replicate(),), meta)


WIDE, WHOLE = like(torch.empty(2, 6)), like(torch.empty(2, 6, dtype=torch.int64))
CALLS = [
    OpSchema(aten.clone.default, (WIDE,), {}),
    OpSchema(aten.clone.default, (like(torch.empty(6, 2).T),), {}),
    OpSchema(aten.mul.Tensor, (WHOLE, 1), {}),
    OpSchema(aten.mul.Tensor, (WHOLE, 1.0), {}),
    OpSchema(aten._to_copy.default, (WIDE,), {"dtype": torch.float16}),
    OpSchema(aten._to_copy.default, (WIDE,), {"dtype": torch.bfloat16}),
    OpSchema(aten.split.Tensor, (WIDE, 4, 1), {}),
    OpSchema(aten.topk.default, (WIDE, 2), {}),
    OpSchema(aten._foreach_mul_.Scalar, ([WIDE, WIDE], 2.0), {}),
]


@pytest.fixture
def new_fork(monkeypatch, tmp_path):
    def make():
        monkeypatch.setattr(ShardingPropagator, NAME, STOCK)
        share_through(tmp_path / "shapes")
        return functools.partial(getattr(ShardingPropagator, NAME), None)

    return make


def test_a_later_fork_gets_torch_s_answers_without_working_them_out(new_fork, monkeypatch):
    wanted = [STOCK(None, call) for call in CALLS]
    assert list(map(new_fork(), CALLS)) == wanted
    monkeypatch.setattr(OpSchema, "gen_fake_args", None)
    assert list(map(new_fork(), CALLS)) == wanted


def test_an_error_and_a_plain_tensor_are_not_remembered(new_fork, tmp_path):
    with pytest.raises(RuntimeError):
        new_fork()(OpSchema(aten.mm.default, (WIDE, WIDE), {}))
    with pytest.raises(AssertionError, match="FakeTensor"):
        new_fork()(OpSchema(aten.mul.Tensor, (WIDE, torch.ones(6)), {}))
    assert (tmp_path / "shapes").read_text() == ""
