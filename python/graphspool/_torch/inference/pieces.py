"""Pieces of a graph with their rows, from the engine's sampler and windows.

The loaders have an engine of their own. Its budget is a share of the graph's, and its scratch a
temporary folder, since its hot files are of no use once a layer is done.
"""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._arrays import LiveArray
from ..._base import BudgetError, Owner, is_storable, progress
from ..._engine import ArrayEntry
from ..._graph import Graph, InnerColumn, InnerGraph, Source, Store
from ..._jobs import is_on_disk, new_matrix
from ..._loading import Batch, Loader
from .rows import parts_of, row_bytes
from .scope import DegreesOf, Piece, Scope, without_edges

#: A loader's own buffers take some MiB, whatever its batches.
_LEAST_BYTES = 16 << 20
#: What a loader holds for each edge of a batch beside its rows, and how many batches at most.
_EDGE_BYTES, _BATCHES = 96, 8
#: What it holds for each of its seeds, and the part of its budget that is left for those.
_SEED_BYTES, _SEED_PART = 40, 8
_INPUT = "layer input"


class _View(InnerGraph):
    """A graph on another engine, with more columns."""

    def __init__(
        self, graph: InnerGraph, store: Store, added: Mapping[Owner, dict[str, InnerColumn]]
    ) -> None:
        super().__init__(store)
        self.edge_splits, self._graph, self._added = graph.edge_splits, graph, added

    def columns(self, owner: Owner) -> Mapping[str, Source]:
        added = self._added.get(owner, {})
        return {**self._graph.columns(owner), **{name: of.source for name, of in added.items()}}

    def column(self, name: str, owner: Owner) -> InnerColumn:
        column = self._added.get(owner, {}).get(name)
        if column is None:
            return super().column(name, owner)
        # One engine must not unmap what the other holds.
        is_shared = column.store is self._graph.store and isinstance(column.source, ArrayEntry)
        return InnerColumn(self.store, column.source, column.label) if is_shared else column


