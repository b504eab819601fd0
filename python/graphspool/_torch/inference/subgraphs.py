"""Nodes with all their incoming edges, read from the store's topology on disk."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

Relation = tuple[str, str, str]

_BLOCK_NODES = 1 << 16


@dataclass(frozen=True)
class Csc:
    """Array-likes. A relation with no `edge_ids` numbers its edges by their position."""

    offsets: Any
    sources: Any
    edge_ids: Any


@dataclass(frozen=True)
class Subgraph:
    """It has an entry, which may be empty, for every type and relation."""

    #: The targets, and then the other sources, each in ascending order.
    n_id: dict[str, np.ndarray]
    targets: dict[str, int]
    edge_index: dict[Relation, np.ndarray]
    #: Empty unless the topology was asked for them.
    e_id: dict[Relation, np.ndarray]
    #: What it is a piece of.
    topology: Topology

    @property
    def num_edges(self) -> int:
        return sum(edges.shape[1] for edges in self.edge_index.values())


@dataclass(frozen=True, eq=False)
class Topology:
    counts: dict[str, int]
    relations: dict[Relation, Csc]
    with_edge_ids: bool

    def degrees(self, kind: str, ids: np.ndarray) -> np.ndarray:
        total = np.zeros(len(ids), np.int64)
        for relation, csc in self.relations.items():
            if relation[2] == kind:
                starts, stops = _spans(csc, ids)
                total += stops - starts
        return total

    def pieces(self, kind: str, size: int) -> Iterator[Subgraph]:
        """All nodes of a type, in order, with about `size` targets and edges in each piece."""
        for first in range(0, self.counts[kind], _BLOCK_NODES):
            ids = np.arange(first, min(first + _BLOCK_NODES, self.counts[kind]))
            costs = np.concatenate([[0], np.cumsum(self.degrees(kind, ids) + 1)])
            start = 0
            while start < len(ids):
                stop = max(start + 1, int(np.searchsorted(costs, costs[start] + size, "right")) - 1)
                yield self.around({kind: ids[start:stop]})
                start = stop

    def around(self, targets: dict[str, np.ndarray]) -> Subgraph:
        """`targets` are ascending, with no repeats."""
        none = np.empty(0, np.int64)
        own = {kind: targets.get(kind, none) for kind in self.counts}
        sources, ends, e_id = {}, {}, {}
        for relation, csc in self.relations.items():
            starts, stops = _spans(csc, own[relation[2]])
            ends[relation] = np.repeat(np.arange(len(starts)), stops - starts)
            shifts = stops - np.cumsum(stops - starts)
            places = np.arange(len(ends[relation])) + shifts[ends[relation]]
            sources[relation] = _take(csc.sources, places)
            if self.with_edge_ids:
                e_id[relation] = places if csc.edge_ids is None else _take(csc.edge_ids, places)

        n_id, edge_index = {}, {}
        for kind, first in own.items():
            outgoing = [relation for relation in self.relations if relation[0] == kind]
            parts = [first, *(sources[relation] for relation in outgoing)]
            ids, where = np.unique(np.concatenate(parts), return_inverse=True)
            is_other = np.ones(len(ids), bool)
            is_other[where[: len(first)]] = False
            local = np.cumsum(is_other) + (len(first) - 1)
            local[~is_other] = np.arange(len(first))
            n_id[kind] = np.concatenate([first, ids[is_other]])
            cuts = np.cumsum([len(part) for part in parts])[:-1]
            for relation, part in zip(outgoing, np.split(local[where], cuts)[1:], strict=True):
                edge_index[relation] = np.stack([part, ends[relation]])
        in_order = {relation: edge_index[relation] for relation in self.relations}
        return Subgraph(n_id, {kind: len(ids) for kind, ids in own.items()}, in_order, e_id, self)


def _spans(csc: Csc, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if _is_run(ids):
        offsets = csc.offsets[ids[0] : ids[-1] + 2].astype(np.int64)
        return offsets[:-1], offsets[1:]
    return _take(csc.offsets, ids), _take(csc.offsets, ids + 1)


def _take(array: Any, places: np.ndarray) -> np.ndarray:
    if not len(places):
        return np.empty(0, np.int64)
    return array[slice(places[0], places[-1] + 1) if _is_run(places) else places].astype(np.int64)


def _is_run(ascending: np.ndarray) -> bool:
    return len(ascending) > 0 and ascending[-1] - ascending[0] + 1 == len(ascending)
