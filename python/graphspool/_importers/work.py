"""Arrays that an importer writes to its work folder, and reads back, a piece at a time."""

import dataclasses
import importlib
import itertools
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import FileArray
from .._base import DamagedError, bar, check_room, memory_limit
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


def id_pieces(context: Context, offsets: Any, text: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A node type's original ids, some at a time: where each starts as int32, and their bytes."""
    for start, stop in row_ranges(context, offsets.shape[0] - 1, 32):
        bounds = read_rows(offsets, start, stop + 1).astype(np.int64)
        cuts = np.flatnonzero(np.diff(bounds[:-1] // piece_bytes(context))) + 1
        for first, last in itertools.pairwise([0, *cuts, stop - start]):
            own = bounds[first : last + 1]
            yield (own - own[0]).astype(np.int32), read_rows(text, int(own[0]), int(own[-1]))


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


def partition(context: Context, array: Source, parts: Source, count: int) -> list[FileArray]:
    """The rows of each of `count` parts, in order. `parts` has each row's, or -1 to drop it."""
    outs = [Appender(context, array.dtype, array.shape[1:]) for _ in range(count)]
    row_bytes = 32 + array.dtype.itemsize * math.prod(array.shape[1:])
    # With many parts, larger pieces keep the writes long.
    step = max(piece_bytes(context), context.memory_bytes // 16 * (count > 16)) // row_bytes + 1
    with bar("copying rows", array.shape[0], "rows") as progress:
        for start in range(0, array.shape[0], step):
            rows, own = (read_rows(of, start, start + step) for of in (array, parts))
            order = np.argsort(own, kind="stable")
            bounds = np.searchsorted(own[order], np.arange(count + 1))
            for at in np.flatnonzero(np.diff(bounds)):
                outs[at].add(rows[order[bounds[at] : bounds[at + 1]]])
            progress.update(len(rows))
    return [out.array for out in outs]


def scatter(
    context: Context,
    array: Source,
    places: Source,
    count: int,
    others: Callable[[int, int], np.ndarray],
) -> FileArray:
    """`count` rows, with those of `array` at `places`. `others(start, stop)` makes the rest."""
    row_bytes = 16 + 8 * math.prod(array.shape[1:])
    step = context.memory_bytes // 8 // row_bytes + 1
    windows = Appender(context, np.int32)
    for piece in pieces(context, places):
        windows.add(piece.astype(np.int64) // step)
    starts = range(0, count, step)
    parts = (partition(context, of, windows.array, len(starts)) for of in (array, places))
    out = Appender(context, array.dtype, array.shape[1:])
    for start, rows, own in zip(starts, *parts, strict=True):
        window = others(start, min(start + step, count))
        window[read_rows(own) - start] = read_rows(rows)
        out.add(window)
        rows.path.unlink()
    return out.array


def id_range(context: Context, start: int, stop: int) -> FileArray:
    ids = Appender(context, np.int64)
    for first, last in row_ranges(context, stop - start, 8):
        ids.add(np.arange(start + first, start + last))
    return ids.array
