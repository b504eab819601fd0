"""`Table`: a stream of cells, and what they mean."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ...._base import DamagedError, InputError
from ...work import Appender
from ..cells import Batch, Cells
from ..schema import Condition, Described, Ref
from . import ends, ids, kinds
from .filters import Filter, taken
from .stream import Stream
from .values import Values


class Table(Stream):
    #: What a row must pass.
    where: tuple[Condition, ...] = ()
    #: With `where`, 0 for each row that has passed and -1 for the others.
    verdicts: Appender | None = None

    def rows(self, columns: list[int], label: str = "reading") -> Iterator[Batch]:
        """The batches, without the rows that `where` leaves out."""
        if not self.where:
            yield from self.batches(columns, label)
            return
        filters = [Filter(self, condition) for condition in self.where]
        self.verdicts, kept, starts_file = Appender(self.context, np.int8), 0, False
        for batch in self.batches(columns + [of.column for of in filters], label):
            passes = np.logical_and.reduce([of.passes(batch) for of in filters])
            self.verdicts.add(passes - np.int8(1))
            starts_file |= batch[filters[0].column].starts_file
            if len(rows := np.flatnonzero(passes)):
                yield {at: taken(batch[at], rows, starts_file) for at in set(columns)}
                kept, starts_file = kept + len(rows), False
        self.note(f"`where` kept {kept:,} of {self.verdicts.rows:,} rows")

    def cell(self, column: int, row: int) -> tuple[Cells, int]:
        """Reads up to a row again, to report on it."""
        for batch in self.rows([column], "finding the line in"):
            if row < len(batch[column].values):
                return batch[column], row
            row -= len(batch[column].values)
        raise DamagedError(f"{self.source}: changed while it was being read. Try again.")

    def kind(self, column: int) -> str:
        """One of number, date, list, empty and text."""
        return kinds.kind_of(self, column)

    def is_timelike(self, column: int) -> bool:
        return kinds.is_timelike(self.names[column])

    def values(self, column: int, is_time: bool = False) -> Values:
        """What reads the column's cells as numbers."""
        return Values(self, column, kinds.kind_of(self, column, is_time))

    def ids(self, column: int) -> ids.Ids:
        """What reads the column's cells as ids."""
        return ids.Ids(self, column)

    def no_id(self, cells: Cells, at: int, remedy: str) -> InputError:
        return ids.no_id(cells, at, remedy)

    def categories(
        self, cells: Cells, separator: str | None, verbatim: bool
    ) -> tuple[np.ndarray, pa.Array]:
        """The row of every category in the cells, and its name."""
        return ids.names_in(cells, separator, verbatim)

    def ends(
        self,
        src: Ref | None,
        dst: Ref | None,
        others: list[Ref | None],
        described: Described | None = None,
    ) -> tuple[int, int]:
        """The columns of an edge's ends. Those that are not given are none of `others`."""
        return ends.find_ends(self, src, dst, others, described)

    def end_types(self, columns: tuple[int, int]) -> tuple[str, str] | None:
        """The node types that the ends' names give, or `None` if they are one."""
        return ends.end_types(*(self.names[at] for at in columns))

    def node_key(self, node_type: str) -> int:
        """The column of a node table's ids, where none is given."""
        return ends.find_key(self, node_type)
