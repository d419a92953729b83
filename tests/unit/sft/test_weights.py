import json

import numpy as np
import pytest
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file

from titancheck.sft.weights import HEAD, assemble, compare_weights

START = np.random.default_rng(0).normal(size=(200, 200))


@pytest.fixture
def save(tmp_path):
    def write(name, matrix, dtype=np.float32, key="w"):
        save_file({key: matrix.astype(dtype)}, tmp_path / name)
        return [tmp_path / name]

    return write


@pytest.mark.parametrize(
    ("end", "options", "status", "words"),
    [
        (START + 1e-5, {}, "passed", "1 of 1 tensors moved"),
        (START + 0.1, {"dtype": bfloat16}, "passed", "1 of 1 tensors moved"),
        (START, {}, "failed", "changed none"),
        (START, {"dtype": bfloat16}, "failed", "changed none"),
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


@pytest.mark.parametrize("tied", [True, False])
def test_the_export_has_the_trained_weights_and_stays_tied(tmp_path, tied):
    start, step, export = tmp_path / "start", tmp_path / "train/dump/checkpoint/step-2", tmp_path / "export"
    for folder, weight in ((start, START), (step, (START + 1).astype(bfloat16))):
        folder.mkdir(parents=True)
        save_file({"embedding": weight, HEAD: weight}, folder / "model.safetensors")
    (start / "config.json").write_text(json.dumps({"tie_word_embeddings": tied}))
    assemble(start, tmp_path / "train", export)
    tensors = load_file(export / "model.safetensors")
    assert (HEAD in tensors, tensors["embedding"].astype(float).mean().round()) == (not tied, 1)
    config = json.loads((export / "config.json").read_text())
    assert config == {"tie_word_embeddings": tied, "dtype": "bfloat16"}
