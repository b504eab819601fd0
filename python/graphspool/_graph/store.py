"""An open store: its manifest, and its arrays as the engine's tables."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._arrays import FileArray, LiveArray, Rows, bytes_of, read_rows
from .._base import DamagedError, MissingError, dtype_name, named_dtype, native
from .._engine import PerProcess, Settings, check_store

#: An array of the manifest, of a little-endian C-order file, in our memory, or in the user's.
Source = dict[str, Any] | FileArray | np.ndarray | LiveArray


@dataclass(frozen=True)
class TemporaryArray(FileArray):
    #: Keeps its folder alive.
    folder: object = field(default=None, compare=False, repr=False)


class Store:
    """Shared by all the handles of a graph, so that they share its budget."""

    def __init__(self, path: Path, settings: Settings, keep: object = None) -> None:
        self.path, self.settings = path, settings
        self._keep = keep
        self._opened: PerProcess[tuple[_core.Graph, dict[Any, _core.Table]]] = PerProcess()
        self.manifest: dict[str, Any] = {}
        self.core.check_files()

    def _open(self) -> tuple[_core.Graph, dict[Any, _core.Table]]:
        core = _core.Graph(self.settings.engine(), self.path)
        manifest = json.loads(core.manifest())
        check_store(self.path, manifest)
        if self.manifest.get("id", manifest["id"]) != manifest["id"]:
            raise DamagedError(f"{self.path}: replaced since it was opened. Open it again.")
        self.manifest = manifest
        return core, {}

    @property
    def core(self) -> _core.Graph:
        return self._opened.get(self._open)[0]

    def table(self, source: Source, label: str) -> _core.Table:
        core, tables = self._opened.get(self._open)
        if isinstance(source, np.ndarray | LiveArray):
            array = np.ascontiguousarray(source, native(source.dtype))
            dtype = dtype_name(source.dtype, label)
            return _core.Table.in_memory(core.engine, label, dtype, array.shape, bytes_of(array))
        key: Any
        if isinstance(source, FileArray):
            place = (source.path, source.offset, dtype_name(source.dtype, label), source.shape)
            if isinstance(source, TemporaryArray):
                # A table that was kept would keep the file's space.
                return _core.Table.in_file(core.engine, *place, True)
            key = (source, source.path.stat().st_ctime_ns)
        else:
            key = source["file"]["path"] + _place(source)
        if key not in tables:
            if isinstance(source, FileArray):
                tables[key] = _core.Table.in_file(core.engine, *place, True)
            else:
                tables[key] = self._stored(core, source, label)
        return tables[key]

    def _stored(self, core: _core.Graph, array: dict[str, Any], label: str) -> _core.Table:
        try:
            return core.table(json.dumps(array))
        except MissingError:
            if json.dumps(array["file"]["path"]) in _core.Graph(core.engine, self.path).manifest():
                raise
        raise DamagedError(
            f"{self.path}: {label} was replaced since the store was opened. Open it again."
        )


def _place(array: dict[str, Any]) -> str:
    return f" {array['dtype']} {array['shape']} {[extent['offset'] for extent in array['extents']]}"


class Column(Rows):
    """What `graph.column()` gives: rows that are read on demand, and indexed as in numpy."""

    #: From tables: what each class number, or each place in a row, stands for.
    names: list[str] | None = None
    #: From `derive`: how it was made, with `shift` and `scale` if it was scaled.
    derivation: dict[str, Any] | None = None

    def __init__(self, store: Store, source: Source, label: str) -> None:
        self._store, self._source, self._label = store, source, label
        if isinstance(source, dict):
            self.shape, self.dtype = tuple(source["shape"]), named_dtype(source["dtype"])
        else:
            self.shape, self.dtype = source.shape, native(source.dtype)
        self._opened: PerProcess[_core.Table] = PerProcess()

    def _table(self) -> _core.Table:
        return self._opened.get(lambda: self._store.table(self._source, self._label))

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        if isinstance(self._source, LiveArray):
            return self._source._read(rows)
        return read_rows(self._table(), rows, np.empty((len(rows), *self.shape[1:]), self.dtype))
