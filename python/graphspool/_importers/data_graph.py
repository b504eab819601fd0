"""A PyG object as a graph: its topology in a temporary store, its columns where they are."""

import copy
import dataclasses
import operator
import os
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._arrays import (
    Array,
    FileArray,
    LiveArray,
    Rows,
    cut,
    dtype_of,
    file_of,
    is_mapped_for_writing,
    is_plain,
    matrices_of,
    shape_of,
    stays_a_tensor,
    value_column,
    values_of,
)
from .._base import EDGE, NODE, InputError, Owner, is_tensor
from .._engine import Settings
from .._graph import Cutter, InnerGraph, Source, Store
from . import build, pyg_data
from .spec import GraphSpec

#: Loaders of the same edges share a store, and so a budget.
_STORES: "weakref.WeakValueDictionary[Any, Store]" = weakref.WeakValueDictionary()


class DataGraph(InnerGraph):
    """As in PyG, it keeps the edges that it was made with, and follows all other attributes."""

    has_own_ids = True

    def __init__(
        self, data: Any, settings: Settings, told: Mapping[str, Owner] | None = None
    ) -> None:
        self.data, self._settings = data, settings
        #: Whose some attributes are, where there are as many nodes as edges.
        self._told = dict(told or {})
        self._owners = pyg_data.owners(data)
        spec = pyg_data.read_topology(data)
        self._key = (repr(settings), _content(spec))
        if (store := _STORES.get(self._key)) is None:
            store = _STORES[self._key] = _build(spec, settings)
        super().__init__(store)
        #: For each relation, the keys of the sparse matrices that have its edges.
        self.matrices: dict[Owner, list[str]] = {
            of: pyg_data.own_matrices(self._owners[of]) for of in self.relations
        }
        self.lacks_edge_index = {of: "edge_index" not in self._owners[of] for of in self.relations}
        self._forms: Any = None
        self._described: Any = None
        self._columns: dict[Owner, dict[str, Source]] = {}
        self._others: dict[Owner, dict[str, Cutter]] = {}
        self.refresh()

    def present(self) -> InnerGraph:
        spec = pyg_data.read_topology(self.data)
        if _content(spec) == self._key[1]:
            self.refresh()
            return self
        if self.edge_splits:
            raise InputError(
                "the nodes or edges of the Data have changed since its edges were split. Open it "
                "and call split_edges again."
            )
        return DataGraph(self.data, self._settings, self._told)

    def with_owners(self, owners: Mapping[str, Owner]) -> InnerGraph:
        if self.typed or self.count(NODE) != self.count(EDGE):
            return self
        found = self._known(NODE)
        if not (told := {name: of for name, of in owners.items() if found.get(name, of) != of}):
            return self
        twin = copy.copy(self)
        twin._told = self._told | told
        twin.refresh(thoroughly=True)
        return twin

    def with_data(self, data: Any) -> "DataGraph":
        """This graph with the attributes of another object."""
        if _content(pyg_data.read_topology(data)) != self._key[1]:
            raise InputError(
                "loader.data can become only an object with the loader's own nodes and edges. "
                "Make a new loader for this one."
            )
        other = DataGraph(data, self._settings, self._told)
        other.edge_splits = self.edge_splits
        return other

    def refresh(self, thoroughly: bool = False) -> object:
        if self.typed:
            storages = pyg_data.present_storages(self.data, self._owners)
            if any(map(operator.is_not, storages.values(), self._owners.values())):
                self._owners, self._forms, self._described = storages, None, None
        items = [
            (o, key, value) for o, of in self._owners.items() for key, value in of.to_dict().items()
        ]
        forms = [(o, key, value if key == "num_nodes" else _form(value)) for o, key, value in items]
        if thoroughly or self._forms is None or forms != self._forms[0]:
            columns, others, described = {}, {}, []
            counts = {owner: self.count(owner) for owner in self._owners}
            present = pyg_data.present_counts(self._owners, counts)
            for owner, storage in self._owners.items():
                axes = pyg_data.axes_of(
                    storage, owner, self.typed, counts, present, self._known(owner)
                )
                columns[owner], others[owner], found = self._sort(owner, axes)
                described.append(found)
            # An id stands for a value only while the value lives.
            self._forms = (forms, [value for _, _, value in items if not _is_found_anew(value)])
            if described != self._described:
                self._described, self._columns, self._others = described, columns, others
        return self._described

    def _known(self, owner: Owner) -> dict[str, Owner]:
        """As in PyG, an attribute of its storage stays whose it was."""
        sharing: list[Owner] = [owner] if self.typed else [NODE, EDGE]
        kinds = (self._columns, self._others)
        known = {name: of for of in sharing for kind in kinds for name in kind.get(of, ())}
        return known | self._told

    def _sort(
        self, owner: Owner, axes: dict[str, int]
    ) -> tuple[dict[str, Source], dict[str, Cutter], list[Any]]:
        """The arrays of numbers, what is cut in another way, and a description of both."""
        storage, of_nodes = self._owners[owner], isinstance(owner, str)
        count = self.count(owner)
        finders = {name: partial(storage.get, name) for name in axes}
        for key, matrix in matrices_of(storage).items():
            if key in self.matrices.get(owner, ()) and (values := values_of(matrix)) is not None:
                if len(values) != count:
                    raise pyg_data.wrong_length(key, owner, len(values), count)
                finders[value_column(key)] = partial(_values, storage, key)
        columns: dict[str, Source] = {}
        others: dict[str, Cutter] = {}
        described = []
        for name, find in finders.items():
            value, axis, label = find(), axes.get(name, 0), f"column {name!r}{self.whose(owner)}"
            # The engine would replace the ids that all other rows are taken by.
            may_be_file = name != ("n_id" if of_nodes else "e_id")
            source = None if axis else _source(find, label, count, may_be_file)
            if source is not None:
                columns[name] = source
            if source is None or stays_a_tensor(value):
                others[name] = partial(_cut_found, find, axis, label)
            described.append((name, axis, type(source), _form(value)))
        return columns, others, described

    def storage(self, owner: Owner) -> Any:
        return self._owners[owner]

    def columns(self, owner: Owner) -> dict[str, Source]:
        return self._columns[owner]

    def cutters(self, owner: Owner) -> dict[str, Cutter]:
        return self._others[owner]

    def __copy__(self) -> "DataGraph":
        twin = object.__new__(DataGraph)
        twin.__dict__.update(self.__dict__)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        state = {"edge_splits": self.edge_splits}
        return (DataGraph, (self.data, self._settings, self._told), state)

    def __repr__(self) -> str:
        return f"Graph({self.data!r})"


