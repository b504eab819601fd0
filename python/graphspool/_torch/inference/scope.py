"""The part of a graph that `layerwise` works on, and pieces of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._graph import Hiding, InnerColumn, InnerGraph

Relation = tuple[str, str, str]
#: For a relation and the number of its column of weights, if any: see `gcn.degree_rows`.
DegreesOf = Callable[[Relation, int | None], Any]


@dataclass(frozen=True)
class Scope:
    graph: InnerGraph
    counts: dict[str, int]
    relations: list[Relation]
    #: The name of each edge column, and the relations that have it.
    edge_columns: list[tuple[str, dict[Relation, InnerColumn]]]
    held_out: Mapping[Relation, list[Hiding]]

    def has_edges(self, relation: Relation) -> bool:
        return self.graph.count(relation) > 0


@dataclass(frozen=True)
class Piece:
    """Some targets with all their incoming edges.

    It has an entry, which may be empty, for every type and relation of its scope.
    """

    #: The targets, and then the other sources.
    n_id: dict[str, np.ndarray]
    targets: dict[str, int]
    edge_index: dict[Relation, np.ndarray]
    #: The rows of the types that have an input, and of each edge column.
    x: dict[str, np.ndarray]
    edge_rows: list[dict[Relation, np.ndarray]]
    #: Those of the graph that it is a piece of.
    degrees: DegreesOf

    @property
    def num_edges(self) -> int:
        return sum(edges.shape[1] for edges in self.edge_index.values())


def without_edges(scope: Scope, x: dict[str, Any], ids: dict[str, np.ndarray]) -> Piece:
    """These nodes as if they had none."""
    none = np.empty(0, np.int64)
    n_id = {kind: ids.get(kind, none) for kind in scope.counts}
    return Piece(
        n_id,
        {kind: len(own) for kind, own in n_id.items()},
        {relation: np.empty((2, 0), np.int64) for relation in scope.relations},
        {kind: rows[n_id[kind]] for kind, rows in x.items()},
        [{r: column[none] for r, column in by.items()} for _, by in scope.edge_columns],
        lambda *_: np.empty((0, 3), np.float32),
    )
