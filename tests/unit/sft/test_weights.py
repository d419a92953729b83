import json

import numpy as np
import pytest

from titancheck.sft.weights import compare_weights, stored_dtype

START = np.random.default_rng(0).normal(size=(200, 200))


@pytest.fixture
def save(tmp_path):
    def write(name, matrix, dtype="F32", key="w"):
        raw = matrix.astype("<f4")
        if dtype == "BF16":
            raw = ((raw.view("<u4") + 0x8000) >> 16).astype("<u2")
        entry = {"dtype": dtype, "shape": raw.shape, "data_offsets": [0, raw.nbytes]}
        header = json.dumps({"__metadata__": {}, key: entry}).encode()
        (tmp_path / name).write_bytes(len(header).to_bytes(8, "little") + header + raw.tobytes())
        return [tmp_path / name]

    return write


@pytest.mark.parametrize(
    ("end", "options", "status", "words"),
    [
        (START + 1e-5, {}, "passed", "1 of 1 tensors moved"),
        (START + 0.1, {"dtype": "BF16"}, "passed", "1 of 1 tensors moved"),
        (START, {}, "failed", "changed none"),
        (START, {"dtype": "BF16"}, "failed", "changed none"),
        (START[::-1], {}, "failed", "unrelated"),
        (START * np.nan, {}, "failed", "NaN"),
        (START, {"key": "other"}, "failed", "lacks w"),
    ],
)
def test_verdicts(save, end, options, status, words):
    verdict = compare_weights(save("start", START), save("end", end, **options))
    assert verdict.status == status
    assert words in verdict.detail


def test_no_checkpoint_fails(save):
    assert compare_weights(save("start", START), []).status == "failed"


def test_stored_dtype(save):
    assert stored_dtype(save("end", START, "BF16")) == "bfloat16"
