"""Copies of a `Data`'s columns for the engine to write a spool from."""

import dataclasses

from .._arrays import bytes_of
from .._base import StorageError
from .._graph import Column, Source, TemporaryArray
from .request import Lookup, Request


def frozen(request: Request) -> list[Lookup]:
    """The request's lookups. Copies go to scratch once they take a quarter of the budget."""
    store, copies = request.graph._store, {}
    room = store.core.engine.memory_bytes // 4
    for lookup in sorted(request.taken, key=lambda lookup: lookup.column.nbytes):
        column = lookup.column
        if id(column._source) not in copies:
            room -= column.nbytes
            source = column._source if room >= 0 else _in_scratch(column)
            copies[id(column._source)] = Column(store, source, column._label)
    return [
        dataclasses.replace(of, column=copies[id(of.column._source)]) if of in request.taken else of
        for of in request.lookups
    ]


def _in_scratch(column: Column) -> Source:
    folder = column._store.core.engine.temporary_folder()
    path = folder.path / "rows.bin"
    try:
        with path.open("wb") as file:
            for chunk in column._chunks():
                file.write(bytes_of(chunk).data)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"{path}: cannot write a copy of {column._label}: {error.strerror}. Free some space, "
            "or point scratch= at another disk."
        ) from None
    return TemporaryArray(path, 0, column.dtype, column.shape, folder=folder)
