"""The numbers of one node type's ids, and the columns that mention them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import _core
from ..._arrays import FileArray, describe
from ..._base import InputError
from ..._graph import KIND, OFFSETS, ORDER, TEXT, InnerColumn
from ..spec import Context, GraphSpec, NodeSpec
from ..work import id_pieces, new_path, read_rows, row_ranges
from .cells import buffers
from .lookalikes import lookalikes
from .reader import Table
from .schema import Condition, Reading, Ref, TableSource

#: The number of a mention that is no node.
UNKNOWN = np.uint32(2**32 - 1)
#: Opens a table, given the columns that the user has named in it, and what its rows must pass.
Opener = Callable[[TableSource, Reading, list[Ref | None], tuple[Condition, ...]], Table]


class Numbering:
    """The nodes of an old store come first, then a table's, and then those that are only named."""

    def __init__(self, name: str, context: Context, memory_bytes: int) -> None:
        self.name, self.context, self.memory_bytes = name, context, memory_bytes
        self.folder = new_path(context).with_suffix(".ids")
        self.mapper = _core.IdMapper(context.engine, self.folder, memory_bytes)
        self.outputs = 0
        old = context.like
        self.old_count = old.count(name) if old is not None and old.has_node_type(name) else 0
        #: The table that lists all the nodes, if one does.
        self.listed_in: TableSource | None = None
        #: The ids from 1 to this are nodes.
        self.range = 0
        #: Once it is finished: two rows that declare the same id.
        self.repeat: tuple[int, int] | None = None

    def new_output(self) -> int:
        self.outputs += 1
        return self.outputs - 1

    def array(self, name: str, dtype: Any) -> FileArray:
        return describe(self.folder / name, dtype)

    def start(self) -> None:
        if (old := self.context.like) is not None and self.old_count:
            extras = old.node_entry(self.name).extras
            offsets, text = (InnerColumn(old.store, extras[of], of) for of in (OFFSETS, TEXT))
            for ids in id_pieces(self.context, offsets, text):
                self.mapper.declare(*ids)
        unread = self.new_output() if self.old_count and self.range else None
        for start, stop in row_ranges(self.context, self.range, 32):
            ids = buffers(pa.array(np.arange(start + 1, stop + 1)).cast(pa.string()))
            if unread is None:
                self.mapper.declare(*ids)
            else:
                self.mapper.mention(unread, True, *ids)

    def finish(self, spec: GraphSpec) -> None:
        count, self.repeat, kind = self.mapper.finish(self.outputs)
        nodes = spec.nodes[self.name] = NodeSpec(count)
        files = {TEXT: ("text", "u1"), OFFSETS: ("offsets", "u8"), ORDER: ("order", "u4")}
        nodes.extras = {name: self.array(*file) for name, file in files.items()}
        spec.attributes.setdefault(KIND, {})[self.name] = kind
        whose = f" of {self.name!r}" if spec.typed else ""
        if self.context.like is not None:
            added = count - self.old_count
            spec.notes.append(f"kept {self.old_count:,} node numbers{whose}, and added {added:,}")
        if pairs := lookalikes(self.context, nodes.extras[OFFSETS], nodes.extras[TEXT]):
            spec.notes.append(
                f"{len(pairs):,} ids{whose} differ from another only by a no-break space, and are "
                f"nodes of their own: {pairs[0][0]!r} and {pairs[0][1]!r}"
            )


class Mentions:
    """A column that refers to nodes of one type."""

    def __init__(self, table: Table, column: int, nodes: Numbering, adds: bool) -> None:
        self.table, self.column, self.nodes, self.adds = table, column, nodes, adds
        self.ids, self.output = table.ids(column), nodes.new_output()

    def push(self, text: pa.Array, skip: np.ndarray | None = None) -> None:
        """The rows to `skip` are given the empty id, which is never a node."""
        if skip is not None and skip.any():
            text = pc.if_else(pa.array(skip), "", text)
        self.nodes.mapper.mention(self.output, self.adds, *buffers(text))

    def numbers(self) -> FileArray:
        return self.nodes.array(f"nodes-{self.output}", np.uint32)

    def first_unknown(self, among: FileArray | None = None) -> int | None:
        """`among` is a mask of the rows to look at."""
        numbers = self.numbers()
        for start, stop in row_ranges(self.table.context, numbers.shape[0], 8):
            is_unknown = read_rows(numbers, start, stop) == UNKNOWN
            if among is not None:
                is_unknown &= read_rows(among, start, stop)
            if is_unknown.any():
                return start + int(is_unknown.argmax())
        return None

    def unknown(self, row: int, remedy: str) -> InputError:
        cells, at = self.table.cell(self.column, row)
        if not str(cells.values[at].as_py()).isascii():
            remedy += (
                " If it seems to be there, look for a no-break space, and save both files in one "
                "Unicode form (NFC)."
            )
        there = self.nodes.listed_in or f"the size line, 1 to {self.nodes.range:,}"
        return cells.error(at, f"is not among the ids of {there}. {remedy}")


def is_empty(text: pa.Array) -> np.ndarray:
    return np.diff(buffers(text)[0]) == 0
