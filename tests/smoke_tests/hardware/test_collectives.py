"""Each collective that a trainer uses, with values whose result is exact. Start it with torchrun."""

import pytest
import torch
import torch.distributed as dist

pytestmark = pytest.mark.distributed


@pytest.fixture(params=["float32", "bfloat16"])
def rows(request, device, world_size):
    """rows[r] is what rank r holds: a piece of two numbers for each rank."""
    numbers = torch.arange(2 * world_size * world_size).view(world_size, -1) % 7
    return numbers.to(device, getattr(torch, request.param))


def test_all_reduce(rows, rank):
    total, largest = rows[rank].clone(), rows[rank].clone()
    dist.all_reduce(total)
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    assert (total.tolist(), largest.tolist()) == (rows.sum(0).tolist(), rows.amax(0).tolist())


def test_all_gather(rows, rank):
    gathered = torch.zeros_like(rows).flatten()
    dist.all_gather_into_tensor(gathered, rows[rank].clone())
    assert gathered.tolist() == rows.flatten().tolist()


def test_reduce_scatter(rows, rank):
    piece = rows.new_zeros(2)
    dist.reduce_scatter_tensor(piece, rows[rank].clone())
    assert piece.tolist() == rows.sum(0).view(-1, 2)[rank].tolist()


def test_all_to_all(rows, rank, world_size):
    received = torch.zeros_like(rows[rank])
    dist.all_to_all_single(received, rows[rank].clone())
    assert received.tolist() == rows.view(world_size, -1, 2)[:, rank].flatten().tolist()


def test_broadcast(rows, rank, world_size):
    row = rows[rank].clone()
    dist.broadcast(row, world_size - 1)
    assert row.tolist() == rows[-1].tolist()


def test_each_rank_sends_to_the_next(rows, rank, world_size):
    received, before = torch.zeros_like(rows[rank]), (rank - 1) % world_size
    send = dist.P2POp(dist.isend, rows[rank].clone(), (rank + 1) % world_size)
    for request in dist.batch_isend_irecv([send, dist.P2POp(dist.irecv, received, before)]):
        request.wait()
    assert received.tolist() == rows[before].tolist()
