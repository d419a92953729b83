"""The types of the weights, the computation, the reduction and the last checkpoint, as they were seen."""

import numpy as np

from titancheck.checks.findings import Findings
from titancheck.launch.records import Records
from titancheck.wording import some
from titancheck.worker.protocol import Declared, Saved, Update

_ONLY_IN_FLOAT32 = 0x1FFF  # the low bits, which neither 16-bit type has


def judge(records: Records, found: Findings) -> None:
    run = records.run
    held = {name: kind for rank in records.ranks for name, kind in rank.the(Declared).weight_types.items()}
    if len(run.types) == 2:
        _weights(held, run.types[0], found)
    if run.types:
        _computation(records, found)
    reduces = records.data_ranks * records.built.layout["cp"] > 1
    if reduces and {run.reduce_type, *held.values()} == {"float32"}:
        _reduction(records, found)
    export(records, found)


def export(records: Records, found: Findings) -> None:
    if (saved := records.ranks[0].last(Saved)) and saved.types:
        wanted, held = records.run.export_type, " and ".join(sorted(saved.types))
        seen = f"the last checkpoint holds {held}"
        found.expect(held == wanted, seen, f"export_dtype is {wanted}, and {seen}")


def _weights(held: dict[str, str], wanted: str, found: Findings) -> None:
    # A model may keep a part of itself wider than the rest.
    allowed = {wanted, "float32"} if wanted in held.values() else {wanted}
    other = [name for name, kind in held.items() if kind not in allowed]
    kinds = " or ".join(sorted({held[name] for name in other}))
    flaw = f"training.dtype is {wanted}, and {len(other)} parameters are {kinds}: {some(other)}"
    found.expect(not other, f"weights are {wanted}", flaw)


def _computation(records: Records, found: Findings) -> None:
    layout, weights, wanted = records.built.layout, records.run.types[0], records.run.types[-1]
    seen = " and ".join(sorted({rank.the(Update).compute_type for rank in records.ranks} - {""}))
    # Without FSDP torchtitan has only autocast. That never widens, and it says that TP and PP get none.
    unmixed = layout["dp_shard"] * layout["cp"] == 1 and (
        layout["tp"] * layout["pp"] > 1 or weights != "float32"
    )
    if unmixed and seen == weights != wanted:
        found.notes.append(f"without FSDP it computed in {seen}, though mixed_precision_param is {wanted}")
    elif seen:
        flaw = f"mixed_precision_param is {wanted}, and the model computed in {seen}"
        found.expect(seen == wanted, f"it computed in {seen}", flaw)


def _reduction(records: Records, found: Findings) -> None:
    shards = (one for rank in records.ranks for one in rank.all(Update)[0].parameters.values())
    sums = np.array([value for one in shards for value in one.gradient if value], np.float32)
    if len(sums):
        flaw = "mixed_precision_reduce is float32, and the reduced gradients were rounded to 16 bits"
        found.expect(
            bool((sums.view(np.uint32) & _ONLY_IN_FLOAT32).any()), "gradients were reduced in float32", flaw
        )
