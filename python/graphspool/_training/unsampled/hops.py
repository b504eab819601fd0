"""The features that a perceptron reads: those of some nodes alone, after some hops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from ..._base import to_numbers
from ..._graph import inner_column, inner_graph
from ..._jobs import Matrix, NodeSet, new_matrix
from ..classifier_spec import ClassifierSpec
from .spreader import Spreader, id_chunks

if TYPE_CHECKING:
    from ..._graph import Graph

#: Gives the rows of node ids, as float32.
Reader = Callable[[np.ndarray], np.ndarray]
#: A row is held as it was read, as float32, and joined to others.
_WORK_BYTES_A_NUMBER = 16


def stored_dtype(graph: Graph, task: ClassifierSpec) -> str:
    """Features of 16 bits stay so."""
    columns = (graph.column(name, task.node_type) for name in task.features[task.node_type])
    return "float16" if all(column.dtype == np.float16 for column in columns) else "float32"


def each_hop(
    graph: Graph, task: ClassifierSpec, nodes: NodeSet, hops: int, held_out: list[str] | None
) -> Iterator[list[Matrix]]:
    """The feature columns after 0 to `hops` hops. Only their rows of `nodes` are to be read."""
    parts = _random_rows(graph, task) if task.learns_rows else _columns(graph, task)
    yield parts
    if hops:
        spreader, dtype = Spreader(graph, task, True, held_out), stored_dtype(graph, task)
        for hop, only in enumerate(spreader.needed(nodes, hops - 1), 1):
            parts = [spreader.hop(x, only, f"hop {hop} of {hops}", dtype=dtype) for x in parts]
            yield parts


def narrowed(graph: Graph, task: ClassifierSpec, parts: list[Matrix], nodes: NodeSet) -> Matrix:
    """One matrix of just these nodes."""
    read, shape = reader_of(parts), (len(nodes), task.row_width)
    with new_matrix(inner_graph(graph), shape, stored_dtype(graph, task), nodes) as out:
        for ids in id_chunks(graph, nodes, _WORK_BYTES_A_NUMBER * task.row_width):
            out.append(read(ids))
    return out.matrix


def reader_of(parts: list[Matrix]) -> Reader:
    def read(ids: np.ndarray) -> np.ndarray:
        rows = (to_numbers(part.take(ids)).reshape(len(ids), -1) for part in parts)
        return np.concatenate(list(rows), axis=1, dtype=np.float32)

    return read


def _columns(graph: Graph, task: ClassifierSpec) -> list[Matrix]:
    kind = task.node_type
    columns = [inner_column(graph.column(name, kind)) for name in task.features[kind]]
    for column in columns:
        column.add_checksums()
    return [Matrix(column) for column in columns if column.size]


def _random_rows(graph: Graph, task: ClassifierSpec) -> list[Matrix]:
    """They stand for the nodes' identities: after a hop, nodes with common neighbours are alike."""
    count, width = task.counts[task.node_type], task.row_width
    # The legacy generator's stream is frozen, so a model gets the same rows on any numpy.
    random, every = np.random.RandomState(0), NodeSet.of(np.arange(count), count)
    with new_matrix(inner_graph(graph), (count, width), "float16") as out:
        for ids in id_chunks(graph, every, _WORK_BYTES_A_NUMBER * width):
            out.append(random.standard_normal((len(ids), width)).astype(np.float16))
    return [out.matrix]
