"""Tables of pandas, polars and Arrow, a slice of rows at a time."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ..._arrays import is_instance
from .cells import SAMPLE_ROWS
from .parquet import plain
from .schema import Frame


class FrameFile:
    delimiter = None
    comment_lines = 0

    def __init__(self, frame: Frame) -> None:
        self.path, self._rows = frame, frame.value
        self.notes: dict[str, None] = {}
        if is_instance(self._rows, "pandas", "DataFrame"):
            # An index counts as columns if it has a name.
            self._levels = [name for name in self._rows.index.names if name is not None]
            self._levels = [name for name in self._levels if name not in self._rows.columns]
            labels = [*self._levels, *self._rows.columns]
        elif is_instance(self._rows, "polars", "DataFrame"):
            labels = self._rows.columns
        else:
            labels = self._rows.schema.names
        self.names, self.width = list(map(str, labels)), len(labels)
        #: Whether a number that the user gives is a column's name.
        self.is_numbered = any(isinstance(label, int) for label in labels)

    def sample(self, column: int) -> pa.Array:
        return next((arrays[0] for arrays in self._slices([column], SAMPLE_ROWS)), _NO_CELLS)

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, Any, int]]:
        first, done = next(self._slices(columns, 64), []), 0
        rows = max(block_bytes * 64 // max(sum(array.nbytes for array in first), 512), 1)
        for arrays in self._slices(columns, rows):
            place = lambda row, done=done: f"{self.path}, row {done + row + 1}"  # noqa: E731
            done += len(arrays[0])
            yield dict(zip(columns, arrays, strict=True)), place, done

    def _slices(self, columns: list[int], rows: int) -> Iterator[list[pa.Array]]:
        if is_instance(self._rows, "pyarrow.dataset", "Dataset"):
            names = [self.names[at] for at in columns]
            options = {"batch_size": rows, "batch_readahead": 1, "fragment_readahead": 1}
            for batch in filter(len, self._rows.to_batches(columns=names, **options)):
                yield list(map(plain, batch.columns))
            return
        for start in range(0, len(self._rows), rows):
            arrays = (self._slice(at, start, start + rows) for at in columns)
            yield [
                plain(of.combine_chunks() if isinstance(of, pa.ChunkedArray) else of)
                for of in arrays
            ]

    def _slice(self, column: int, start: int, stop: int) -> Any:
        if is_instance(self._rows, "polars", "DataFrame"):
            series = self._rows.to_series(column)[start:stop]
            # Arrow has no such integers.
            return (series.cast(str) if str(series.dtype).endswith("128") else series).to_arrow()
        if not is_instance(self._rows, "pandas", "DataFrame"):
            return self._rows.column(column)[start:stop]
        if column < len(self._levels):
            values = self._rows.index[start:stop].get_level_values(self._levels[column]).to_series()
        else:
            values = self._rows.iloc[start:stop, column - len(self._levels)]
        try:
            return pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            # Objects of several types, such as ids of which some are numbers.
            return pa.array(list(map(str, values)), pa.string(), mask=values.isna().to_numpy())


_NO_CELLS = pa.array([], pa.string())
