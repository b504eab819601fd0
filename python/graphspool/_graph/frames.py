"""`TensorFrame`s, put together from the columns that a store has them as."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import Rows
from .._base import is_bfloat16
from .._engine import FramePart


def columns_of(parts: Sequence[FramePart]) -> list[str]:
    lengths = [f"{part.column}.lengths" for part in parts if part.kind == "nested"]
    return [part.column for part in parts] + lengths


def _stype(key: str, part: FramePart) -> tuple[Any, str]:
    """And the part's key within that, if the frame has a dict there."""
    import torch_frame

    name, _, inner = part.column[len(key) + 1 :].partition(".")
    return torch_frame.stype(name), inner


def _names(key: str, parts: Sequence[FramePart]) -> dict[Any, list[str]]:
    return {_stype(key, part)[0]: list(part.names) for part in parts if part.kind != "target"}


def joined_frame(key: str, parts: Sequence[FramePart], tensors: Mapping[str, Any]) -> Any:
    """`tensors` has the same rows of each of its columns."""
    import torch
    from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor, TensorFrame

    features: dict[Any, Any] = {}
    for part in (part for part in parts if part.kind != "target"):
        value = tensors[part.column]
        shape, device = (len(value), len(part.names)), value.device
        if part.kind == "embedding":
            value = MultiEmbeddingTensor(*shape, value, torch.tensor(part.starts, device=device))
        elif part.kind == "nested":
            lengths = tensors[f"{part.column}.lengths"].long()
            is_value = torch.arange(value.shape[1], device=device) < lengths.sum(1, keepdim=True)
            starts = torch.cat([lengths.new_zeros(1), lengths.flatten().cumsum(0)])
            value = MultiNestedTensor(*shape, value[is_value], starts)
        stype, inner = _stype(key, part)
        features[stype] = {**features.get(stype, {}), inner: value} if inner else value
    target = next((tensors[part.column] for part in parts if part.kind == "target"), None)
    return TensorFrame(features, _names(key, parts), target)


class StoredFrame:
    """A `TensorFrame` on disk. Indexing it by rows gives one in memory."""

    def __init__(self, key: str, parts: Sequence[FramePart], columns: Mapping[str, Rows]) -> None:
        self._key, self._parts, self._columns = key, parts, columns
        self.num_rows = len(columns[parts[0].column])

    @property
    def col_names_dict(self) -> dict[Any, list[str]]:
        return _names(self._key, self._parts)

    @property
    def stypes(self) -> list[Any]:
        names = self.col_names_dict
        return [stype for stype in type(next(iter(names))) if stype in names]

    @property
    def num_cols(self) -> int:
        return sum(map(len, self.col_names_dict.values()))

    def __len__(self) -> int:
        return self.num_rows

    def __getitem__(self, rows: Any) -> Any:
        import torch

        tensors = {}
        for name, column in self._columns.items():
            array = column[[rows] if isinstance(rows, int | np.integer) else rows]
            tensor = torch.from_numpy(array.view(np.int16) if is_bfloat16(column.dtype) else array)
            tensors[name] = tensor.view(torch.bfloat16) if is_bfloat16(column.dtype) else tensor
        return joined_frame(self._key, self._parts, tensors)

    def __repr__(self) -> str:
        return f"TensorFrame(num_rows={self.num_rows}, columns={list(self._columns)})"
