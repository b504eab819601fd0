"""Rows for all nodes of a type or for some, and temporary files of them."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._arrays import LiveArray, bytes_of
from .._base import InputError, dtype_name, named_dtype, native, spelling
from .._graph import InnerColumn, InnerGraph, Store, TemporaryArray
from .node_sets import NodeSet


@dataclass(frozen=True)
class Matrix:
    """A row for each of `nodes`, in the order of their ids. All other nodes' rows are zero."""

    #: An `InnerColumn`, or anything else that is indexed as numpy's arrays are.
    rows: Any
    #: `None` is all of them.
    nodes: NodeSet | None = None

    @classmethod
    def of(cls, value: Any) -> "Matrix":
        return value if isinstance(value, Matrix) else cls(value)

    def take(self, ids: np.ndarray) -> np.ndarray:
        """The rows of these nodes."""
        if self.nodes is None:
            return self.rows[np.asarray(ids, np.int64)]
        places = self.nodes.places(ids)
        out = np.zeros((len(places), *self.rows.shape[1:]), self.rows.dtype)
        out[places >= 0] = self.rows[places[places >= 0]]
        return out


def is_on_disk(rows: Any) -> bool:
    """Whether the engine can read them where they are."""
    return isinstance(rows, InnerColumn) and not isinstance(rows.source, np.ndarray | LiveArray)


class _Written(InnerColumn):
    """Its table knows its checksums."""

    def __init__(self, store: Store, source: TemporaryArray, table: _core.Table) -> None:
        super().__init__(store, source, str(source.path))
        self._table = table

    def table(self) -> _core.Table:
        return self._table


class MatrixWriter:
    #: Once all rows have been written.
    matrix: Matrix

    def __init__(self, store: Store, shape: tuple[int, ...], dtype: Any) -> None:
        self._store, folder = store, store.engine.temporary_folder()
        dtype = native(dtype) if isinstance(dtype, np.dtype) else named_dtype(spelling(dtype))
        self.path, self._dtype = folder.path / "rows.bin", dtype_name(dtype, "a matrix")
        self._source = TemporaryArray(self.path, 0, dtype, tuple(map(int, shape)), folder=folder)
        self._width, self._written = math.prod(shape[1:]), 0
        self._file = _core.Writer(
            store.engine, self.path, self._dtype, self._width * dtype.itemsize
        )

    def append(self, rows: np.ndarray) -> None:
        """Numbers of another type are converted."""
        assert rows.shape[1:] == self._source.shape[1:]
        rows = np.ascontiguousarray(rows, native(rows.dtype))
        if (given := dtype_name(rows.dtype, "a matrix")) == self._dtype:
            self._file.append(bytes_of(rows))
        elif "float" not in self._dtype:
            self._file.append(bytes_of(rows.astype(self._source.dtype)))
        elif (at := self._file.append_rounded(bytes_of(rows), given)) is not None:
            raise InputError(
                f"{self._store.path}: row {self._written + at // self._width} of a result is too "
                f"large for {self._dtype}. Choose a wider dtype, or scale the column first."
            )
        self._written += len(rows)

    def finish(self, nodes: NodeSet | None) -> None:
        assert self._written == self._source.shape[0]
        table = self._file.finish(self._source.shape)
        self.matrix = Matrix(_Written(self._store, self._source, table), nodes)

    def close(self) -> None:
        self._file.close()


@contextmanager
def new_matrix(
    graph: InnerGraph, shape: tuple[int, ...], dtype: Any, nodes: NodeSet | None = None
) -> Iterator[MatrixWriter]:
    """A file in scratch for the block to fill. It lasts as long as the writer's `matrix` does."""
    with closing(MatrixWriter(graph.store, shape, dtype)) as writer:
        yield writer
        writer.finish(nodes)
