"""From numpy to torch."""

import numpy as np
import torch

from .._base import is_bfloat16


def to_tensor(rows: np.ndarray) -> torch.Tensor:
    """The same memory."""
    if is_bfloat16(rows.dtype):
        return torch.from_numpy(rows.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(rows)
