"""A graph whose edge columns have second names, for which no field of a batch takes the place."""

from collections.abc import Mapping

from .._base import Owner, RelationName
from .graph import Graph, inner_graph
from .inner import InnerGraph
from .store import Source


class _Renamed(InnerGraph):
    def __init__(self, graph: InnerGraph, names: Mapping[RelationName, Mapping[str, str]]) -> None:
        self.__dict__.update(vars(graph))
        self._columns: dict[Owner, Mapping[str, Source]] = {}
        for relation, own in names.items():
            columns = graph.columns(relation)
            self._columns[relation] = {**columns, **{new: columns[old] for new, old in own.items()}}

    def columns(self, owner: Owner) -> Mapping[str, Source]:
        return self._columns.get(owner) or super().columns(owner)


def with_edge_columns(graph: Graph, names: Mapping[RelationName, Mapping[str, str]]) -> Graph:
    """`names` has, for each relation, the column behind each new name."""
    return Graph(_Renamed(inner_graph(graph), names))
