"""An open store: its manifest, and its arrays as the engine's tables."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._arrays import FileArray, LiveArray, bytes_of
from .._base import DamagedError, MissingError, dtype_name, native
from .._engine import ArrayEntry, Manifest, PerProcess, Settings

#: An array of the manifest, of a little-endian C-order file, in our memory, or in the user's.
Source = ArrayEntry | FileArray | np.ndarray | LiveArray


def unpickled_source(source: Any) -> Any:
    """The first release pickled an array of the manifest as its JSON."""
    return ArrayEntry.parse(source) if isinstance(source, dict) else source


@dataclass(frozen=True)
class TemporaryArray(FileArray):
    #: Keeps its folder alive.
    folder: object = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class SplitIds(TemporaryArray):
    """The ids of a split that is in no store."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The folder lasts only as long as this process, and the pickle may last longer.
        return (
            np.asarray,
            (np.fromfile(self.path, self.dtype, self.shape[0], offset=self.offset),),
        )


class Store:
    """Shared by all the handles of a graph, so that they share its budget."""

    manifest: Manifest
    #: A store whose budget this one shares. The first release's pickles lack it.
    _host: "Store | None" = None

    def __init__(
        self, path: Path, settings: Settings, keep: object = None, host: "Store | None" = None
    ) -> None:
        self.path, self.settings = path, settings
        self._keep, self._host = keep, host
        self._opened: PerProcess[tuple[_core.Graph, dict[Any, _core.Table]]] = PerProcess()
        self.core.check_files()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(state["manifest"], dict):  # as the first release pickled it
            self.manifest = Manifest.parse(state["manifest"])

    def _open(self) -> tuple[_core.Graph, dict[Any, _core.Table]]:
        core = _core.Graph(self._host.engine if self._host else self.settings.engine(), self.path)
        manifest = Manifest.of(core)
        if getattr(self, "manifest", manifest).id != manifest.id:
            raise DamagedError(f"{self.path}: replaced since it was opened. Open it again.")
        self.manifest = manifest
        return core, {}

    @property
    def core(self) -> _core.Graph:
        return self._opened.get(self._open)[0]

    @property
    def engine(self) -> _core.Engine:
        return self.core.engine

    def table(self, source: Source, label: str) -> _core.Table:
        core, tables = self._opened.get(self._open)
        if isinstance(source, np.ndarray | LiveArray):
            array = np.ascontiguousarray(source, native(source.dtype))
            dtype = dtype_name(source.dtype, label)
            return _core.Table.in_memory(core.engine, label, dtype, array.shape, bytes_of(array))
        if isinstance(source, ArrayEntry):
            if source not in tables:
                tables[source] = self._stored(core, source, label)
            return tables[source]
        place = (source.path, source.offset, dtype_name(source.dtype, label), source.shape)
        if isinstance(source, TemporaryArray):
            # A table that was kept would keep the file's space.
            return _core.Table.in_file(core.engine, *place, True)
        if (key := (source, source.path.stat().st_ctime_ns)) not in tables:
            tables[key] = _core.Table.in_file(core.engine, *place, True)
        return tables[key]

    def _stored(self, core: _core.Graph, array: ArrayEntry, label: str) -> _core.Table:
        try:
            return core.table(json.dumps(array.as_json()))
        except MissingError:
            if Manifest.of(_core.Graph(core.engine, self.path)).has_file(array.path):
                raise
        raise DamagedError(
            f"{self.path}: {label} was replaced since the store was opened. Open it again."
        )
