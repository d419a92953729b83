"""Each number that the trainer reports, against the one worked out from the ranks' records."""

from collections import defaultdict
from collections.abc import Mapping

from titancheck.checks.comparison.compare import differs
from titancheck.checks.comparison.explain import as_multiple
from titancheck.checks.findings import Findings, Flaws, each_run
from titancheck.checks.noise import BFLOAT16, OF_A_SUM
from titancheck.checks.trial import Check, Trial, always, needs_steps
from titancheck.checks.verdict import Verdict
from titancheck.launch.records import RankRecords, Records
from titancheck.worker.protocol import Batch, Built, Declared, End, Start, Step, Update, Validation

Span = tuple[float, float]  # the least and the most that a number may be


def find(records: Records) -> Findings:
    found, logged = Findings(), list(records.curve("loss"))
    totals = {step: _losses(records, step) for step in logged}
    if logged:
        found.judge("loss", _off(records, "loss", "loss", {step: one[0] for step, one in totals.items()}))
        largest = {step: one[1] for step, one in totals.items()}
        found.judge("largest rank's loss", _off(records, "largest rank's loss", "largest_loss", largest))
    if norms := {step: span for step, span in gradient_norms(records).items() if step in logged}:
        found.judge(
            "gradient norm", _off(records, "gradient norm", "grad_norm", norms, norm_tolerance(records))
        )
    elif logged and not any(records.curve("grad_norm").values()):
        found.fail("the gradient norm is reported as 0, since no gradient is left to measure", logged[0])
    others = {name for rank in records.ranks for event in rank.all(Step) for name in event.others}
    if "n_tokens_seen" in others:
        found.judge("tokens seen", _tokens_seen(records))
    if rates := {name for name in others if name == "lr" or name.startswith("lr/")}:
        found.judge("learning rate", _rates(records, rates))
    if rest := sorted(others - rates - {"n_tokens_seen"}):
        found.notes.append(f"these reported numbers were not judged: {', '.join(rest)}")
    if (claimed := records.built.claimed_parameters) is not None:
        flaw = f"the parameter count is reported as {claimed:,}, and the model has {records.parameters:,}"
        tied = sum(records.sizes[group[0]] for group in records.built.tied)
        if claimed + tied == records.parameters:
            flaw += ": the tied weights are left out"
        found.expect(claimed == records.parameters, "parameter count", flaw)
    _validation(records, found)
    return found


def gradient_norms(records: Records) -> dict[int, Span]:
    """Before clipping. Copies of a shard that disagree, which `parity` reports, leave a range."""
    norms = {}
    for step in records.ranks[0].by_step(Update):
        copies: dict[tuple[str, str], list[float]] = defaultdict(list)
        for rank in records.ranks:
            for name, moved in rank.by_step(Update)[step].parameters.items():
                copies[name, moved.key] += [moved.squares] if moved.gradient else []
        if held := [one for one in copies.values() if one]:
            norms[step] = sum(map(min, held)) ** 0.5, sum(map(max, held)) ** 0.5
    return norms


def norm_tolerance(records: Records) -> float:
    types = {kind for rank in records.ranks for kind in rank.the(Declared).weight_types.values()}
    return OF_A_SUM if types == {"float32"} else BFLOAT16.tolerance(0)


def _loss_holders(records: Records) -> dict[tuple[int, int], RankRecords]:
    """One rank for each share of the tokens, by its data and context rank."""
    holders = (
        rank for rank in reversed(records.ranks) if any(one.loss is not None for one in rank.all(Step))
    )
    return {(rank.the(Built).data_rank, rank.the(Built).context_rank): rank for rank in holders}


