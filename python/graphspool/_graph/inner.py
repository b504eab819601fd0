"""The side of a `Graph` that the rest of the package works with. No look-up by name scans."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .._base import InputError, Owner, RelationName, spellings, unknown
from .._engine import ArrayEntry, FramePart, NodeEntry, OwnerEntry, RelationEntry, Space, chunks
from .column import InnerColumn
from .ids import count_true, ids_where
from .store import Source, Store

#: Gives the part of an attribute that belongs to these ids.
Cutter = Callable[[np.ndarray], Any]
#: What reading the ends of one edge and hashing them takes, in the engine and in numpy.
EDGE_WORK_BYTES = 192
#: Node types and relations in a graph's repr.
_MOST_SHOWN = 40


class InnerGraph:
    """`node_type`, `relation` and `owner` take names as users give them, and the rest full ones."""

    #: Whether columns named `n_id` and `e_id` are the ids that batches show, as in PyG.
    has_own_ids = False

    def __init__(self, store: Store) -> None:
        self.store, manifest = store, store.manifest
        self.typed = manifest.typed
        self.node_types = [of.name for of in manifest.nodes]
        self.relations = [of.name for of in manifest.relations]
        #: A reverse relation has only the rows, columns and splits that it shares.
        self.row_owners = [of.name for of in manifest.relations if of.reverse_of is None]
        #: Splits made by `split_edges`, for the relations that own their rows. Relations that
        #: were split as aligned have the very same dict.
        self.edge_splits: dict[int, dict[str, Source]] = {}
        self._numbers: dict[Owner, int] = {name: at for at, name in enumerate(self.node_types)}
        self._numbers |= {name: at for at, name in enumerate(self.relations)}
        named = defaultdict(list)
        for of in self.relations:
            for name in {of, of[::2], *spellings(of)}:
                named[name].append(of)
        self._named = dict(named)

    def __repr__(self) -> str:
        parts, owners = [repr(str(self.store.path))], [*self.node_types, *self.relations]
        if not self.typed:
            return f"Graph({', '.join(parts + [self.described(of) for of in owners])})"
        parts += [f"{of!r}: {{{self.described(of)}}}" for of in owners[:_MOST_SHOWN]]
        parts += [f"and {len(owners) - _MOST_SHOWN} more"] * (len(owners) > _MOST_SHOWN)
        return "Graph(\n" + "".join(f"  {part},\n" for part in parts) + ")"

    def described(self, owner: Any) -> str:
        """Its count, and the shapes of its columns and splits. It reads nothing from disk."""
        noun = "node" if isinstance(owner, str) else "edge"
        parts = [f"num_{noun}s={self.count(owner)}"]
        parts += [f"{name}={list(of.shape)}" for name, of in self.columns(owner).items()]
        if splits := self.listed_splits(owner):
            sizes = ", ".join(f"{name}: {ids.shape[0]}" for name, ids in splits.items())
            parts.append(f"{noun}_splits={{{sizes}}}")
        return ", ".join(parts)

    def refresh(self, thoroughly: bool = False) -> object:
        """Something that is another object once the columns have changed. A store's never do."""
        return None

    def present(self) -> "InnerGraph":
        """The graph for a new loader."""
        return self

    def with_owners(self, owners: Mapping[str, Owner]) -> "InnerGraph":
        """This graph, told whose some columns must be. A store knows already."""
        return self

    def storage(self, owner: Owner) -> Mapping[str, Any]:
        """The user's own attributes, as they are now. A store has none."""
        return {}

    def cutters(self, owner: Owner) -> Mapping[str, Cutter]:
        """Attributes whose rows are no numpy arrays, such as lists and tensors with a graph."""
        return {}

    def has(self, owner: Any) -> bool:
        """Whether it is the full name of a node type or of a relation."""
        return _is_name(owner) and owner in self._numbers

    def has_node_type(self, name: Any) -> bool:
        return isinstance(name, str) and name in self._numbers

    def relations_named(self, name: Any) -> Sequence[RelationName]:
        """By all three parts, by both ends, or by one of the `spellings`."""
        return self._named.get(name, ()) if _is_name(name) else ()

    def node_type(self, name: Any) -> str:
        if name is None and len(self.node_types) == 1:
            return self.node_types[0]
        if name is None:
            raise InputError(f"name a node type. There are: {_listed(self.node_types)}.")
        if not self.has_node_type(name):
            raise unknown("node type", name, self.node_types)
        return str(name)

    def relation(self, name: Any) -> RelationName:
        if name is None and len(self.relations) == 1:
            return self.relations[0]
        if name is None:
            raise InputError(f"name a relation. There are: {_listed(self.relations)}.")
        name = tuple(name) if isinstance(name, list) else name
        if len(found := self.relations_named(name)) > 1:
            raise InputError(f"{name!r} fits several relations. Name one of: {_listed(found)}.")
        if not found:
            raise unknown("relation", name, self.relations)
        return found[0]

    def owner(self, of: Any) -> Owner:
        if of is None or self.has_node_type(of):
            return self.node_type(of)
        if isinstance(of, str) and not self.relations_named(of):
            raise unknown("node type or relation", of, [*self.node_types, *self.relations])
        return self.relation(of)

    def owner_with(self, of: Any, name: str, names_of: Callable[[Owner], Container[str]]) -> Owner:
        """As `owner`. By default, the only one for which `names_of` has `name`."""
        for owners in (self.node_types, self.row_owners) if of is None else ():
            if len(found := [owner for owner in owners if is_among(name, names_of(owner))]) == 1:
                return found[0]
            if found:
                raise InputError(f"say whose {name!r} is meant. There are: {_listed(found)}.")
        return self.owner(of)

    def whose(self, owner: Owner) -> str:
        """Words that say whose something is, where that is not plain."""
        return f" of {owner!r}" if self.typed else ""

    def number(self, owner: Owner) -> int:
        """Its place among the node types, or among the relations."""
        return self._numbers[owner]

    def row_owner(self, relation: RelationName) -> int:
        """The number of the relation whose rows, columns and splits this one has."""
        owner = self.relation_entry(relation).reverse_of
        return self._numbers[relation] if owner is None else owner

    def space(self, owner: Owner) -> Space:
        if isinstance(owner, str):
            return Space("nodes", self._numbers[owner])
        return Space("edges", self.row_owner(owner))

    def node_entry(self, node_type: str) -> NodeEntry:
        return self.store.manifest.nodes[self._numbers[node_type]]

    def relation_entry(self, relation: RelationName) -> RelationEntry:
        return self.store.manifest.relations[self._numbers[relation]]

    def entry(self, owner: Owner) -> OwnerEntry:
        """The one that has its columns and splits."""
        if isinstance(owner, str):
            return self.node_entry(owner)
        return self.store.manifest.relations[self.row_owner(owner)]

    def count(self, owner: Owner) -> int:
        """Of its node ids or edge ids."""
        return self.entry(owner).count

    def columns(self, owner: Owner) -> Mapping[str, Source]:
        return self.entry(owner).columns

    def column(self, name: str, owner: Owner) -> InnerColumn:
        if name not in (columns := self.columns(owner)):
            raise unknown(f"column{self.whose(owner)}", name, columns)
        return InnerColumn(self.store, columns[name], f"column {name!r}{self.whose(owner)}")

    def frames(self, owner: Owner) -> Mapping[str, list[FramePart]]:
        """The `TensorFrame`s that some of its columns make."""
        key = owner if isinstance(owner, str) else "___".join(self.relations[self.row_owner(owner)])
        return self.store.manifest.frames.get(key, {})

    def extras(self) -> dict[str, ArrayEntry]:
        kept = (item for of in self.store.manifest.nodes for item in of.extras.items())
        return {name: array for name, array in kept if not name.startswith("original_id_")}

    def is_mask(self, name: str, owner: Owner) -> bool:
        if name not in self.columns(owner):
            return False
        column = self.column(name, owner)
        return column.dtype == bool and column.size == len(column)

    def listed_splits(self, owner: Owner) -> dict[str, Source]:
        """Those that are lists of ids, and no masks."""
        made = {} if isinstance(owner, str) else self.edge_splits.get(self.row_owner(owner), {})
        return {**self.entry(owner).splits, **made}

    def splits(self, owner: Owner) -> list[str]:
        named = (name for name in self.columns(owner) if name.endswith("_mask"))
        masks = [name.removesuffix("_mask") for name in named if self.is_mask(name, owner)]
        return list(dict.fromkeys([*self.listed_splits(owner), *masks]))

    def split_rows(self, name: str, owner: Owner) -> InnerColumn:
        """A split as it is kept: its ids, or the boolean column `name` or `NAME_mask`."""
        if name in (listed := self.listed_splits(owner)):
            return InnerColumn(self.store, listed[name], f"split {name!r}{self.whose(owner)}")
        for mask in (name, f"{name}_mask"):
            if self.is_mask(mask, owner):
                return self.column(mask, owner)
        raise unknown(f"split{self.whose(owner)}", name, self.splits(owner))

    def split_ids(self, name: str, owner: Owner) -> InnerColumn:
        if (rows := self.split_rows(name, owner)).dtype != bool:
            return rows
        return InnerColumn(self.store, ids_where(rows), f"split {name!r}{self.whose(owner)}")

    def split_size(self, name: str, owner: Owner) -> int:
        rows = self.split_rows(name, owner)
        return count_true(rows) if rows.dtype == bool else len(rows)

    def ends(self, relation: RelationName, rows: np.ndarray | slice) -> np.ndarray:
        """The sources and destinations of edges, as `[2, E]` of uint32. Ids are int64."""
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        return self.store.core.ends(self._numbers[relation], ids).reshape(-1, 2).T

    def edge_chunks(self, relation: RelationName) -> Iterator[slice]:
        """All its edge ids, in parts whose ends can be worked on within the budget."""
        return chunks(self.store.engine, self.count(relation), EDGE_WORK_BYTES)


def _is_name(value: Any) -> bool:
    """Anything else may not even be hashable."""
    return all(isinstance(of, str) for of in (value if isinstance(value, tuple) else [value]))


def is_among(name: Any, names: Container[str]) -> bool:
    return isinstance(name, str) and name in names


def _listed(names: Sequence[object]) -> str:
    return ", ".join(map(repr, names)) or "none"
