"""A layer's input and output rows, in order."""

import io
import math
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ... import _core
from ..._arrays import Array, Rows, bytes_of, file_behind, is_plain
from ..._base import is_storable
from ..._graph import InnerColumn, InnerGraph, TemporaryArray
from ..._jobs import is_on_disk


def row_bytes(array: Any) -> int:
    return math.prod(array.shape[1:]) * array.dtype.itemsize


def widest(arrays: list[Any]) -> int:
    return max((math.prod(array.shape[1:]) for array in arrays), default=1)


def as_column(graph: InnerGraph, array: Array) -> Any:
    """As one of the graph's own, if its engine can read the file."""
    file = file_behind(array)
    if not (is_plain(file) and is_storable(file.dtype)):
        return array
    source = TemporaryArray(file.path, file.offset, file.dtype, file.shape)
    return InnerColumn(graph.store, source, str(file.path))


def part_of(array: Any, start: int, stop: int) -> np.ndarray:
    """A copy, which a layer may write into. Some arrays take only ids."""
    return array[slice(start, stop) if isinstance(array, Rows) else np.arange(start, stop)]


def parts_of(array: Any, step: int) -> Generator[np.ndarray, None, None]:
    """All rows. The next part of a file is read while the caller has the one before."""
    count = array.shape[0]
    bounds = ((start, min(start + step, count)) for start in range(0, count, step))
    if count <= step or not is_on_disk(array):
        yield from (part_of(array, *of) for of in bounds)
        return
    with ThreadPoolExecutor(2, "gs-ahead") as pool:
        pending = []
        for of in bounds:
            pending.append(pool.submit(part_of, array, *of))
            if len(pending) > 2:
                yield pending.pop(0).result()
        while pending:
            yield pending.pop(0).result()


@contextmanager
def npy_file(
    engine: _core.Engine, path: Path, dtype: np.dtype, shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that appends rows to a `.npy`, past the page cache. The end syncs it."""
    path.parent.mkdir(exist_ok=True)
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)

    def append(rows: np.ndarray) -> None:
        assert rows.shape[1:] == shape[1:]
        file.append(bytes_of(np.ascontiguousarray(rows, dtype)))

    with closing(file := _core.Writer(engine, path, "uint8", None)):
        file.append(np.frombuffer(header.getvalue(), np.uint8))
        yield append
        file.finish((header.tell() + math.prod(shape) * dtype.itemsize,))
