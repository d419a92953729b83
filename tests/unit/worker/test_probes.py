import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.worker.journal import Journal
from titancheck.worker.probes import routing as ties
from titancheck.worker.probes import shards
from titancheck.worker.protocol import Fusion, ParityProbe

SHAPE = (12, 10, 40)
WHOLE = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def share(dim=0, indices=None):
    positions = [np.arange(size) for size in SHAPE]
    positions[dim] = positions[dim] if indices is None else np.array(indices, dtype=int)
    return shards.Shard("moe.experts.w13", SHAPE, "", tuple(positions)), WHOLE[np.ix_(*positions)]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 2), st.data())
def test_checksums_and_sketches_do_not_depend_on_the_split(dim, data):
    owners = np.array(data.draw(st.lists(st.integers(0, 2), min_size=SHAPE[dim], max_size=SHAPE[dim])))
    parts = [share(dim, np.flatnonzero(owners == rank)) for rank in range(3)]
    whole, _ = share()
    assert sum(shard.checksum(values) for shard, values in parts) % 2**64 == whole.checksum(WHOLE)
    assert np.allclose(sum(shard.sketch(values) for shard, values in parts), whole.sketch(WHOLE), atol=1e-5)


def test_a_checksum_sees_one_bit_and_a_swap():
    whole, nudged = share()[0], WHOLE.copy()
    nudged[3, 4, 5] = np.nextafter(nudged[3, 4, 5], np.float32(9))
    assert len({whole.checksum(values) for values in (WHOLE, nudged, WHOLE[::-1])}) == 3


def test_a_sketch_keeps_the_norm():
    assert np.linalg.norm(share()[0].sketch(WHOLE)) == pytest.approx(np.linalg.norm(WHOLE), rel=0.07)


def test_a_fused_shard_splits_into_its_parts():
    shard, values = share(1, [3, 4, 5, 6])
    first, second = shards.unfused(shard, {"experts.w13": Fusion(("experts.w1", "experts.w3"), 1)})
    assert (second.name, second.shape, list(second.positions[1])) == ("moe.experts.w3", (12, 5, 40), [0, 1])
    assert np.array_equal(values[first.within], WHOLE[:, 3:5])


class Router(torch.nn.Module):
    def forward(self, scores):
        return torch.topk(scores, k=1, dim=-1).indices.flatten().tolist()


def probe(follow=""):
    return ParityProbe(0, 1, 1e-5, False, False, False, False, follow=str(follow))


def route(scores, folder, follow=""):
    model = torch.nn.Sequential(Router())
    with ties.Ties(
        [model], lambda module: isinstance(module, Router), probe(follow), Journal(folder, 0)
    ).step(1):
        return model(torch.tensor(scores))


def test_a_near_tie_follows_the_reference_and_a_clear_choice_does_not(tmp_path):
    assert route([[0.4, 0.4000001, 0.2], [0.1, 0.6, 0.3]], tmp_path) == [1, 1]
    # In another order, as under another layout; the last row is a close call that the reference never met.
    scores = [[0.6, 0.1, 0.3], [0.4000001, 0.4, 0.2], [0.4500001, 0.45, 0.1]]
    assert route(scores, tmp_path, follow=tmp_path) == [0, 1, 0]


def test_scores_may_keep_their_batch_dimension(tmp_path):
    assert route([[[0.4, 0.4000001, 0.2]], [[0.1, 0.6, 0.3]]], tmp_path) == [1, 1]
    assert route([[[0.6, 0.1, 0.3], [0.4000001, 0.4, 0.2]]], tmp_path, follow=tmp_path) == [0, 1]


def test_a_call_at_the_limit_of_a_tie_finds_its_own_token(tmp_path):
    """The width is 4e-6 here. The first token is just outside it in the reference, and just inside later."""
    assert route([[0.4000042, 0.4, 0.2], [0.4000015, 0.4000025, 0.2]], tmp_path) == [0, 1]
    assert route([[0.4000038, 0.4, 0.2]], tmp_path, follow=tmp_path) == [0]


def test_torch_is_left_as_it_is_outside_a_router(tmp_path):
    model, stock = torch.nn.Sequential(Router()), torch.topk
    settling = ties.Ties([model], lambda one: isinstance(one, Router), probe(), Journal(tmp_path, 0))
    with settling.step(1):
        assert torch.topk is stock
        with pytest.raises(TypeError):
            model(None)
        assert torch.topk is stock


def test_the_controlling_process_never_imports_torch():
    program = (
        "import sys, titancheck.pytest_plugin.front, titancheck.pytest_plugin.recorder; "
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
