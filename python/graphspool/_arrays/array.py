"""`Array`: in place of `np.memmap`, for rows that are read from all over a large file."""

import math
from typing import Any

import numpy as np

from .. import _core
from .._base import DamagedError, InputError, PathLike, absolute, one_of, whole_number
from .._engine import PerProcess, Settings
from .indexing import Rows, bytes_of
from .npy import FileArray, describe

_ENGINE: PerProcess[_core.Engine] = PerProcess()


class Array(Rows):
    """A read-only array in a `.npy` or a raw file, indexed as numpy's arrays are.

    Rows are read directly, many at a time, with no page cache and no read-ahead. The arguments are
    those of `np.memmap` and `np.load`. It pickles, and works in forked DataLoader workers.

    Args:
        filename: the file's path.
        dtype, shape: needed for a file with no header. One length in `shape` may be -1.
        mode, mmap_mode: only "r".
        offset: how many bytes to skip at the start of the file.
        order: "C" or "F", for a file with no header. "F" costs a read for each element.

    Example:
        >>> np.save("features.npy", np.arange(8).reshape(4, 2))
        >>> graphspool.Array("features.npy")[[3, 0]].tolist()
        [[6, 7], [0, 1]]
    """

    def __init__(
        self,
        filename: PathLike,
        dtype: Any = None,
        mode: str = "r",
        offset: int = 0,
        shape: int | tuple[int, ...] | None = None,
        order: str = "C",
        *,
        mmap_mode: str = "r",
    ) -> None:
        if isinstance(dtype, str) and dtype in ("r", "r+", "w+", "c"):  # np.load's second argument
            dtype, mmap_mode = None, dtype
        if {mode, mmap_mode} - {"r", "readonly"}:
            raise InputError(f"{filename}: an Array only reads. Open it with mode='r'.")
        fortran = one_of(order, "order", ["C", "F"]) == "F"
        offset = whole_number(offset, "offset", 0)
        self._file = describe(absolute(filename), dtype, shape, offset, fortran)
        if not self._file.shape:
            raise InputError(f"{filename}: holds a single value and no rows. Use np.load.")
        self._has_header = self._file.offset != offset
        self.filename = self._file.path
        self.shape, self.dtype = self._file.shape, self._file.dtype
        self._label = str(self.filename)
        self._width = math.prod(self.shape[1:])
        self._scattered = self._file.fortran and self._width > 1
        self._table: PerProcess[_core.Table] = PerProcess()
        self._table.get(self._open)

    def _open(self) -> _core.Table:
        if self._has_header and describe(self.filename) != self._file:
            raise DamagedError(f"{self.filename}: replaced since it was opened. Open it again.")
        # In Fortran order only single elements lie together.
        rows, width = (self.size, 1) if self._scattered else (len(self), self._width)
        engine, file = _ENGINE.get(lambda: Settings.of().engine()), self._file
        shape = (rows, width * self.itemsize)
        return _core.Table.in_file(engine, file.path, file.offset, "uint8", shape, False)

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        table, shape = self._table.get(self._open), (len(rows), *self.shape[1:])
        if not self._scattered:
            return read_rows(table, rows, np.empty(shape, self.dtype))
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        strips = np.empty((self._width, len(ids)), self.dtype)
        step = max(1, (1 << 20) // max(1, len(ids)))
        for first in range(0, self._width, step):
            starts = np.arange(first, min(first + step, self._width))[:, None] * len(self)
            read_rows(table, (starts + ids).reshape(-1), strips[first : first + step])
        return np.ascontiguousarray(strips.reshape(shape[::-1]).T)


def file_behind(array: Array) -> FileArray:
    return array._file


def read_rows(table: _core.Table, rows: np.ndarray | range, out: np.ndarray) -> np.ndarray:
    if isinstance(rows, range):
        table.read_range(rows.start, rows.stop, bytes_of(out))
    else:
        table.read(rows, bytes_of(out))
    return out