def _losses(records: Records, step: int) -> tuple[Span, Span]:
    """The mean over all tokens, and the largest of the ranks' own means."""
    holders, parts = _loss_holders(records), records.built.layout["cp"]
    shares = {place: rank.by_step(Step)[step].local_loss or 0.0 for place, rank in holders.items()}
    if not any(rank.the(End).ignores_labels for rank in records.ranks):  # each rank's is a mean already
        mean, largest = sum(shares.values()) / len(shares), max(shares.values())
        return (mean, mean), (largest, largest)
    labels = {
        data: sum(one.labels for one in rank.all(Batch) if one.step == step)
        for (data, _), rank in holders.items()
    }
    weights = {data: sum(labels.values()) / count for data, count in labels.items() if count}
    by_data = [weight * sum(shares[data, part] for part in range(parts)) for data, weight in weights.items()]
    # Under context parallelism a trainer may take each rank's mean, or each sample's.
    by_rank = max(parts * weights.get(data, 0) * share for (data, _), share in shares.items())
    return (sum(shares.values()),) * 2, (max(by_data), by_rank)


def _off(
    records: Records, words: str, field: str, spans: Mapping[int, Span], tolerance: float = OF_A_SUM
) -> Flaws:
    for step, (least, most) in spans.items():
        for rank in records.ranks:
            said = getattr(rank.by_step(Step)[step], field)
            if said is not None and differs(said, min(max(said, least), most), tolerance):
                yield _sentence(records, words, said, least, most), step


def _sentence(records: Records, words: str, said: float, least: float, most: float) -> str:
    multiple = as_multiple(said / least, records, most / least - 1) if least else ""
    return f"the {words} is reported as {said:.6g}, and is {least:.6g}{multiple}"


def _tokens_seen(records: Records) -> Flaws:
    readers = {rank.the(Built).data_rank: rank.all(Batch) for rank in records.ranks}
    batches = [batch for each in readers.values() for batch in each]
    for rank in records.ranks:
        said = {
            one.step: one.others["n_tokens_seen"] for one in rank.all(Step) if "n_tokens_seen" in one.others
        }
        # What a checkpoint had counted is unknown here, so a resumed run is judged from its first report.
        since = min(said, default=0) if rank.the(Start).step else 0
        for step, count in said.items():
            read = sum(batch.tokens for batch in batches if since < batch.step <= step)
            if (added := count - said.get(since, 0)) != read:
                yield _sentence(records, "count of tokens seen", added, read, read), step


def _rates(records: Records, names: set[str]) -> Flaws:
    for event in (event for rank in records.ranks for event in rank.all(Step)):
        for said in (event.others[name] for name in names & event.others.keys()):
            if all(differs(said, used, OF_A_SUM) for used in event.lr):
                yield (
                    f"the learning rate is reported as {said:.6g}, and the step used {event.lr[0]:.6g}",
                    event.step,
                )


def _validation(records: Records, found: Findings) -> None:
    holders = [rank.by_step(Validation) for rank in _loss_holders(records).values()]
    rounds = {step: [one[step] for one in holders] for step in holders[0]} if holders else {}
    if not any(one.labels for each in rounds.values() for one in each):
        if rounds:
            found.notes.append("the validation loss was not judged: its loss function was never seen")
        return

    def losses() -> Flaws:
        for step, each in rounds.items():
            due = sum(one.total for one in each) / sum(one.labels for one in each)
            for one in (one for one in each if differs(one.loss, due, OF_A_SUM)):
                yield _sentence(records, "validation loss", one.loss, due, due), step

    found.judge("validation loss", losses())
    (first, samples), *later = ((step, [one.digest for one in each]) for step, each in rounds.items())
    if later:
        other = "validation scores other samples at step {} than at step {}, so its losses cannot be compared"
        flaws = ((other.format(step, first), step) for step, seen in later if seen != samples)
        found.judge("validation's samples", flaws)


def _judge(trial: Trial) -> Verdict:
    return each_run(trial, "metrics", find, "as worked out from the records: ")


CHECK = Check("metrics", _judge, ["batches", "updates", "validation"], needs_steps, always)
