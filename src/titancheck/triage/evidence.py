"""Classes an error that no signature knows, by adding up the signs that point to each class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from titancheck.triage.signatures import Role, Signature, Signatures

UNRECOGNISED = Signature(
    name="unrecognised",
    pattern="",
    role=Role.FALLBACK,
    advice="No signature knows this error. Read the log from this line, and add a signature for it.",
)
_ENOUGH = 2  # one weak sign alone gives no class
_CONTEXT_COUNTS = 0.6  # the lines around a message say less than the message does
_NOT_SURE = "No signature knows this error, so its class comes from its type, frames and words. "
_ADVICE = {
    "environment": "Check the path, service, driver or hardware that the message names.",
    "dependency": "Install the versions that the message or the project's requirements name.",
    "config": "Change the setting that the message names.",
    "out_of_memory": "Lower the batch size or sequence length, or use more devices.",
    "communication": "Compare the ranks' logs at this step, and check the links between them.",
    "rendezvous": "Check the address, port, rank and world size on every node.",
    "data": "Find the sample or the file, and compare it with what the loader expects.",
    "checkpoint": "Check that the checkpoint is whole, and was written for this model and version.",
    "numerics": "Find the first bad step, and check its batch, the learning rate and the precision.",
    "device": "Read the driver's log, and check that this chip's kernel takes these inputs.",
    "compile": "Confirm that the run passes without compilation, and try another torch version.",
    "code": "Start at the last call of the chain; if that calls a library, check its version.",
}


def weigh(signatures: Signatures, message: str, frames: Sequence[str] = (), context: str = "") -> Signature:
    """The heaviest sign of the class that weighs most. With too little, or a tie, the class is unknown."""
    weights = {sign: sign.weight * _CONTEXT_COUNTS for sign in signatures.signs(context, frames)}
    weights |= {sign: float(sign.weight) for sign in signatures.signs(message, frames)}
    totals: Counter[str] = Counter()
    for sign, weight in weights.items():
        totals[sign.kind] += round(10 * weight)
    (kind, most), (_, next_most), *_ = [*totals.most_common(2), ("", 0), ("", 0)]
    if most < 10 * _ENOUGH or most == next_most or kind == "unknown":
        return UNRECOGNISED
    heaviest = max((sign for sign in weights if sign.kind == kind), key=weights.__getitem__)
    return replace(heaviest, role=Role.FALLBACK, advice=heaviest.advice or _NOT_SURE + _ADVICE[kind])
