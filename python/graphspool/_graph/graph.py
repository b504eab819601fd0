"""`Graph`: what a store holds, by name."""

import copy
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from .._base import InputError, Owner, PathLike, RelationName, absolute, spellings, unknown
from .._engine import Settings
from .original_ids import OriginalIds
from .splits import split_edges
from .store import Column, Source, Store

#: Gives the part of an attribute that belongs to these ids.
Cutter = Callable[[np.ndarray], Any]


class Graph:
    """An open store. Its loaders share one memory budget. Make one with `graphspool.open`.

    Wherever a method takes a node type or a relation, it may be left out if there is only one,
    and a relation may go by its middle name if no other has it.
    """

    #: Whether columns named `n_id` and `e_id` are the ids that batches show, as in PyG.
    _has_own_ids = False

    def __init__(self, store: Store) -> None:
        self._store = store
        manifest = store.manifest
        self.typed: bool = manifest["typed"]
        self.node_types: list[str] = [of["name"] for of in manifest["nodes"]]
        self.relations: list[RelationName] = [
            (self.node_types[of["src"]], of["name"], self.node_types[of["dst"]])
            for of in manifest["relations"]
        ]
        #: Splits made by `split_edges`, for the relations that own their rows.
        self._edge_splits: dict[int, dict[str, Source]] = {}

    def __repr__(self) -> str:
        nodes = sum(map(self.num_nodes, self.node_types))
        edges = sum(map(self.num_edges, self.relations))
        return f"Graph({str(self._store.path)!r}, nodes={nodes}, edges={edges})"

    def num_nodes(self, node_type: str | None = None) -> int:
        return int(self._entry(self._node_type(node_type))["count"])

    def num_edges(self, relation: Owner | None = None) -> int:
        """The number of edge ids. One that `--undirected` doubled and did not merge counts once."""
        return int(self._entry(self._relation(relation))["rows"])

    def columns(self, of: Owner | None = None) -> list[str]:
        """The names of the columns of a node type or of a relation."""
        return list(self._sources(self._owner(of)))

    def column(self, name: str, of: Owner | None = None) -> Column:
        """A column, indexed by node or edge id as a numpy array is, and read on demand."""
        owner = self._owner(of, name, self.columns)
        sources = self._sources(owner)
        if name not in sources:
            raise unknown(f"column{self._of(owner)}", name, sources)
        column = Column(self._store, sources[name], f"column {name!r}{self._of(owner)}")
        column.derivation = made = self._recorded("derived", owner, name)
        # Scaling or casting a column in its own place leaves its names true.
        if made is None or (made["column"] == name and "over" not in made):
            column.names = self._recorded("names", owner, name)
        return column

    def splits(self, of: Owner | None = None) -> list[str]:
        """The names of the splits of a node type or of a relation."""
        owner = self._owner(of)
        masks = [name[:-5] for name in self._masks(owner) if name.endswith("_mask")]
        return list(dict.fromkeys([*self._split_sources(owner), *masks]))

    def split(self, name: str, of: Owner | None = None) -> np.ndarray:
        """The node or edge ids of a split. A boolean column `NAME_mask` is a split too."""
        return self._split(name, self._owner(of, name, self.splits))[:]

    def edge_index(self, ids: Any = None, relation: Owner | None = None) -> np.ndarray:
        """The sources and destinations of edges, by edge id (by default all), as `[2, E]`."""
        relation = self._relation(relation)
        rows = np.arange(self.num_edges(relation)) if ids is None else np.asarray(ids)
        if rows.size and rows.dtype.kind not in "iu":
            raise InputError(f"edge ids are integers, not {rows.dtype}.")
        rows = np.ascontiguousarray(rows, np.int64).reshape(-1)
        ends = self._store.core.ends(self.relations.index(relation), rows)
        return ends.reshape(-1, 2).T.astype(np.int64, order="C")

    def original_ids(self, ids: Any, node_type: str | None = None) -> np.ndarray:
        """The ids that nodes had in their tables: integers if all were, and otherwise strings."""
        return OriginalIds(self._store, self._entry(self._node_type(node_type))).originals(ids)

    def node_ids(
        self, originals: Any, node_type: str | None = None, *, missing: int | None = None
    ) -> np.ndarray:
        """The nodes that had these ids in their tables. An unknown id raises, or is `missing`."""
        ids = OriginalIds(self._store, self._entry(self._node_type(node_type)))
        return ids.nodes(originals, missing)

    def extras(self) -> list[str]:
        """The names that `extra` takes."""
        return list(self._extras())

    def extra(self, name: str) -> Column:
        """An array that the import kept beside the graph, such as OGB's held-out links."""
        extras = self._extras()
        if name not in extras:
            raise unknown("extra array", name, extras)
        return Column(self._store, extras[name], f"extra array {name!r}")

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
        """This graph with the splits "train", "val" and "test" on the edges of `relations`.

        Edges fall into them at random, or with `time_attr` by time: the newest `test` share is
        "test" and the `val` share before it is "val", unless `at` gives the times at which those
        two start. With `aligned`, row i of every relation goes where row i of the first does.
        Loaders of the result keep held-out edges out of their message passing.
        """
        if not isinstance(relations, Collection) or _is_one_relation(relations, self):
            relations = [relations]  # type: ignore[list-item]
        names = [self._relation(name) for name in relations]
        result = copy.copy(self)
        made = split_edges(self, names, (val, test), time_attr, at, aligned, seed)
        result._edge_splits = {**self._edge_splits, **made}
        return result

    def _refresh(self, thoroughly: bool = False) -> object:
        """Something that is another object once the columns have changed. A store's never do."""
        return None

    def _present(self) -> "Graph":
        """The graph for a new loader."""
        return self

    def _cutters(self, owner: Owner) -> dict[str, Cutter]:
        """Attributes whose rows are no numpy arrays, such as lists and tensors with a graph."""
        return {}

    def _node_type(self, name: Any) -> str:
        if name is None and len(self.node_types) == 1:
            return self.node_types[0]
        if name is None:
            raise InputError(f"name a node type. There are: {_listed(self.node_types)}.")
        if name not in self.node_types:
            raise unknown("node type", name, self.node_types)
        return str(name)

    def _relation(self, name: Any) -> RelationName:
        if name is None and len(self.relations) == 1:
            return self.relations[0]
        if name is None:
            raise InputError(f"name a relation. There are: {_listed(self.relations)}.")
        name = tuple(name) if isinstance(name, list) else name
        found = [r for r in self.relations if name in (r, (r[0], r[2]), *spellings(r))]
        if len(found) > 1:
            raise InputError(f"{name!r} fits several relations. Name one of: {_listed(found)}.")
        if not found:
            raise unknown("relation", name, self.relations)
        return found[0]

    def _owner(self, of: Any, name: str | None = None, names_of: Any = None) -> Owner:
        """A node type or a relation. By default, the only one for which `names_of` has `name`."""
        if of is None and name is not None:
            # A reverse relation has only what it shares.
            own = [r for at, r in enumerate(self.relations) if self._row_owner(r) == at]
            for owners in (self.node_types, own):
                if len(found := [owner for owner in owners if name in names_of(owner)]) == 1:
                    return found[0]
                if found:
                    raise InputError(f"say whose {name!r} is meant. There are: {_listed(found)}.")
        if of is None or of in self.node_types:
            return self._node_type(of)
        if isinstance(of, str) and not any(of in spellings(r) for r in self.relations):
            raise unknown("node type or relation", of, [*self.node_types, *self.relations])
        return self._relation(of)

    def _of(self, owner: Owner) -> str:
        """Words that say whose something is, where that is not plain."""
        return f" of {owner!r}" if self.typed else ""

    def _row_owner(self, relation: RelationName) -> int:
        """The relation whose rows, columns and splits this one has."""
        at = self.relations.index(relation)
        owner = self._store.manifest["relations"][at]["reverse_of"]
        return at if owner is None else int(owner)

    def _entry(self, owner: Owner) -> dict[str, Any]:
        if isinstance(owner, str):
            return self._store.manifest["nodes"][self.node_types.index(owner)]
        return self._store.manifest["relations"][self._row_owner(owner)]

    def _sources(self, owner: Owner) -> dict[str, Source]:
        return self._entry(owner)["columns"]

    def _recorded(self, attribute: str, owner: Owner, column: str) -> Any:
        """What the manifest's `attribute` says of a column, or None."""
        if not isinstance(owner, str):
            owner = "___".join(self.relations[self._row_owner(owner)])
        found = self._store.manifest["attributes"].get(attribute, {}).get(owner, {})
        return copy.copy(found.get(column))

    def _extras(self) -> dict[str, Any]:
        kept = (item for of in self._store.manifest["nodes"] for item in of["extras"].items())
        return {name: array for name, array in kept if not name.startswith("original_id_")}

    def _masks(self, owner: Owner) -> list[str]:
        columns = {name: Column(self._store, of, name) for name, of in self._sources(owner).items()}
        return [name for name, of in columns.items() if of.dtype == bool and of.size == len(of)]

    def _split_sources(self, owner: Owner) -> dict[str, Source]:
        made = {} if isinstance(owner, str) else self._edge_splits.get(self._row_owner(owner), {})
        return {**self._entry(owner)["splits"], **made}

    def _split(self, name: str, owner: Owner) -> Column:
        """The ids of a split, or those at which the boolean column `name` is true."""
        label, sources = f"split {name!r}{self._of(owner)}", self._split_sources(owner)
        if name in sources:
            return Column(self._store, sources[name], label)
        for mask in (name, f"{name}_mask"):
            if mask in self._masks(owner):
                return Column(self._store, np.flatnonzero(self.column(mask, owner)[:]), label)
        raise unknown(f"split{self._of(owner)}", name, self.splits(owner))


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names)) or "none"


def _is_one_relation(value: Any, graph: Graph) -> bool:
    """Its name, its ends, or all three, as against a list of relations."""
    if not (isinstance(value, tuple | list) and all(isinstance(part, str) for part in value)):
        return isinstance(value, str)
    if len(value) == 2:
        return not any(value[0] in spellings(of) for of in graph.relations)
    is_names = all(any(part in spellings(of) for of in graph.relations) for part in value)
    return len(value) == 3 and (tuple(value) in graph.relations or not is_names)


def open_with(path: PathLike, settings: Settings) -> Graph:
    return Graph(Store(absolute(path), settings))
