"""The rows that pass a description's `where`."""

import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...._base import InputError
from ..cells import Batch, Cells, is_text, typed_as_text
from ..schema import Condition, seconds
from .kinds import kind_of, trimmed
from .stream import Stream
from .values import Values

_BOUNDS = {"min": np.greater_equal, "max": np.less_equal, "below": np.less}


class Filter:
    """Text is compared with text, and numbers and dates with what the cells are read as."""

    def __init__(self, table: Stream, condition: Condition) -> None:
        self.test, self.wanted = condition.test, list(map(seconds, condition.values))
        self.column, self.values = table.column(condition.column), None
        if not isinstance(self.wanted[0], str):
            kind = kind_of(table, self.column, isinstance(condition.values[0], datetime.date))
            if kind == "list":
                raise InputError(
                    f"{table.source}: {condition.column!r} holds lists, which `where` cannot "
                    "compare. Name another column."
                )
            self.values = Values(table, self.column, kind)

    def passes(self, batch: Batch) -> np.ndarray:
        cells = batch[self.column]
        if self.values is None:
            text = trimmed(cells.values) if is_text(cells.values) else typed_as_text(cells, "text")
            found = pc.is_in(text.fill_null(""), pa.array(self.wanted)).to_numpy(False)
        else:
            read = self.values.read(cells)
            numbers, compare = read.fill_null(0).to_numpy(), _BOUNDS.get(self.test, np.equal)
            found = np.zeros(len(read), bool)
            for value in self.wanted:
                found |= compare(numbers, value)
            found &= read.is_valid().to_numpy(False)
        return np.asarray(~found if self.test == "not" else found)


def taken(cells: Cells, rows: np.ndarray, starts_file: bool) -> Cells:
    """Some of the rows, which still say where they were."""
    place = lambda at: cells.place(int(rows[at]))  # noqa: E731
    return Cells(cells.values.take(rows), cells.name, cells.delimiter, place, starts_file)
