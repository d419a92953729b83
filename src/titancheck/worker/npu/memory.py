"""Host memory that an NPU can address."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .rules import operator


@operator
def empty_with_swapped_memory(
    size: Sequence[int], *, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    tensor = torch.empty(tuple(size), dtype=dtype, device=device)
    # Fresh pages are zero by luck. NaN shows up a caller that forgets to fill them.
    return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor
