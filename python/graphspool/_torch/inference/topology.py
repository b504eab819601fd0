"""A store's relations as arrays that are read on demand, less their held-out edges."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ... import _core
from ..._arrays import Rows, read_rows
from ..._graph import Hiding, InnerColumn, InnerGraph, held_out_of_job
from .subgraphs import Csc, Relation, Topology


class _Numbers(Rows):
    """A table of the engine's that is in no store."""

    def __init__(self, table: _core.Table, count: int, dtype: np.dtype) -> None:
        self._table, self._label = table, "the edges that are not held out"
        self.shape, self.dtype = (count,), dtype

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        return read_rows(self._table, rows, np.empty(len(rows), self.dtype))


def stored(
    graph: InnerGraph, followed: list[Relation], kinds: set[str], edge_ids: bool
) -> Topology:
    kinds = kinds | {kind for source, _, target in followed for kind in (source, target)}
    counts = {kind: graph.count(kind) for kind in graph.node_types if kind in kinds}
    return Topology(counts, {relation: _csc(graph, relation) for relation in followed}, edge_ids)


def without_held_out(
    graph: InnerGraph, topology: Topology, names: Iterable[str] | None, work: Path
) -> Topology:
    """The relations that lose edges are written to `work`."""
    relations = dict(topology.relations)
    for relation, splits in held_out_of_job(graph, names, topology.relations).items():
        folder = work / f"edges{graph.number(relation)}"
        folder.mkdir()
        relations[relation] = _visible(graph, relation, splits, folder, topology.with_edge_ids)
    return Topology(topology.counts, relations, topology.with_edge_ids)


def _csc(graph: InnerGraph, relation: Relation) -> Csc:
    entry, label = graph.relation_entry(relation), f"the topology of {relation}"
    arrays = (entry.offsets, entry.sources, entry.edge_ids)
    return Csc(*(of and checked(InnerColumn(graph.store, of, label)) for of in arrays))


def checked(column: InnerColumn) -> InnerColumn:
    """For an array that is read by scattered rows."""
    column.add_checksums()
    return column


def _visible(
    graph: InnerGraph, relation: Relation, splits: list[Hiding], folder: Path, edge_ids: bool
) -> Csc:
    core = graph.store.core
    request = {
        "store": str(graph.store.path),
        "work": str(folder),
        "relation": graph.number(relation),
        "held_out": [(split.of, split.by) for split in splits],
        "with_rows": edge_ids,
        "memory_bytes": core.engine.memory_bytes // 2,
    }
    tables = [split.rows.table() for split in splits]
    edges, offsets, sources, rows = _core.visible_edges(core, json.dumps(request), tables)
    row_type = np.dtype(np.uint32 if graph.count(relation) <= 1 << 32 else np.uint64)
    return Csc(
        _Numbers(offsets, graph.count(relation[2]) + 1, np.dtype(np.uint64)),
        _Numbers(sources, edges, np.dtype(np.uint32)),
        rows and _Numbers(rows, edges, row_type),
    )
