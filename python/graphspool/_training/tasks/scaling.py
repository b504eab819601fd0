"""Features are centred and scaled inside the model, by what a sample of the training part shows."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import Owner, to_numbers
from ..._graph import Graph, inner_graph

#: The most rows, and numbers, of one node type or relation that are looked at.
SAMPLE_ROWS, _SAMPLE_NUMBERS = 1 << 15, 1 << 21
#: These may hold numbers that are too large beside their spread for float32.
_WIDE = (torch.float64, torch.int64, torch.int32)


class Scaler(nn.Module):
    """Joins the columns. NaN and infinities become the mean."""

    shift: Tensor
    factor: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("shift", torch.zeros(width, dtype=torch.float64))
        self.register_buffer("factor", torch.ones(width, dtype=torch.float64))

    def fit(self, rows: np.ndarray) -> None:
        """A place that holds only 0 and 1 stays as it is, or a rare word would drown the others."""
        known = np.isfinite(rows)
        count, values = known.sum(0).clip(1), np.where(known, rows, 0)
        mean = values.sum(0) / count
        spread = np.sqrt((((values - mean) * known) ** 2).sum(0) / count)
        is_flag = ((values == 0) | (values == 1)).all(0)
        varies = spread > 1e-12 * np.abs(mean)
        factor = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        self.shift.copy_(torch.from_numpy(np.where(is_flag, 0, mean)))
        self.factor.copy_(torch.from_numpy(np.where(is_flag, 1, factor)))

    def forward(self, columns: Sequence[Tensor], count: int) -> Tensor:
        parts, start = [], 0
        for column in columns:
            width = math.prod(column.shape[1:])
            dtype = torch.float64 if column.dtype in _WIDE else torch.float32
            shift, factor = (
                of[start : start + width].to(dtype) for of in (self.shift, self.factor)
            )
            rows = (column.reshape(count, width).to(dtype) - shift).mul_(factor)
            parts.append(rows.float().nan_to_num_(0, 0, 0))
            start += width
        if len(parts) == 1:
            return parts[0]
        return torch.cat([torch.empty(count, 0, device=self.shift.device), *parts], 1)


def spread_over(count: int, most: int = SAMPLE_ROWS) -> np.ndarray:
    """Places among `count`, evenly apart."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(np.int64))


def sample(graph: Graph, owner: Owner, names: Sequence[str], ids: np.ndarray) -> np.ndarray:
    """The joined columns for some of `ids`, as float64."""
    columns = [graph.column(name, owner) for name in names]
    widths = [math.prod(column.shape[1:]) for column in columns]
    room = min(_SAMPLE_NUMBERS, inner_graph(graph).store.engine.memory_bytes // 256)
    ids = ids[spread_over(len(ids), max(256, room // max(1, sum(widths))))]
    parts = [
        to_numbers(column[ids]).astype(np.float64).reshape(len(ids), width)
        for column, width in zip(columns, widths, strict=True)
    ]
    return np.concatenate([np.empty((len(ids), 0)), *parts], 1)