class Pieces:
    def __init__(
        self, scope: Scope, x: dict[str, Any], degrees: DegreesOf, scratch: Path, memory_bytes: int
    ) -> None:
        self.scope, self.x, self.degrees = scope, dict(x), degrees
        graph = scope.graph
        #: What a loader holds even of a topology on disk, and what is left for the rest.
        self.offset_bytes = sum(8 * graph.count(relation[2]) for relation in graph.relations)
        self.scratch = scratch
        self.memory_bytes = max(memory_bytes - self.offset_bytes, _LEAST_BYTES)
        columns = [of for _, by in scope.edge_columns for of in by.values()]
        self.edge_bytes = _EDGE_BYTES + sum(
            max(map(row_bytes, of), default=0) * times
            for of, times in [(list(x.values()), 1), (columns, len(scope.edge_columns))]
        )

    def edge_counts(self, kind: str, ids: np.ndarray | range) -> np.ndarray:
        """Of incoming edges, the held-out ones included."""
        graph, total = self.scope.graph, np.zeros(len(ids), np.int64)
        is_run = isinstance(ids, range)
        bounds = slice(ids[0], ids[-1] + 2) if is_run else np.add.outer(ids, [0, 1])
        for relation in (r for r in self.scope.relations if r[2] == kind):
            entry = graph.relation_entry(relation).offsets
            offsets = InnerColumn(graph.store, entry, f"the topology of {relation}")
            offsets.add_checksums()
            total += np.diff(offsets[bounds]).reshape(-1).astype(np.int64)
        return total

    def around(self, kind: str, ids: np.ndarray) -> Piece:
        """One piece of any size, which is outside the budget. `ids` do not repeat."""
        if not self._has_edges(kind):
            return without_edges(self.scope, self.x, {kind: ids})
        size = int(self.edge_counts(kind, ids).sum()) + len(ids)
        room_bytes = self.memory_bytes + 2 * _BATCHES * _EDGE_BYTES * size
        graph = self._view({}, memory_bytes=room_bytes, hot_fraction=0.0, paged_topology=True)
        loader = self._loader(graph, {}, nodes=(kind, ids), batch_size=len(ids))
        return self._piece(loader(np.arange(len(ids))), kind)

    def of_type(self, kind: str, size: int) -> Generator[Piece, None, None]:
        """All its nodes in order, with about `size` targets and edges in each piece."""
        count = self.scope.counts[kind]
        if not self._has_edges(kind):
            for start in range(0, count, size):
                ids = np.arange(start, min(start + size, count))
                yield without_edges(self.scope, self.x, {kind: ids})
            return
        fetched = self._fetched(size)
        graph = self._view(
            fetched, memory_bytes=self.memory_bytes - self.memory_bytes // _SEED_PART
        )
        step = self.memory_bytes // _SEED_PART // _SEED_BYTES
        for first in range(0, count, step):
            runs, hubs = self._cut(kind, range(first, min(first + step, count)), size)
            with closing(self._batches(graph, fetched, kind, runs, hubs)) as batches:
                for run in runs:
                    if run.start in hubs:
                        yield self.around(kind, np.array(run))
                    else:
                        yield self._piece(next(batches), kind)

    def _has_edges(self, kind: str) -> bool:
        return any(r[2] == kind and self.scope.has_edges(r) for r in self.scope.relations)

    def _cut(self, kind: str, nodes: range, size: int) -> tuple[list[range], set[int]]:
        """The targets of each piece, and the nodes that have too many edges for the loader."""
        most = self.memory_bytes // _BATCHES // self.edge_bytes
        costs = self.edge_counts(kind, nodes) + 1
        hubs = set((nodes.start + np.flatnonzero(costs > most)).tolist())
        reached, size, start, runs = np.cumsum(costs), min(size, most), 0, []
        while start < len(costs):
            limit = reached[start] - costs[start] + size
            stop = max(start + 1, int(np.searchsorted(reached, limit, "right")))
            runs.append(range(nodes.start + start, nodes.start + stop))
            start = stop
        return runs, hubs

    def _batches(
        self,
        graph: Graph,
        fetched: Mapping[Owner, Any],
        kind: str,
        runs: list[range],
        hubs: set[int],
    ) -> Generator[Batch, None, None]:
        runs = [run for run in runs if run.start not in hubs]
        seeds = np.concatenate([np.arange(run.start, run.stop) for run in runs])
        ends = np.cumsum([len(run) for run in runs])
        order = np.split(np.arange(len(seeds)), ends[:-1])
        options = {"nodes": (kind, seeds), "batch_sampler": order, "epochs": 1}
        try:
            # The planner goes by trial batches of this size.
            loader = self._loader(graph, fetched, batch_size=len(seeds) // len(runs), **options)
        except BudgetError:
            # One of those had many more edges than any piece has.
            loader = self._loader(graph, fetched, batch_size=1, **options)
        yield from loader

    def _fetched(self, step: int) -> dict[Owner, dict[str, InnerColumn]]:
        """The columns that the loader reads. An input that is in no file or memory is copied."""
        graph = self.scope.graph
        fetched: dict[Owner, dict[str, InnerColumn]] = {}
        for kind, rows in self.x.items():
            if not (is_storable(rows.dtype) and row_bytes(rows) and rows.shape[0]):
                continue
            if not isinstance(rows, InnerColumn | np.ndarray | LiveArray):
                with (
                    new_matrix(graph, tuple(rows.shape), rows.dtype) as out,
                    progress.bar("copying the input", rows.shape[0], "row") as bar,
                ):
                    for part in parts_of(rows, step):
                        out.append(part)
                        bar.update(len(part))
                self.x[kind] = rows = out.matrix.rows
            if is_on_disk(rows):
                fetched[kind] = {_INPUT: rows}
        for number, (_, by) in enumerate(self.scope.edge_columns):
            for relation, column in by.items():
                if is_on_disk(column):
                    fetched.setdefault(relation, {})[f"{_INPUT} {number}"] = column
        return fetched

    def _view(self, added: Mapping[Owner, dict[str, InnerColumn]], **settings: Any) -> Graph:
        graph = self.scope.graph
        settings["memory_bytes"] += self.offset_bytes
        own = replace(graph.store.settings, scratch=str(self.scratch), **settings)
        return Graph(_View(graph, Store(graph.store.path, own, keep=graph.store), added))

    def _loader(self, graph: Graph, fetched: Mapping[Owner, Any], **options: Any) -> Loader:
        followed = set(self.scope.relations)
        hidden = (split.name for splits in self.scope.held_out.values() for split in splits)
        return Loader(
            graph,
            {relation: [-1 if relation in followed else 0] for relation in graph.relations},
            columns={owner: list(columns) for owner, columns in fetched.items()},
            held_out=list(dict.fromkeys(hidden)),
            seed=0,
            rank=0,
            world_size=1,
            **options,
        )

    def _piece(self, batch: Batch, kind: str) -> Piece:
        def rows(fields: dict[str, Any], name: str, array: Any, ids: str) -> np.ndarray:
            return fields[name] if name in fields else array[fields[ids]]

        scope, nodes, edges = self.scope, batch.nodes, batch.edges
        return Piece(
            {own: nodes[own]["n_id"] for own in scope.counts},
            dict.fromkeys(scope.counts, 0) | {kind: nodes[kind]["batch_size"]},
            {relation: edges[relation]["edge_index"] for relation in scope.relations},
            {own: rows(nodes[own], _INPUT, array, "n_id") for own, array in self.x.items()},
            [
                {r: rows(edges[r], f"{_INPUT} {number}", of, "e_id") for r, of in by.items()}
                for number, (_, by) in enumerate(scope.edge_columns)
            ],
            self.degrees,
        )
