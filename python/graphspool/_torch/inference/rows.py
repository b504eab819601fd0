"""A layer's input rows for a stream of subgraphs, within a share of the budget."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..._base import progress
from .subgraphs import Subgraph

_READ_BYTES = 8 << 20
#: What a window holds for each node beside its row, and for each edge.
_NODE_BYTES, _EDGE_BYTES = 32, 24

Rows = dict[str, np.ndarray]


def row_bytes(array: Any) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize


class Inputs:
    """Small inputs are read once. Of others, the rows for many subgraphs are read together."""

    def __init__(self, arrays: dict[str, Any], memory_bytes: int) -> None:
        self.arrays, self.memory_bytes = dict(arrays), memory_bytes
        self.on_disk = {kind for kind, array in arrays.items() if type(array) is not np.ndarray}
        sizes = {kind: arrays[kind].shape[0] * row_bytes(arrays[kind]) for kind in self.on_disk}
        for kind in sorted(sizes, key=sizes.__getitem__):
            is_last = len(self.on_disk) == 1
            if sizes[kind] <= (self.memory_bytes if is_last else self.memory_bytes // 2):
                self.arrays[kind] = _read(arrays[kind], range(arrays[kind].shape[0]))
                self.memory_bytes -= sizes[kind]
                self.on_disk.remove(kind)

    def attach(self, pieces: Iterable[Subgraph]) -> Iterator[tuple[Subgraph, Rows]]:
        window: list[Subgraph] = []
        held = 0
        for piece in pieces:
            size = piece.num_edges * _EDGE_BYTES + sum(
                len(ids) * (_NODE_BYTES + (kind in self.on_disk and row_bytes(self.arrays[kind])))
                for kind, ids in piece.n_id.items()
            )
            if window and (held + size > self.memory_bytes or not self.on_disk):
                yield from self._serve(window)
                window, held = [], 0
            window.append(piece)
            held += size
        if window:
            yield from self._serve(window)

    def _serve(self, window: list[Subgraph]) -> Iterator[tuple[Subgraph, Rows]]:
        ids = {k: _distinct([piece.n_id[k] for piece in window]) for k in self.on_disk}
        rows = self.arrays | {kind: _read(self.arrays[kind], ids[kind]) for kind in ids}
        for piece in window:
            places = piece.n_id | {k: np.searchsorted(ids[k], piece.n_id[k]) for k in ids}
            yield piece, {kind: array[places[kind]] for kind, array in rows.items()}


def _distinct(parts: list[np.ndarray]) -> np.ndarray:
    # np.unique hashes integers, which takes several times the time and memory of this.
    ids = np.concatenate(parts)
    ids.sort()
    return ids[np.concatenate([np.ones(min(len(ids), 1), bool), ids[1:] != ids[:-1]])]


def _read(array: Any, ids: np.ndarray | range) -> np.ndarray:
    out = np.empty((len(ids), *array.shape[1:]), array.dtype)
    step = max(1, _READ_BYTES // (row_bytes(array) + _NODE_BYTES))
    with progress.bar("reading rows", len(ids), "row") as bar:
        for start in range(0, len(ids), step):
            part = ids[start : start + step]
            part = np.arange(part.start, part.stop) if isinstance(part, range) else part
            out[start : start + step] = array[part]
            bar.update(len(part))
    return out
