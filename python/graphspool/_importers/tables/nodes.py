"""A node table: its ids, and its columns in the order of the nodes."""

import dataclasses
import math
from functools import partial

import numpy as np

from ... import _core
from ..._arrays import FileArray
from ..._graph import InnerColumn
from ..like import old_columns
from ..spec import GraphSpec, Source
from ..work import Appender, new_path, pieces, row_ranges, scatter
from .cells import buffers
from .columns import Categories, Gatherer, split_rows
from .numbering import Mentions, Numbering, Opener, is_empty
from .schema import NodeTable, SplitFile


class NodeRows:
    def __init__(self, plan: NodeTable, nodes: Numbering, open_table: Opener) -> None:
        self.nodes, self.context, self.count = nodes, nodes.context, 0
        refs = [plan.id, *plan.fields.refs()]
        self.table = table = open_table(plan.file, plan.reading, refs, plan.where)
        self.key = table.node_key(plan.name) if plan.id is None else table.column(plan.id)
        nodes.listed_in = table.source
        old = old_columns(self.context.like, plan.name)
        self.gatherer = Gatherer(table, plan.fields, [self.key], False, old)
        self.split: tuple[Mentions, Categories] | None = None
        if isinstance(split := plan.fields.split, SplitFile):
            key = plan.id if split.id is None else split.id
            other = open_table(split.file, plan.reading, [key, split.column], ())
            column = other.node_key(plan.name) if key is None else other.column(key)
            members = Mentions(other, column, nodes, adds=False)
            self.split = members, Categories(other, other.column(split.column), 64)
        self.mapper, self.mentions = nodes.mapper, None
        if nodes.old_count:
            # The old nodes have their numbers, so these rows only mention nodes, and a mapper of
            # their own finds those that repeat.
            folder = new_path(self.context).with_suffix(".ids")
            self.mapper = _core.IdMapper(self.context.engine, folder, nodes.memory_bytes)
            self.mentions = Mentions(table, self.key, nodes, adds=True)

    def read(self) -> None:
        ids = self.table.ids(self.key)
        for batch in self.table.rows(self.gatherer.columns):
            text = ids.read(batch[self.key])
            if (empty := is_empty(text)).any():
                raise self.table.no_id(batch[self.key], int(empty.argmax()), "Give the node one.")
            self.mapper.declare(*buffers(text))
            if self.mentions:
                self.mentions.push(text)
            self.gatherer.add(batch)
            self.count += len(text)
        if self.split:
            members, names = self.split
            for batch in members.table.rows([members.column, names.column]):
                members.push(members.ids.read(batch[members.column]))
                names.add(batch)

    def finish(self, graph: GraphSpec) -> None:
        spec, table, old_count = graph.nodes[self.nodes.name], self.table, self.nodes.old_count
        numbers, repeat, lacking = None, self.nodes.repeat, 0
        if self.mentions:
            numbers, repeat = self.mentions.numbers(), self.mapper.finish(0)[1]
            known = sum(int((of < old_count).sum()) for of in pieces(self.context, numbers))
            lacking = old_count - known
        if repeat:
            (before, at), (cells, again) = (table.cell(self.key, row) for row in repeat)
            cause = f"is an id already ({before.place(at)}). Keep one of the rows."
            raise cells.error(again, cause)
        count = spec.count or 0
        if added := count - self.count - lacking:
            table.note(f"added {added:,} nodes that only edges name, with zeros for features")
        if lacking:
            table.note(f"{lacking:,} old nodes have no row: they keep their values, in no split")
        columns, codes = self.gatherer.finish()
        if names := self.gatherer.names():
            graph.attributes.setdefault("names", {})[self.nodes.name] = names
        spec.splits = self.gatherer.splits(self.count, columns.get("time"), codes, numbers)
        for name, array in columns.items():
            is_class = name == "y" or isinstance(self.gatherer.parts[name], Categories)
            blank = 0 if not is_class else np.nan if array.dtype.kind == "f" else -1
            if numbers is None:
                spec.columns[name] = self._padded(array, added, blank)
            else:
                old = self._old_rows(name, array, blank) if lacking else None
                others = partial(_other_rows, array, blank, old)
                spec.columns[name] = scatter(self.context, array, numbers, count, others)
        if self.split:
            members, split_names = self.split
            if (row := members.first_unknown()) is not None:
                raise members.unknown(row, "Remove the row, or add the node.")
            parts = pieces(self.context, split_names.finish())
            spec.splits = split_rows(self.context, parts, split_names.names(), members.numbers())

    def _old_rows(self, name: str, array: Source, blank: float) -> InnerColumn | None:
        old = self.gatherer.old.get(name)
        if old and old.rows is not None and old.rows.shape[1:] == array.shape[1:]:
            return old.rows
        self.table.note(f"the old store lacks their {name} as it was imported, so it is {blank}")
        return None

    def _padded(self, array: Source, rows: int, blank: float) -> Source:
        row_shape = array.shape[1:]
        if not rows:
            return array
        if not (isinstance(array, FileArray) and array.path.parent == self.context.work):
            copy = Appender(self.context, array.dtype, row_shape)  # The array is the user's.
            for piece in pieces(self.context, array):
                copy.add(piece)
            array = copy.array
        with array.path.open("ab") as file:
            for start, stop in row_ranges(self.context, rows, 8 * math.prod(row_shape)):
                file.write(np.full((stop - start, *row_shape), blank, array.dtype).tobytes())
        return dataclasses.replace(array, shape=(array.shape[0] + rows, *row_shape))


def _other_rows(
    array: Source, blank: float, old: InnerColumn | None, start: int, stop: int
) -> np.ndarray:
    """For the nodes that have no row in their table."""
    rows = np.full((stop - start, *array.shape[1:]), blank, array.dtype)
    if old is not None and start < len(old):
        rows[: len(old) - start] = old[start:stop]
    return rows
