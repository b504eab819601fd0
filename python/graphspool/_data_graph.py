"""A PyG object as a graph: its topology in a temporary store, its columns where they are."""

import dataclasses
import weakref
from typing import Any

import numpy as np

from ._dtypes import is_tensor
from ._engine import Settings
from ._graph import Graph, Owner
from ._importers import build, pyg_data
from ._importers.spec import GraphSpec, NodeSpec, RelationSpec
from ._npy import FileArray
from ._store import Source, Store

#: Loaders of the same edges share a store, and so a budget.
_STORES: "weakref.WeakValueDictionary[Any, Store]" = weakref.WeakValueDictionary()


def _identity(value: Any) -> Any:
    """Changes when `value` is replaced or its memory moves."""
    return (id(value), value.data_ptr()) if _is_dense(value) else id(value)


def _is_dense(value: Any) -> bool:
    return is_tensor(value) and "strided" in str(value.layout) and not value.is_nested


class DataGraph(Graph):
    def __init__(self, data: Any, settings: Settings) -> None:
        self._data, self._settings = data, settings
        self._owners = pyg_data.owners(data)
        edges = {o: pyg_data.edges_of(of) for o, of in self._owners.items() if isinstance(o, tuple)}
        counts = {o: pyg_data.count_nodes(of) for o, of in self._owners.items() if o not in edges}
        shapes = tuple(
            (name, _identity(of), 0 if _is_frozen(of) else of._version)
            for name, of in edges.items()
            if of is not None
        )
        key = (repr(settings), tuple(counts.items()), shapes)
        if (store := _STORES.get(key)) is None:
            store = _STORES[key] = self._build(settings, list(edges.values()))
        super().__init__(store)
        self._seen: Any = None
        self._columns: dict[Owner, dict[str, Source]] = {}
        #: Attributes with a value for each node or edge that the engine cannot hold, such as
        #: lists and tensors that need gradients. The adapter slices them.
        self._others: dict[Owner, list[str]] = {}
        self._refresh()

    def _build(self, settings: Settings, edges: list[Any]) -> Store:
        spec = pyg_data.read_topology(self._data)
        engine = settings.engine()
        folder = engine.temporary_folder()
        topology = GraphSpec(
            spec.typed,
            {name: NodeSpec(of.count) for name, of in spec.nodes.items()},
            {name: RelationSpec(of.edge_index) for name, of in spec.relations.items()},
            spec.attributes,
        )
        budget = max(engine.memory_bytes, build.LEAST_BYTES)
        build.write(lambda _: topology, folder.path / "store", memory=budget)
        # What is cached for the store goes when the store does.
        inner = dataclasses.replace(settings, scratch=str(folder.path / "scratch"))
        return Store(folder.path / "store", inner, keep=(folder, edges))

    def _refresh(self) -> object:
        """Follow attributes that were replaced or moved, as PyG's loaders do."""
        items = [(o, key, value) for o, of in self._owners.items() for key, value in of.items()]
        seen = [(owner, key, _identity(value)) for owner, key, value in items]
        if self._seen is None or seen != self._seen[0]:
            self._seen = (seen, items)
            owners: list[Owner] = [*self.node_types, *self.relations]
            for owner in owners:
                count = self.num_nodes(owner) if isinstance(owner, str) else self.num_edges(owner)
                found = pyg_data.columns_of(self._owners[owner], owner, count)
                usable = {k: v for k, v in found.items() if v is not None}
                if len(usable) < len(found):
                    # The adapter slices by the engine's ids, so the user's must not replace them.
                    usable.pop("n_id" if isinstance(owner, str) else "e_id", None)
                self._columns[owner] = {name: _as_rows(of) for name, of in usable.items()}
                self._others[owner] = [name for name in found if name not in usable]
        return self._seen

    def _sources(self, owner: Owner) -> dict[str, Source]:
        return self._columns[owner]

    def __copy__(self) -> "DataGraph":
        twin = object.__new__(DataGraph)
        twin.__dict__.update(self.__dict__, _columns={**self._columns}, _others={**self._others})
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"_edge_splits": self._edge_splits}
        return (DataGraph, (self._data, self._settings), state)

    def __repr__(self) -> str:
        return f"Graph({self._data!r})"


def _is_frozen(value: Any) -> bool:
    """Whether `value` keeps no count of changes made in place."""
    return not _is_dense(value) or value.is_inference()


def _as_rows(source: FileArray | np.ndarray) -> Source:
    """The engine reads a file in place only in C order and little-endian."""
    if isinstance(source, FileArray) and not build.is_plain(source):
        order: Any = "F" if source.fortran else "C"
        return np.memmap(source.path, source.dtype, "r", source.offset, source.shape, order)
    return source
