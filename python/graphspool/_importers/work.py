"""Arrays that an importer writes to its work folder, and reads back, a piece at a time."""

import dataclasses
import importlib
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import FileArray
from .._base import DamagedError, check_room, memory_limit
from .._engine import Settings
from .spec import Context, Source

_ARROW = ("pyarrow.compute", "pyarrow.csv", "pyarrow.parquet")


def with_arrow_loaded(context: Context) -> Context:
    """Under `ulimit -v` or `-d`, the budget must come from what Arrow leaves."""
    if memory_limit() is None:
        return context
    # Arrow's own allocator would set a gigabyte of address space aside.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    check_room(*_ARROW)
    for name in _ARROW:
        importlib.import_module(name)
    engine = Settings.of(context.memory_bytes).engine()
    return dataclasses.replace(context, memory_bytes=engine.memory_bytes, engine=engine)


def new_path(context: Context, suffix: str = ".bin") -> Path:
    handle, path = tempfile.mkstemp(suffix, dir=context.work)
    os.close(handle)
    return Path(path).absolute()


def piece_bytes(context: Context) -> int:
    """How much to handle at once. A piece may be held in several forms at a time."""
    return min(max(context.memory_bytes // 64, 1 << 18), 8 << 20)


def row_ranges(context: Context, rows: int, row_bytes: int) -> Iterator[tuple[int, int]]:
    step = max(piece_bytes(context) // max(row_bytes, 1), 1)
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


def read_rows(array: Source, start: int = 0, stop: int | None = None) -> np.ndarray:
    if not isinstance(array, FileArray):
        return array[start:stop]
    stop = array.shape[0] if stop is None else min(stop, array.shape[0])
    rest, width = array.shape[1:], math.prod(array.shape[1:])
    if array.fortran and width > 1:
        lanes = [_read(array, at * array.shape[0] + start, stop - start) for at in range(width)]
        return np.stack(lanes, axis=1).reshape((stop - start, *rest), order="F")
    return _read(array, start * width, (stop - start) * width).reshape(stop - start, *rest)


def _read(array: FileArray, first: int, count: int) -> np.ndarray:
    offset = array.offset + first * array.dtype.itemsize
    found = np.fromfile(array.path, array.dtype, count, offset=offset)
    if len(found) < count:
        raise DamagedError(f"{array.path}: truncated while it was being read. Try again.")
    return found


def pieces(context: Context, array: Source) -> Iterator[np.ndarray]:
    for start, stop in row_ranges(context, array.shape[0], 8 * math.prod(array.shape[1:])):
        yield read_rows(array, start, stop)


def flatten_lone(array: Source) -> Source:
    """`[N, 1]` as `[N]`."""
    if array.shape[1:] != (1,):
        return array
    if not isinstance(array, FileArray):
        return array[:, 0]
    return FileArray(array.path, array.offset, array.dtype, array.shape[:1])


class Appender:
    """An array that grows at its end. It holds no file open, since a table may have thousands."""

    def __init__(self, context: Context, dtype: Any, row_shape: tuple[int, ...] = ()) -> None:
        self.context, self.path = context, new_path(context)
        self.dtype, self.row_shape, self.rows = np.dtype(dtype), row_shape, 0

    def add(self, rows: np.ndarray) -> None:
        if not self.rows:
            self.row_shape = rows.shape[1:]
        assert rows.shape[1:] == self.row_shape
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(rows, self.dtype).reshape(-1).view(np.uint8).data)
        self.rows += len(rows)

    def convert(self, dtype: Any) -> None:
        """Change the type of all that has been added, and of all that will be."""
        if self.dtype != dtype:
            old = self.array
            self.path, self.dtype, self.rows = new_path(self.context), np.dtype(dtype), 0
            for rows in pieces(self.context, old):
                self.add(rows)
            old.path.unlink()

    @property
    def array(self) -> FileArray:
        return FileArray(self.path, 0, self.dtype, (self.rows, *self.row_shape))


def id_range(context: Context, start: int, stop: int) -> FileArray:
    ids = Appender(context, np.int64)
    for first, last in row_ranges(context, stop - start, 8):
        ids.add(np.arange(start + first, start + last))
    return ids.array
