"""The weights that the trainer saved: that they moved, and the model folder that they go into."""

import json
import math
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from titancheck.checks import export
from titancheck.checks.trial import Check, Trial
from titancheck.checks.verdict import Verdict
from titancheck.files import write_atomic

HEAD = "lm_head.weight"
_SAMPLE = 2**18  # values a tensor, evenly spread
# Unrelated weights score about 1/sqrt(values), which is under 0.002; the tiny recipe ends near 0.4.
LEAST_COSINE = 0.05


def exported_weights(trained: Path) -> list[Path]:
    """The safetensors files of the trainer's last step. Its per-rank shards lie a level deeper."""
    return sorted((trained / "dump").glob("**/step-*/*.safetensors"))


def _judge(trial: Trial) -> Verdict:
    start = Path(trial.plan.intents.model_from).glob("*.safetensors")
    return compare_weights(start, exported_weights(trial.plan.folder))


# With the export check's probes: the ranks record what the export stage will be held to.
CHECK = Check("weights", _judge, export.PROBES)


def compare_weights(start: Iterable[Path], end: Iterable[Path]) -> Verdict:
    before, after = _samples(start), _samples(end)
    if not after:
        return Verdict("weights", "failed", "the trainer wrote no Hugging Face checkpoint at its last step")
    moved, sums = 0, np.zeros(3)
    for name, (shape, first) in before.items():
        if name not in after or after[name][0] != shape:
            return Verdict("weights", "failed", f"the trainer's checkpoint lacks {name}, or reshapes it")
        last = after[name][1]
        moved += not np.array_equal(first.astype(last.dtype), last)  # saving in a narrower type moves nothing
        if len(shape) > 1:  # norms start at 1 in any model, and so would always agree
            old, new = first.astype(np.float64), last.astype(np.float64)
            sums += old @ new, old @ old, new @ new
    if not np.isfinite(sums).all():
        return Verdict("weights", "failed", "the trained weights hold NaN or infinity")
    if not moved:
        detail = f"training changed none of the {len(before)} tensors\ncheck optimizer.lr and the schedule"
        return Verdict("weights", "failed", detail)
    cosine = sums[0] / (math.sqrt(sums[1] * sums[2]) or 1)
    if cosine < LEAST_COSINE:
        detail = (
            f"the trained weights are unrelated to the starting ones (cosine {cosine:.3f})\n"
            "the trainer did not load them, or the learning rate is far too high"
        )
        return Verdict("weights", "failed", detail)
    return Verdict(
        "weights", "passed", f"{moved} of {len(before)} tensors moved; cosine {cosine:.3f} to the start"
    )


def assemble(start: Path, trained: Path, target: Path) -> None:
    """The trainer writes weights alone; the config, tokenizer and chat template are the starting model's."""
    from safetensors.numpy import save_file

    shutil.copytree(start, target, ignore=shutil.ignore_patterns("*.safetensors*"))
    config, files = json.loads((target / "config.json").read_bytes()), exported_weights(trained)
    if config.get("tie_word_embeddings"):  # the export check holds the embedding to both of the trainer's
        tensors = {name: tensor for name, tensor in _tensors(files) if name != HEAD}
        save_file(tensors, target / "model.safetensors", metadata={"format": "pt"})
    else:
        for file in (*files, *files[0].parent.glob("*.safetensors.index.json")):
            shutil.copyfile(file, target / file.name)
    dtype = next(_tensors(files))[1].dtype.name
    write_atomic(target / "config.json", json.dumps({**config, "dtype": dtype}, indent=2))


def _tensors(files: Iterable[Path]) -> Iterator[tuple[str, np.ndarray]]:
    import ml_dtypes  # noqa: F401 (it gives numpy bfloat16)
    from safetensors import safe_open

    for file in files:
        with safe_open(file, "numpy") as stored:
            for name in stored.keys():  # noqa: SIM118 (it is no dict)
                yield name, stored.get_tensor(name)


def _samples(files: Iterable[Path]) -> dict[str, tuple[tuple[int, ...], np.ndarray]]:
    return {
        name: (one.shape, one.ravel()[:: one.size // _SAMPLE | 1].copy()) for name, one in _tensors(files)
    }
