"""Rounds off the corner in ReLU's derivative, for the indexer of sparse attention.

An indexer passes millions of scores through ReLU. About one a step is within rounding of zero, and which side
it falls on moves the indexer's gradient by 1%. Values stay exactly as they were.
"""

from typing import Any

import torch

WIDTH = 1e-3  # parity's weights keep scores near 1


def soften_relu() -> None:
    relu = torch.relu

    def soft(scores: torch.Tensor, inplace: bool = False) -> Any:
        fixed = scores.detach()
        result = relu(fixed) + (fixed / (2 * WIDTH) + 0.5).clamp(0, 1) * (scores - fixed)
        return scores.copy_(result) if inplace else result

    torch.nn.functional.relu = torch.Tensor.relu = soft
    torch.Tensor.relu_ = lambda scores: soft(scores, inplace=True)