def _content(spec: GraphSpec) -> tuple[Any, ...]:
    """Equal for equal topologies. A write through numpy shows in nothing but the values."""
    edges = []
    for name, of in spec.relations.items():
        ends = of.edge_index
        if isinstance(ends, FileArray):
            ends = _mapped(ends)
        live = ends if isinstance(ends, LiveArray) else LiveArray.of(ends, "edge_index")
        live = live.T if live.ndim == 2 and len(live) == 2 else live
        edges.append((name, ends.shape, live.dtype.str, live.checksum()))
    return spec.typed, tuple((name, of.count) for name, of in spec.nodes.items()), tuple(edges)


def _build(spec: GraphSpec, settings: Settings) -> Store:
    engine = settings.engine()
    folder = engine.temporary_folder()
    budget = max(engine.memory_bytes, build.LEAST_BYTES)
    build.write(lambda _: pyg_data.with_same_rows(spec), folder.path / "store", memory=budget)
    # What is cached for the store goes when the store does.
    inner = dataclasses.replace(settings, scratch=str(folder.path / "scratch"))
    return Store(folder.path / "store", inner, keep=folder)


def _is_found_anew(value: Any) -> bool:
    """Whether each batch looks `value` up by its name, so that replacing it changes nothing."""
    if isinstance(value, np.memmap | Array):
        return False
    is_array = is_tensor(value) or isinstance(value, np.ndarray | Rows)
    return is_array or not hasattr(value, "__array__")


def _form(value: Any) -> tuple[Any, ...]:
    """All that decides how an attribute is read. It is taken for every batch."""
    if is_tensor(value):
        shape = shape_of(value) if value.is_nested else value.shape
        return (
            type(value),
            shape,
            value.dtype,
            value.requires_grad or not value.is_cpu,
            value.layout,
        )
    form = (type(value), shape_of(value), getattr(value, "dtype", None))
    if _is_found_anew(value):
        return form
    path = value.filename if isinstance(value, np.memmap | Array) else None
    found = os.stat(path) if path is not None and os.path.exists(path) else None
    return (*form, id(value), found and (found.st_ino, found.st_size, found.st_mtime_ns))


def _source(find: Callable[[], Any], label: str, count: int, may_be_file: bool) -> Source | None:
    """`None` unless it is an array of numbers. Only a file that holds still is the engine's."""
    value = find()
    if (file := file_of(value)) is not None and dtype_of(value) is not None:
        is_still = not is_mapped_for_writing(file.path)
        if may_be_file and is_still and is_plain(file) and file.shape[0] == count:
            return file
        if isinstance(value, Array):
            return LiveArray.of(_mapped(file), label)
    if dtype_of(value) is not None:
        return LiveArray(find, label, count)
    return pyg_data.source_of(value, label)


def _mapped(file: FileArray) -> np.ndarray:
    order: Any = "F" if file.fortran else "C"
    return np.memmap(file.path, file.dtype, "r", file.offset, file.shape, order)


def _values(storage: Any, key: str) -> Any:
    return values_of(storage[key])


def _cut_found(find: Callable[[], Any], axis: int, label: str, ids: np.ndarray) -> Any:
    return cut(find(), ids, axis, label)
