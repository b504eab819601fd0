"""`Table`: a stream of cells, and what they mean."""

import numpy as np
import pyarrow as pa

from ...._base import InputError
from ..cells import Cells
from ..schema import Ref
from . import ends, ids, kinds
from .stream import Stream
from .values import Values


class Table(Stream):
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
        self, src: Ref | None, dst: Ref | None, others: list[Ref | None], is_described: bool = False
    ) -> tuple[int, int]:
        """The columns of an edge's ends. Those that are not given are none of `others`."""
        return ends.find_ends(self, src, dst, others, is_described)

    def end_types(self, columns: tuple[int, int]) -> tuple[str, str] | None:
        """The node types that the ends' names give, or `None` if they are one."""
        return ends.end_types(*(self.names[at] for at in columns))

    def node_key(self, node_type: str) -> int:
        """The column of a node table's ids, where none is given."""
        return ends.find_key(self, node_type)
