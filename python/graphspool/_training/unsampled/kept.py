"""The hop features of the splits' nodes, as a small store in scratch.

A loader trains on it as on any store. Ranks, later runs and `predict` find it there.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ... import _core
from ..._base import DamagedError, MissingError
from ..._graph import Graph, InnerGraph, Store, inner_column, inner_graph
from ..._importers import write_nodes
from ..._jobs import Matrix, NodeSet
from ..classifier_spec import ClassifierSpec
from ..labels import Labelled
from ..settings import UnsampledSettings
from .hops import Reader, each_hop, narrowed, reader_of, stored_dtype
from .spreader import hidden_edges


@dataclass(frozen=True)
class Kept:
    #: It has the columns `hop0`, `hop1` and so on, and shares the budget of the user's graph.
    graph: Graph
    #: The user's nodes that its rows stand for.
    nodes: NodeSet

    def has(self, nodes: NodeSet) -> bool:
        return len(self.nodes & nodes) == len(nodes)


def as_read(task: ClassifierSpec, hops: list[int]) -> ClassifierSpec:
    """The task as it is on the small store, for a network that reads these hops."""
    kind, names = task.node_type, tuple(f"hop{hop}" for hop in hops)
    widths = {kind: len(hops) * task.row_width}
    return replace(task, relations=(), features={kind: names}, widths=widths)


def nodes_to_keep(graph: Graph, task: ClassifierSpec, splits: dict[str, Labelled]) -> NodeSet:
    """The labelled ones, and the test nodes whose labels are hidden."""
    kind = task.node_type
    tests = [graph.split(name, kind) for name in graph.splits(kind) if name.startswith("test")]
    ids = np.concatenate([*(nodes.ids for nodes in splits.values()), *tests], dtype=np.int64)
    return NodeSet.of(ids, graph.num_nodes(kind))


def size_bytes(graph: Graph, task: ClassifierSpec, hops: int, nodes: NodeSet) -> int:
    row_bytes = task.row_width * np.dtype(stored_dtype(graph, task)).itemsize
    return len(nodes) * ((hops + 1) * row_bytes + 8)


def find(
    graph: Graph, task: ClassifierSpec, hops: int, nodes: NodeSet, held_out: list[str] | None = None
) -> Kept | None:
    """What an earlier run has left, if it is sound and has these nodes."""
    folder = _core.Kept(inner_graph(graph).store.engine, _key(graph, task, hops, held_out), 0)
    if not folder.is_ready:
        folder.close(False)
        return None
    kept = _opened(graph, task, folder)
    return kept if kept and kept.has(nodes) else None


def obtain(graph: Graph, task: ClassifierSpec, hops: int, nodes: NodeSet) -> Kept:
    """Found, or else made while other processes that want the same wait."""
    engine, key = inner_graph(graph).store.engine, _key(graph, task, hops, None)
    while (folder := _core.Kept(engine, key, size_bytes(graph, task, hops, nodes))).is_ready:
        if (kept := _opened(graph, task, folder)) and kept.has(nodes):
            return kept
        folder.close(True)
    try:
        _write(graph, task, hops, nodes, folder.path / "store")
        folder.publish()
    except BaseException:
        folder.close(False)
        raise
    return Kept(_graph_in(folder, graph), nodes)


def reader(
    graph: Graph,
    task: ClassifierSpec,
    settings: UnsampledSettings,
    nodes: NodeSet,
    held_out: list[str] | None,
) -> Reader:
    """The network's input for any of `nodes`: what training kept, or else made for them alone."""
    wanted, last = settings.hops_read, settings.hops_read[-1]
    if last and (kept := find(graph, task, last, nodes, held_out)):
        columns = (inner_column(kept.graph.column(f"hop{hop}")) for hop in wanted)
        return reader_of([Matrix(column, kept.nodes) for column in columns])
    found = []
    for hop, parts in enumerate(each_hop(graph, task, nodes, last, held_out)):
        if hop in wanted:
            has_more = 0 < hop < last and len(nodes) < graph.num_nodes(task.node_type)
            found += [narrowed(graph, task, parts, nodes)] if has_more else parts
    return reader_of(found)


def _key(graph: Graph, task: ClassifierSpec, hops: int, held_out: list[str] | None) -> str:
    """All that the rows follow from. A column's entry has its checksums."""
    inner, kind = inner_graph(graph), task.node_type
    columns = [inner.columns(kind)[name] for name in task.features[kind]]
    hidden = hidden_edges(graph, task, held_out).items() if hops else ()
    edges = [(relation, [(of.rows.source, of.by) for of in splits]) for relation, splits in hidden]
    source = (_core.__version__, inner.store.manifest.id, kind, task.label, columns)
    return repr(("hops", source, hops, task.routes if hops else (), edges))


def _write(graph: Graph, task: ClassifierSpec, hops: int, nodes: NodeSet, path: Path) -> None:
    rows = [narrowed(graph, task, of, nodes) for of in each_hop(graph, task, nodes, hops, None)]
    columns: dict[str, Any] = {f"hop{hop}": of.rows.source for hop, of in enumerate(rows)}
    memory_bytes = inner_graph(graph).store.engine.memory_bytes
    write_nodes(path, task.node_type, columns | {"id": nodes.ids()}, memory_bytes)


def _graph_in(folder: _core.Kept, graph: Graph) -> Graph:
    host = inner_graph(graph).store
    return Graph(InnerGraph(Store(folder.path / "store", host.settings, keep=folder, host=host)))


def _opened(graph: Graph, task: ClassifierSpec, folder: _core.Kept) -> Kept | None:
    """None if it is damaged."""
    try:
        small = _graph_in(folder, graph)
        if inner_graph(small).store.core.verify()[1]:
            return None
    except (DamagedError, MissingError):
        return None
    return Kept(small, NodeSet.of(small.column("id")[:], graph.num_nodes(task.node_type)))
