"""A loader's batch as rows of samples. It may be a pair or an object, of rows or of one run of tokens."""

import dataclasses
from typing import Any

import torch

from .find import find, optional

IGNORED = -100
Rows = tuple[dict[str, Any], torch.Tensor]  # the inputs by name, and the labels


def rows_of(batch: Any, length: int) -> Rows:
    if hasattr(batch, "as_input_dict"):
        inputs = batch.as_input_dict()
        labels = inputs.pop("labels")
        inputs.pop("padding_mask", None)
    else:
        inputs, labels = batch
    if labels.ndim != 1:
        return inputs, labels
    shape = (-1, len(labels) if len(labels) % length else length)
    whole = labels.shape
    return {
        name: one.view(shape) if getattr(one, "shape", None) == whole else one for name, one in inputs.items()
    }, labels.view(shape)


def is_one_run(batch: Any) -> bool:
    return bool((batch.labels if hasattr(batch, "as_input_dict") else batch[1]).ndim == 1)


def batch_like(batch: Any, rows: Rows, length: int) -> Any:
    """What the loader would yield in place of `batch`, had it read these rows."""
    inputs, labels = rows
    is_pair = not hasattr(batch, "as_input_dict")
    if is_pair and batch[1].ndim != 1:
        return rows
    if labels.shape[1] != length:
        raise ValueError("parity needs a microbatch whose tokens are a multiple of the context length")
    inputs, labels = {name: value.flatten() for name, value in inputs.items()}, labels.flatten()
    if is_pair:
        return inputs, labels
    padding = torch.zeros_like(batch.padding_mask)
    loss, routing = find("how tokens are counted", "torchtitan.models.deepseek_v3.mtp:get_mtp_token_counts")(
        target_mask=labels != IGNORED,
        positions=inputs["positions"],
        padding_mask=padding,
        num_mtp_layers=batch.routing_token_counts.numel() - 1,
    )
    counts = {"loss_token_counts": loss.view_as(batch.loss_token_counts), "routing_token_counts": routing}
    return dataclasses.replace(batch, **inputs, labels=labels, padding_mask=padding, **counts)


def knows_ignored_labels() -> bool:
    """An early trainer averages each rank's mean loss, which is right as long as every label counts."""
    return optional("torchtitan.components.loss:IGNORE_INDEX") is not None
