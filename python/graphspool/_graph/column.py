"""`Column`, and the side of it that the rest of the package works with."""

import math
from collections.abc import Generator
from typing import Any

import numpy as np

from .. import _core
from .._arrays import LiveArray, Rows, read_rows
from .._base import is_bfloat16, named_dtype, native
from .._engine import ArrayEntry, PerProcess, chunks
from .store import Source, Store, unpickled_source

#: A chunk is held as it was read and as numbers, beside the one before.
_COPIES = 4


class InnerColumn(Rows):
    """Any array that a graph's engine may read, with a label for messages."""

    def __init__(self, store: Store, source: Source, label: str) -> None:
        self.store, self.source, self._label = store, source, label
        if isinstance(source, ArrayEntry):
            self.shape, self.dtype = source.shape, named_dtype(source.dtype)
        else:
            self.shape, self.dtype = source.shape, native(source.dtype)
        self._opened: PerProcess[_core.Table] = PerProcess()

    @property
    def label(self) -> str:
        return self._label

    def table(self) -> _core.Table:
        return self._opened.get(lambda: self.store.table(self.source, self._label))

    def add_checksums(self) -> None:
        """Have scattered reads checked also in a store of version 1, at the cost of one pass."""
        if isinstance(self.source, ArrayEntry):
            self.store.core.add_checksums(self.table())

    def chunks(self, extra_row_bytes: int = 0) -> Generator[np.ndarray, None, None]:
        """All rows, within the budget. `extra_row_bytes` is what the caller makes of each."""
        row_bytes = _COPIES * math.prod(self.shape[1:]) * self.itemsize + extra_row_bytes
        for rows in chunks(self.store.engine, len(self), row_bytes):
            yield self[rows]

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        if isinstance(self.source, LiveArray):
            return self.source.read(rows)
        return read_rows(self.table(), rows, np.empty((len(rows), *self.shape[1:]), self.dtype))


class Column(Rows):
    """What `graph.column()` gives: rows that are read on demand, and indexed as in numpy.

    Attributes:
        shape, dtype, ndim, size, itemsize, nbytes: as in numpy.
        names: from tables, what each class number or each place in a row stands for; or None.
        derivation: how `derive` made it, or None.

    Example:
        >>> labels = graphspool.open("papers.gs").column("y")
        >>> labels[[0, 3]], labels.names
        (array([0, 1]), ['art', 'law'])
    """

    #: From tables: what each class number, or each place in a row, stands for.
    names: list[str] | None = None
    #: From `derive`: how it was made, with `shift` and `scale` if it was scaled, and `error` if
    #: it was quantised.
    derivation: dict[str, Any] | None = None

    def __init__(self, inner: InnerColumn) -> None:
        self._inner, self._label = inner, inner.label
        self.shape, self.dtype = inner.shape, inner.dtype

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_inner" not in state:  # as the first release pickled it
            source = unpickled_source(state.pop("_source"))
            state["_inner"] = InnerColumn(state.pop("_store"), source, state["_label"])
        self.__dict__.update(state)

    def __repr__(self) -> str:
        dtype = "bfloat16" if is_bfloat16(self.dtype) else self.dtype
        parts = [self._label.removeprefix("column "), f"dtype={dtype}", f"shape={self.shape}"]
        if self.names is not None:
            shown = ", ".join(map(repr, self.names[:6])) + ", ..." * (len(self.names) > 6)
            parts.append(f"names=[{shown}]")
        if made := self.derivation:
            parts.append(f"derived={made['operation']}({made['column']})")
        return f"Column({', '.join(parts)})"

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        return self._inner._read(rows)


def inner_column(column: Column) -> InnerColumn:
    return column._inner
