"""How many edges nodes have."""

from collections.abc import Iterable, Iterator

import numpy as np

from .._base import RelationName
from .._graph import Graph, InnerColumn, inner_graph

#: What an edge takes while its ends are read and sorted.
_EDGE_BYTES = 192


def incoming(graph: Graph, node_type: str, ids: np.ndarray) -> np.ndarray:
    """The edges into each of these nodes, in all relations."""
    inner, total = inner_graph(graph), np.zeros(len(ids), np.int64)
    for relation in graph.relations:
        if relation[2] == node_type:
            offsets = InnerColumn(inner.store, inner.relation_entry(relation).offsets, "offsets")
            starts, stops = offsets[np.concatenate([ids, ids + 1])].astype(np.int64).reshape(2, -1)
            total += stops - starts
    return total


def links(graph: Graph, relation: RelationName, split: str | None) -> Iterator[np.ndarray]:
    """The ends of a split's edges, or of all, in parts. An undirected edge comes both ways."""
    inner = inner_graph(graph)
    parts: Iterable[np.ndarray | slice] = inner.edge_chunks(relation)
    if split is not None:
        parts = (of.astype(np.int64) for of in inner.split_ids(split, relation).chunks(_EDGE_BYTES))
    is_doubled = inner.relation_entry(relation).sources.shape[0] > inner.count(relation)
    for rows in parts:
        ends = inner.ends(relation, rows).astype(np.int64)
        yield np.hstack([ends, ends[::-1, ends[0] != ends[1]]]) if is_doubled else ends


def of_ends(
    graph: Graph, relation: RelationName, hidden: Iterable[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The edges of each source and of each destination, less those of the `hidden` splits."""
    sources, destinations = (np.zeros(graph.num_nodes(of), np.int32) for of in relation[::2])
    for split in (None, *(name for name in hidden if name in graph.splits(relation))):
        for ends in links(graph, relation, split):
            for counts, ids in zip((sources, destinations), ends, strict=True):
                nodes, own = np.unique(ids, return_counts=True)
                counts[nodes] += own if split is None else -own
    return sources.clip(0, out=sources), destinations.clip(0, out=destinations)
