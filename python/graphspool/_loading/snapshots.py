"""Copies of a `Data`'s columns for the engine to write a spool from."""

import dataclasses

from .._arrays import bytes_of
from .._base import StorageError
from .._graph import InnerColumn, Source, TemporaryArray
from .request import Lookup, Request


def frozen(request: Request) -> list[Lookup]:
    """The request's lookups. Copies go to scratch once they take a quarter of the budget."""
    store, copies = request.graph.store, {}
    room = store.engine.memory_bytes // 4
    for lookup in sorted(request.taken, key=lambda lookup: lookup.column.nbytes):
        column = lookup.column
        if id(column.source) not in copies:
            room -= column.nbytes
            source = column.source if room >= 0 else _in_scratch(column)
            copies[id(column.source)] = InnerColumn(store, source, column.label)
    taken = set(request.taken)
    return [
        dataclasses.replace(of, column=copies[id(of.column.source)]) if of in taken else of
        for of in request.lookups
    ]


def _in_scratch(column: InnerColumn) -> Source:
    folder = column.store.engine.temporary_folder()
    path = folder.path / "rows.bin"
    try:
        with path.open("wb") as file:
            for chunk in column.chunks():
                file.write(bytes_of(chunk).data)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(
            f"{path}: cannot write a copy of {column.label}: {error.strerror}. Free some space, "
            "or point scratch= at another disk."
        ) from None
    return TemporaryArray(path, 0, column.dtype, column.shape, folder=folder)
