"""OGB's held-out links and their negatives, which a store has beside its edges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._base import RelationName
from ..._graph import Column, Graph

#: The arrays of a split: links with negatives that all share, or with negatives of their own.
_SHARED = ("edge", "edge_neg")
_OWN = ("source_node", "target_node", "target_node_neg")
_CHUNK_PAIRS = 1 << 16


class HeldOutPairs:
    def __init__(self, graph: Graph, split: str, names: tuple[str, ...]) -> None:
        self._arrays = [graph.extra(f"{split}_{name}") for name in names]
        self.share_negatives = names == _SHARED

    @classmethod
    def of(cls, graph: Graph, split: str) -> HeldOutPairs | None:
        there = set(graph.extras())
        for names in (_SHARED, _OWN):
            if all(f"{split}_{name}" in there for name in names):
                return cls(graph, split, names)
        return None

    def __len__(self) -> int:
        return len(self._arrays[0])

    @property
    def negatives_each(self) -> int:
        return 0 if self.share_negatives else self._arrays[2].shape[1]

    def links(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sources, and for each a row of destinations: its link's, and then its own negatives."""
        if self.share_negatives:
            yield from _pairs(self._arrays[0])
            return
        step = max(1, _CHUNK_PAIRS // (1 + self.negatives_each))
        for start in range(0, len(self), step):
            sources, *ends = (of[start : start + step].astype(np.int64) for of in self._arrays)
            yield sources, np.column_stack(ends)

    def shared_negatives(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return _pairs(self._arrays[1])


def has_held_out_pairs(graph: Graph, relations: Sequence[RelationName]) -> bool:
    found = (HeldOutPairs.of(graph, split) for split in ("val", "test"))
    return not graph.typed and len(relations) == 1 and any(found)


def _pairs(rows: Column) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for start in range(0, len(rows), _CHUNK_PAIRS):
        part = rows[start : start + _CHUNK_PAIRS].astype(np.int64)
        yield part[:, 0], part[:, 1:]
