"""Takes a parity launch's steps in transformers, from the same weights and batches."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .. import protocol
from ..journal import Journal
from ..probes import inputs, modules, operators, routing, shards
from ..protocol import Built, Operator, Oracle, Resolved, Step, Stored, Tensors, Trouble
from ..titan.batches import IGNORED
from . import model as models
from .weights import Weights, for_transformers, their_name

_TOKENS_AT_ONCE = 2048


def answer(question: Oracle) -> Trouble:
    files = (Path(question.like, f"rank{rank}.jsonl") for rank in range(question.ranks))
    events = [protocol.load_record(line) for file in files for line in file.read_bytes().splitlines()]
    oracle = _Oracle(question, events)
    trouble = models.trouble_with(oracle.model, for_transformers(oracle.weights(1), question.architecture))
    if trouble == Trouble():
        oracle.watch()
        for step in sorted({one.step for one in oracle.seen}):
            oracle.take(step)
    return trouble


class _Oracle:
    def __init__(self, question: Oracle, events: list[protocol.Record]) -> None:
        self.asked, self.architecture = question.probe, question.architecture
        self.built = next(one for one in events if isinstance(one, Built))
        self.length = next(one for one in events if isinstance(one, Resolved)).config.seq_len
        self.seen = [one for one in events if isinstance(one, Tensors)]
        index = [entry for one in self.seen for entry in one.index]
        self.shapes = {entry.name: entry.shape for entry in index if entry.kind in ("update", "bias update")}
        self.biases = {entry.name for entry in index if entry.kind == "bias update"}
        self.model = models.build(self.architecture, for_transformers(self.weights(1), self.architecture))
        self.journal = Journal(Path(question.records), 0)
        self.journal.write(Built(dict.fromkeys(self.built.layout, 1)))
        self.ties = routing.Ties((), bool, self.asked, self.journal)
        self.now: Weights = {}
        self.allowed: torch.Tensor | None = None

    def weights(self, step: int) -> Weights:
        """By the trainer's names."""
        drawn_as, weights = {name: group[0] for group in self.built.tied for name in group}, {}
        for name, shape in self.shapes.items():
            shard = shards.shard_of(name, torch.empty(shape, device="meta"))
            if name in self.biases:
                weights[name] = torch.from_numpy(inputs.bias(shard, (self.asked.seed, step)))
            elif drawn_as.get(name, name) == name:
                weights[name] = torch.from_numpy(
                    inputs.weights(shard, name, step, self.asked)
                ).requires_grad_()
        return weights | {name: weights[first] for name, first in drawn_as.items()}

    def watch(self) -> None:
        theirs, family = dict(self.model.named_modules()), self.architecture.family
        names = {name for one in self.seen for name in one.modules}
        names |= {name.rpartition(".")[0] for name in self.shapes if ".router.gate." in name}
        named = {
            name: theirs[their_name(name, family)] for name in names if their_name(name, family) in theirs
        }
        self.tracer = operators.Tracer(named, self.asked.traced) if self.asked.traced else None
        self.activity = modules.Activity(named, lambda: False)
        modules.detach(
            {name: one for name, one in named.items() if ".router." not in name}, self.asked.detached
        )
        for name, router in named.items():
            if name.endswith(".router.gate"):
                router.forward = functools.partial(self._route, name, router.forward)
                # Up to transformers 5.12, DeepSeek's router gives logits, and its block chooses.
                block = theirs[their_name(name, family).rpartition(".")[0]]
                if choosing := getattr(block, "route_tokens_to_experts", None):
                    block.route_tokens_to_experts = functools.partial(self._route, name, choosing)
        for name, module in theirs.items() if self.architecture.masks_documents else ():
            if name.endswith(".self_attn"):
                module.register_forward_pre_hook(self._mask, with_kwargs=True)

    def take(self, step: int) -> None:
        asked, like = self.asked, self.seen[0]
        self.now = self.weights(step)
        vocabulary = self.built.vocab_size or 0
        batch, labels = inputs.rows_at(
            np.arange(asked.global_batch), self.length, step, asked, vocabulary, like.end_of_text
        )
        tokens, loss, rows = int((labels != IGNORED).sum()), 0.0, max(1, _TOKENS_AT_ONCE // self.length)
        traced: list[Operator] = []
        with self.ties.step(step), self.tracer.tracing(traced) if self.tracer else contextlib.nullcontext():
            for at in range(0, len(labels), rows):
                positions = batch["positions"][at : at + rows]
                documents = (positions == 0).cumsum(1)
                self.allowed = documents[:, None, :, None] == documents[:, None, None, :]
                logits = models.logits(
                    self.model,
                    for_transformers(self.now, self.architecture),
                    batch["input"][at : at + rows],
                    position_ids=positions if like.has_positions else None,
                )
                wanted = labels[at : at + rows].flatten()
                share = (
                    torch.nn.functional.cross_entropy(logits.flatten(0, 1), wanted, reduction="sum") / tokens
                )
                share.backward()
                loss += share.item()
        kept = list(self._gradients(step))
        np.save(self.journal.path(f"step{step}.npy"), np.concatenate([vector for _, vector in kept]))
        self.journal.write(Step(step, loss, loss, None, (), 0.0))
        self.journal.write(
            Tensors(
                step, tuple(entry for entry, _ in kept), tokens, self.activity.take(), operators=tuple(traced)
            )
        )

    def _gradients(self, step: int) -> Iterator[tuple[Stored, np.ndarray]]:
        for name, weight in self.now.items():
            if weight.grad is not None:
                factor = self.asked.factors[step - 1] if self.asked.factors else 1
                factor *= not (self.asked.without and re.search(self.asked.without, name))
                vector = shards.shard_of(name, weight).vector(weight.grad.numpy() * factor, self.asked.sketch)
                yield Stored("gradient", name, "", tuple(weight.shape), len(vector)), vector

    def _mask(self, _module: Any, _args: Any, kwargs: dict[str, Any]) -> None:
        assert self.allowed is not None
        kwargs["attention_mask"] = torch.where(self.allowed, kwargs["attention_mask"], -torch.inf)

    def _route(self, name: str, forward: Callable[..., Any], hidden: torch.Tensor) -> Any:
        family, layer = self.architecture.family, name.removesuffix("router.gate")
        bias = next((self.now[one] for one in self.biases if one.startswith(layer)), 0)

        def choose(scores: torch.Tensor, k: int) -> torch.Tensor:
            # DeepSeek's router has added the bias. Two others choose by their logits.
            if family in ("gpt_oss", "llama4_text"):
                scores = scores.softmax(-1) if family == "gpt_oss" else scores.sigmoid()
            biased = scores.detach() + (0 if family == "deepseek_v3" else bias)
            return self.ties.topk(name.removesuffix(".gate"), biased, k).indices

        softmax = family == "deepseek_v3" and self.architecture.softmax_router
        detached = self.asked.detached and re.search(self.asked.detached, name)
        with (
            _Routing(choose, self.shapes[f"{name}.weight"][0], softmax),
            torch.no_grad() if detached else contextlib.nullcontext(),
        ):
            outcome = forward(hidden)
        if detached:
            for weight in (one for key, one in self.now.items() if key.startswith(f"{name}.")):
                weight.grad = torch.zeros_like(weight)
        return outcome


class _Routing(torch.overrides.TorchFunctionMode):
    """Two things that the config declares and transformers has no option for: a balancing bias, which moves
    only the choice of experts, and softmax scores in DeepSeek-V3."""

    def __init__(
        self, choose: Callable[[torch.Tensor, int], torch.Tensor], experts: int, softmax: bool
    ) -> None:
        self._choose, self._experts, self._softmax = choose, experts, softmax

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._softmax and function is torch.Tensor.sigmoid:
            return args[0].softmax(-1)
        if function is torch.topk and args[0].shape[-1] == self._experts:
            chosen = self._choose(args[0], kwargs.get("k") or args[1])
            return args[0].gather(-1, chosen), chosen
        return function(*args, **kwargs)
