"""`Graph`: what a store holds, by name."""

import copy
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .._base import InputError, Owner, PathLike, RelationName, absolute, unknown
from .._engine import Settings
from .column import Column, InnerColumn
from .ids import parts_where
from .inner import InnerGraph
from .original_ids import OriginalIds
from .splits import split_edges
from .store import Store
from .views import View, named_column


class Graph:
    """An open store. Its loaders share one memory budget. Make one with `graphspool.open`.

    Wherever a method takes a node type or a relation, it may be left out if there is only one,
    and a relation may go by its middle name if no other has it.

    Attributes:
        typed: false for a graph with just the node type "node" and the relation "to".
        node_types: their names.
        relations: each as `(source type, name, destination type)`.

    Example:
        >>> graph = graphspool.open("papers.gs")
        >>> graph.relations
        [('node', 'to', 'node')]
        >>> graph["node"].x.shape
        (4, 1)
    """

    def __init__(self, inner: InnerGraph) -> None:
        self._inner = inner
        self.typed: bool = inner.typed
        self.node_types: list[str] = list(inner.node_types)
        self.relations: list[RelationName] = list(inner.relations)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_store" in state:  # as the first release pickled it
            self._inner = InnerGraph(state.pop("_store"))
        edge_splits = state.pop("_edge_splits", {})
        self.__dict__.update(state)
        self._inner.edge_splits.update(edge_splits)

    def __repr__(self) -> str:
        return repr(self._inner)

    def __getitem__(self, name: Owner) -> View:
        """A node type or a relation, as in a `HeteroData`: `graph["paper"].x`."""
        return View(self._inner, self._inner.owner(name))

    def __contains__(self, name: object) -> bool:
        return self._inner.has_node_type(name) or bool(self._inner.relations_named(name))

    @property
    def edge_types(self) -> list[RelationName]:
        """PyG's name for `relations`."""
        return list(self.relations)

    def metadata(self) -> tuple[list[str], list[RelationName]]:
        """The node types and the relations, as `to_hetero` takes them.

        Example:
            >>> graphspool.open("papers.gs").metadata()
            (['node'], [('node', 'to', 'node')])
        """
        return list(self.node_types), self.edge_types

    @property
    def num_node_features(self) -> Any:
        """The width of `x`, or 0. In a typed graph, a dict of those by node type."""
        return self._widths(self.node_types)

    num_features = num_node_features

    @property
    def num_edge_features(self) -> Any:
        """The width of `edge_attr`, or 0. In a typed graph, a dict of those by relation."""
        return self._widths(self.relations)

    def _widths(self, owners: Sequence[Owner]) -> Any:
        widths = {owner: self[owner].num_features for owner in owners}
        return widths if self.typed else sum(widths.values())

    def num_nodes(self, node_type: str | None = None) -> int:
        """The number of nodes of one type.

        Args:
            node_type: by default the only one.

        Example:
            >>> graphspool.open("papers.gs").num_nodes()
            4
        """
        return self._inner.count(self._inner.node_type(node_type))

    def num_edges(self, relation: Owner | None = None) -> int:
        """The number of edge ids. A link that `--undirected` doubled and did not merge has one.

        Args:
            relation: by default the only one.

        Example:
            >>> graphspool.open("papers.gs").num_edges()
            4
        """
        return self._inner.count(self._inner.relation(relation))

    def columns(self, of: Owner | None = None) -> list[str]:
        """The names of the columns of a node type or of a relation.

        Args:
            of: a node type or a relation. By default the only node type.

        Example:
            >>> graph = graphspool.open("papers.gs")
            >>> graph.columns(), graph.columns("to")
            (['x', 'y'], ['time'])
        """
        return list(self._inner.columns(self._inner.owner(of)))

    def column(self, name: str, of: Owner | None = None) -> Column:
        """A column, indexed by node or edge id as a numpy array is, and read on demand.

        Args:
            name: the column's name.
            of: a node type or a relation, if several have that name.

        Example:
            >>> graphspool.open("papers.gs").column("x")[[2, 0]].tolist()
            [[3.0], [1.0]]
        """
        owner = self._inner.owner_with(of, name, self._inner.columns)
        return named_column(self._inner, name, owner)

    def splits(self, of: Owner | None = None) -> list[str]:
        """The names of the splits of a node type or of a relation.

        Args:
            of: a node type or a relation. By default the only node type.

        Example:
            >>> sorted(graphspool.open("papers.gs").splits())
            ['test', 'train', 'val']
        """
        return self._inner.splits(self._inner.owner(of))

    def split(self, name: str, of: Owner | None = None) -> np.ndarray:
        """The node or edge ids of a split. A boolean column `NAME_mask` is a split too.

        Args:
            name: the split's name.
            of: a node type or a relation, if several have that name.

        Example:
            >>> graphspool.open("papers.gs").split("train")
            array([0, 1])
        """
        owner = self._inner.owner_with(of, name, self._inner.splits)
        rows = self._inner.split_rows(name, owner)
        return np.concatenate(list(parts_where(rows))) if rows.dtype == bool else rows[:]

    def edge_index(self, ids: Any = None, relation: Owner | None = None) -> np.ndarray:
        """The sources and destinations of edges, as `[2, E]`.

        Args:
            ids: edge ids. By default all.
            relation: by default the only one.

        Example:
            >>> graphspool.open("papers.gs").edge_index([0, 1, 3]).tolist()
            [[0, 1, 3], [1, 2, 0]]
        """
        relation = self._inner.relation(relation)
        rows = np.arange(self._inner.count(relation)) if ids is None else np.asarray(ids)
        if rows.size and rows.dtype.kind not in "iu":
            raise InputError(f"edge ids are integers, not {rows.dtype}.")
        rows = np.ascontiguousarray(rows, np.int64).reshape(-1)
        return self._inner.ends(relation, rows).astype(np.int64, order="C")

    def original_ids(self, ids: Any, node_type: str | None = None) -> np.ndarray:
        """The ids that nodes had in their tables: integers if all were, and otherwise strings.

        Args:
            ids: the nodes' numbers in the graph, such as a batch's `n_id`.
            node_type: by default the only one.

        Example:
            >>> graphspool.open("papers.gs").original_ids([3, 0]).tolist()
            ['d', 'a']
        """
        return self._original_ids(node_type).originals(ids)

    def node_ids(
        self, originals: Any, node_type: str | None = None, *, missing: int | None = None
    ) -> np.ndarray:
        """The numbers of the nodes that had these ids in their tables.

        Args:
            originals: ids as the tables had them.
            node_type: by default the only one.
            missing: the number to give for an unknown id. By default such an id raises.

        Example:
            >>> graphspool.open("papers.gs").node_ids(["d", "z"], missing=-1).tolist()
            [3, -1]
        """
        return self._original_ids(node_type).nodes(originals, missing)

    def _original_ids(self, node_type: str | None) -> OriginalIds:
        inner = self._inner
        return OriginalIds(inner.store, inner.node_entry(inner.node_type(node_type)))

    def extras(self) -> list[str]:
        """The names that `extra` takes.

        Example:
            >>> graphspool.open("links.gs").extras()  # imported from a link task of OGB
            ['val_edge']
        """
        return list(self._inner.extras())

    def extra(self, name: str) -> Column:
        """An array that the import kept beside the graph, such as OGB's held-out links.

        Args:
            name: one of `extras()`.

        Example:
            >>> graphspool.open("links.gs").extra("val_edge")[0]  # from a link task of OGB
            array([0, 2])
        """
        extras = self._inner.extras()
        if name not in extras:
            raise unknown("extra array", name, extras)
        return Column(InnerColumn(self._inner.store, extras[name], f"extra array {name!r}"))

    def split_edges(
        self,
        relations: Owner | Sequence[Owner] | None = None,
        *,
        val: float = 0.1,
        test: float = 0.1,
        time_attr: str | None = None,
        at: tuple[float, float] | None = None,
        aligned: bool = False,
        seed: int = 0,
    ) -> "Graph":
        """This graph with edge splits "train", "val" and "test". The store is unchanged.

        Loaders of the result keep held-out edges out of their message passing.

        Args:
            relations: a relation, or a list of them. By default the only one.
            val, test: their shares of the edges, which are met approximately.
            time_attr: a column of times. The newest edges are then "test", and those before them
                "val". By default the split is random.
            at: the times at which "val" and "test" start, in place of the shares.
            aligned: row i of every relation describes one event, and goes where that of the first
                relation does.
            seed: for a random split.

        Example:
            >>> graph = graphspool.open("papers.gs").split_edges(time_attr="time", at=(3, 4))
            >>> [graph.split(name, "to").tolist() for name in ("train", "val", "test")]
            [[0, 1], [2], [3]]
        """
        inner = copy.copy(self._inner)
        if not isinstance(relations, Collection) or _is_one_relation(relations, inner):
            relations = [relations]  # type: ignore[list-item]
        names = [inner.relation(name) for name in relations]
        made = split_edges(inner, names, (val, test), time_attr, at, aligned, seed)
        inner.edge_splits = {**inner.edge_splits, **made}
        return Graph(inner)


def inner_graph(graph: Graph) -> InnerGraph:
    return graph._inner


def _is_one_relation(value: Any, graph: InnerGraph) -> bool:
    """Its name, its ends, or all three, as against a list of relations."""
    if not (isinstance(value, tuple | list) and all(isinstance(part, str) for part in value)):
        return isinstance(value, str)
    if len(value) == 2:
        return not graph.relations_named(value[0])
    return len(value) == 3 and (
        graph.has(tuple(value)) or not all(map(graph.relations_named, value))
    )


def open_with(path: PathLike, settings: Settings) -> Graph:
    return Graph(InnerGraph(Store(absolute(path), settings)))
