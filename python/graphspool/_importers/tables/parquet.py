"""Parquet files, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base import DamagedError
from .cells import SAMPLE_ROWS

_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint8).reshape(256, 2)


class ParquetFile:
    delimiter = None
    comment_lines = 0

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: dict[str, None] = {}
        with self._open() as file:
            self.names: list[str] = file.schema_arrow.names
            self._uuids = {of.path for of in file.schema if of.logical_type.type == "UUID"}
        self.width = len(self.names)

    def _open(self) -> Any:
        import pyarrow.parquet

        try:
            # In nanoseconds, INT96 times after the year 2262 would wrap around.
            return pyarrow.parquet.ParquetFile(
                self.path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit="us"
            )
        except (pa.ArrowException, OSError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> DamagedError:
        cause = " ".join(str(error).split())[:200]
        return DamagedError(f"{self.path}: not readable as Parquet ({cause}). Write it again.")

    def sample(self, column: int) -> pa.Array:
        for arrays, *_ in self.read([column], 1 << 16):
            return arrays[column][:SAMPLE_ROWS]
        return pa.array([], pa.string())

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, Any, int]]:
        size, names = self.path.stat().st_size, [self.names[at] for at in columns]
        with self._open() as file:
            total, done = file.metadata.num_rows, 0
            try:
                # Encoded sizes say little of decoded ones, so the first rows are measured.
                first = next(file.iter_batches(64, columns=names, use_threads=False), None)
                rows = max(block_bytes * 64 // max(first.nbytes, 512), 1) if first else 1
                for batch in file.iter_batches(rows, columns=names, use_threads=False):
                    arrays = {
                        at: plain(batch.column(name), name in self._uuids)
                        for at, name in zip(columns, names, strict=True)
                    }
                    place = lambda row, done=done: f"{self.path}, row {done + row + 1}"  # noqa: E731
                    done += len(batch)
                    yield arrays, place, size * done // total
            except (pa.ArrowException, OSError, KeyError) as error:
                raise self._damaged(error) from None


def plain(array: pa.Array, is_uuid: bool = False) -> pa.Array:
    """Text of one type, UUIDs as text, and a tensor as the list of its numbers."""
    if pa.types.is_dictionary(array.type):
        is_view = str(array.type.value_type) == "string_view"
        array = (plain(array.dictionary) if is_view else array.dictionary).take(array.indices)
    name = getattr(array.type, "extension_name", None)
    if name in ("arrow.uuid", "arrow.fixed_shape_tensor"):
        array = array.storage
    if is_uuid or name == "arrow.uuid":
        return _uuids(array)
    as_text = str(array.type) in ("large_string", "string_view", "null")
    return array.cast(pa.string()) if as_text else array


def _uuids(array: pa.Array) -> pa.Array:
    data = np.frombuffer(array.buffers()[1] or b"", np.uint8, 16 * len(array), 16 * array.offset)
    digits = np.insert(_HEX[data].reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    buffers = [None, pa.py_buffer(np.ascontiguousarray(digits))]
    text = pa.Array.from_buffers(pa.binary(36), len(array), buffers).cast(pa.binary())
    return pc.if_else(array.is_valid(), text.cast(pa.string()), None)
