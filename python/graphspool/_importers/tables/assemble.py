"""From tables to a graph: one pass over each, then the numbering of all ids, then the arrays."""

import dataclasses
import os
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import _core
from ..._arrays import FileArray, describe
from ..._base import InputError, bar
from ..._graph import KIND, OFFSETS, ORDER, TEXT, InnerColumn
from ..like import OldColumn, check_types, old_columns
from ..spec import Context, GraphSpec, NodeSpec, RelationSpec, Source
from ..work import Appender, id_pieces, new_path, pieces, read_rows, row_ranges, scatter
from .cells import Ids, buffers, no_id
from .columns import Categories, Gatherer, split_rows
from .schema import EdgeTable, NodeTable, Schema, SplitFile
from .table import Batch, Table

_UNKNOWN = np.uint32(2**32 - 1)


class _NodeType:
    def __init__(self, name: str, context: Context, memory_bytes: int) -> None:
        self.name, self.folder = name, new_path(context).with_suffix(".ids")
        self.mapper = _core.IdMapper(context.engine, self.folder, memory_bytes)
        self.outputs = self.declared = 0
        #: The node table, if there is one, and its column of ids.
        self.source: tuple[Table, int] | None = None
        self.gatherer: Gatherer | None = None
        self.split: tuple[_Mentions, Categories] | None = None
        #: How many nodes the old store has. They are numbered first, so the table's rows are then
        #: only mentions, and a mapper of its own finds those that repeat.
        self.old_count = 0
        self.rows: tuple[_Mentions, _core.IdMapper] | None = None

    def declare_old(self, context: Context) -> None:
        if (old := context.like) is not None and old.has_node_type(self.name):
            self.old_count, extras = old.count(self.name), old.node_entry(self.name).extras
            offsets, text = (InnerColumn(old.store, extras[of], of) for of in (OFFSETS, TEXT))
            for ids in id_pieces(context, offsets, text):
                self.mapper.declare(*ids)

    def array(self, name: str, dtype: Any) -> FileArray:
        return describe(self.folder / name, dtype)


class _Mentions:
    """A column that refers to nodes of one type."""

    def __init__(self, table: Table, column: int, nodes: _NodeType, adds: bool) -> None:
        self.table, self.column, self.nodes, self.adds = table, column, nodes, adds
        self.ids, self.output = Ids(table, column), nodes.outputs
        nodes.outputs += 1

    def push(self, text: pa.Array, skip: np.ndarray | None = None) -> None:
        """The rows to `skip` are given the empty id, which is never a node."""
        if skip is not None and skip.any():
            text = pc.if_else(pa.array(skip), "", text)
        self.nodes.mapper.mention(self.output, self.adds, *buffers(text))

    def numbers(self) -> FileArray:
        return self.nodes.array(f"nodes-{self.output}", np.uint32)

    def unknown(self, row: int, remedy: str) -> InputError:
        cells, at = self.table.cell(self.column, row)
        assert self.nodes.source is not None
        if not str(cells.values[at].as_py()).isascii():
            remedy += " If it seems to be there, save both files in one Unicode form (NFC)."
        return cells.error(at, f"is not among the ids of {self.nodes.source[0].source}. {remedy}")


@dataclass
class _Edges:
    plan: EdgeTable
    table: Table
    ends: dict[tuple[int, str], _Mentions] = field(default_factory=dict)
    relations: list[tuple[_Mentions, _Mentions, Gatherer]] = field(default_factory=list)
    rows: int = 0


def _is_empty(text: pa.Array) -> np.ndarray:
    return np.diff(buffers(text)[0]) == 0


def _old_rows(old: OldColumn | None, array: Source) -> InnerColumn | None:
    rows = old.rows if old else None
    return rows if rows is not None and rows.shape[1:] == array.shape[1:] else None


def _other_rows(
    array: Source, blank: float, old: InnerColumn | None, start: int, stop: int
) -> np.ndarray:
    """For the nodes that have no row in their table."""
    rows = np.full((stop - start, *array.shape[1:]), blank, array.dtype)
    if old is not None and start < len(old):
        rows[: len(old) - start] = old[start:stop]
    return rows


def assemble(schema: Schema, context: Context, opened: Table | None = None) -> GraphSpec:
    """`opened` is the schema's only table, if that is open already."""
    return _Assembly(schema, context, opened).run()


class _Assembly:
    def __init__(self, schema: Schema, context: Context, opened: Table | None) -> None:
        self.schema, self.context, self.opened = schema, context, opened
        self.spec = GraphSpec(schema.typed, {}, {})
        self.tables: list[Table] = []
        names = [table.name for table in schema.nodes]
        names += [end for table in schema.edges for r in table.relations for end in r.name[::2]]
        if context.like is not None:
            check_types(context.like, schema.typed, dict.fromkeys(names), has_ids=True)
            names = context.like.node_types + names
        mappers = len(set(names)) + len(schema.nodes) * (context.like is not None)
        self.share = context.memory_bytes // 2 // mappers
        self.types = {name: _NodeType(name, context, self.share) for name in dict.fromkeys(names)}

    def run(self) -> GraphSpec:
        # Every table is opened before any is read, so that a wrong name shows at once.
        nodes = [self.open_nodes(plan) for plan in self.schema.nodes]
        edges = [self.open_edges(plan) for plan in self.schema.edges]
        for node_type in self.types.values():
            node_type.declare_old(self.context)
        for node_type in nodes:
            self.read_nodes(node_type)
        for table in edges:
            self.read_edges(table)
        pa.default_memory_pool().release_unused()
        found = {name: kind.mapper.finish(kind.outputs) for name, kind in self.types.items()}
        for name, numbering in found.items():
            self.finish_nodes(self.types[name], *numbering)
        for table in edges:
            self.finish_edges(table)
        notes = [f"{t.source.name}: {note}" for t in self.tables for note in t.summary()]
        self.spec.notes = list(dict.fromkeys(notes)) + self.spec.notes
        pa.default_memory_pool().release_unused()
        return self.spec

    def table(self, file: Path, plan: NodeTable | EdgeTable, refs: list[Any]) -> Table:
        self.tables.append(self.opened or Table(file, plan.reading, refs, self.context))
        return self.tables[-1]

    def open_nodes(self, plan: NodeTable) -> _NodeType:
        nodes, split = self.types[plan.name], plan.fields.split
        table = self.table(plan.file, plan, [plan.id, *plan.fields.refs()])
        nodes.source = table, table.column(plan.id)
        old = old_columns(self.context.like, plan.name)
        nodes.gatherer = Gatherer(table, plan.fields, [nodes.source[1]], False, old)
        if isinstance(split, SplitFile):
            table = self.table(split.file, plan, [split.id, split.column])
            members = _Mentions(table, table.column(split.id), nodes, adds=False)
            nodes.split = members, Categories(table, table.column(split.column), 64)
        return nodes

    def open_edges(self, plan: EdgeTable) -> _Edges:
        refs = [ref for r in plan.relations for ref in (r.src, r.dst, *r.fields.refs())]
        edges = _Edges(plan, self.table(plan.file, plan, refs))
        for relation in plan.relations:
            pair = []
            for ref, name in zip((relation.src, relation.dst), relation.name[::2], strict=True):
                column, nodes = edges.table.column(ref), self.types[name]
                if (column, name) not in edges.ends:
                    adds = plan.unknown == "add" or nodes.source is None
                    edges.ends[column, name] = _Mentions(edges.table, column, nodes, adds)
                pair.append(edges.ends[column, name])
            taken, old = [end.column for end in pair], old_columns(self.context.like, relation.name)
            gatherer = Gatherer(edges.table, relation.fields, taken, True, old)
            edges.relations.append((pair[0], pair[1], gatherer))
        return edges

    def read_nodes(self, nodes: _NodeType) -> None:
        assert nodes.source is not None and nodes.gatherer is not None
        table, column = nodes.source
        ids, mapper = Ids(table, column), nodes.mapper
        if nodes.old_count:
            folder = new_path(self.context).with_suffix(".ids")
            mapper = _core.IdMapper(self.context.engine, folder, self.share)
            nodes.rows = _Mentions(table, column, nodes, adds=True), mapper
        for batch in table.batches(nodes.gatherer.columns):
            text = ids.read(batch[column])
            if (empty := _is_empty(text)).any():
                raise no_id(batch[column], int(empty.argmax()), "Give the node one.")
            mapper.declare(*buffers(text))
            if nodes.rows:
                nodes.rows[0].push(text)
            nodes.gatherer.add(batch)
            nodes.declared += len(text)
        if nodes.split:
            members, names = nodes.split
            for batch in members.table.batches([members.column, names.column]):
                members.push(members.ids.read(batch[members.column]))
                names.add(batch)

    def read_edges(self, edges: _Edges) -> None:
        gatherers = [gatherer for *_, gatherer in edges.relations]
        for batch in edges.table.batches([at for each in gatherers for at in each.columns]):
            texts = {end: end.ids.read(batch[end.column]) for end in edges.ends.values()}
            skip = self.rows_without_ends(edges, batch, texts)
            for end, text in texts.items():
                end.push(text, skip)
            for gatherer in gatherers:
                gatherer.add(batch)
            edges.rows += len(skip)

    def rows_without_ends(self, edges: _Edges, batch: Batch, texts: dict[_Mentions, Any]) -> Any:
        empty = {end: _is_empty(text) for end, text in texts.items()}
        skip = np.logical_or.reduce(list(empty.values()))
        if edges.plan.unknown != "drop" and skip.any():
            row = int(skip.argmax())
            remedy = 'drop such rows with --unknown drop (in TOML, unknown = "drop")'
            cells = batch[next(end.column for end in empty if empty[end][row])]
            raise no_id(cells, row, f"Give the edge both ends, or {remedy}.")
        return skip

    def finish_nodes(self, nodes: _NodeType, count: int, repeat: Any, kind: str) -> None:
        spec = self.spec.nodes[nodes.name] = NodeSpec(count)
        files = {TEXT: ("text", "u1"), OFFSETS: ("offsets", "u8"), ORDER: ("order", "u4")}
        spec.extras = {name: nodes.array(*file) for name, file in files.items()}
        self.spec.attributes.setdefault(KIND, {})[nodes.name] = kind
        if self.context.like is not None:
            self.spec.notes.append(
                f"kept the numbers of {nodes.old_count:,} nodes"
                f"{self.context.like.whose(nodes.name)}, and added {count - nodes.old_count:,}"
            )
        if nodes.source is None or nodes.gatherer is None:
            return
        table, column = nodes.source
        numbers, known = None, 0
        if nodes.rows:
            numbers, repeat = nodes.rows[0].numbers(), nodes.rows[1].finish(0)[1]
            known = sum(int((of < nodes.old_count).sum()) for of in pieces(self.context, numbers))
        if repeat:
            (before, at), (cells, again) = (table.cell(column, row) for row in repeat)
            raise cells.error(
                again, f"is an id already ({before.place(at)}). Keep one of the rows."
            )
        lacking = nodes.old_count - known
        added = count - nodes.declared - lacking
        if added:
            table.note(f"added {added:,} nodes that only edges name, with zeros for features")
        if lacking:
            table.note(f"{lacking:,} old nodes have no row: they keep their values, in no split")
        columns, spec.splits = self.finish_fields(
            nodes.name, nodes.gatherer, nodes.declared, None, numbers
        )
        for name, array in columns.items():
            part = nodes.gatherer.parts[name]
            is_class = name == "y" or isinstance(part, Categories)
            blank = 0 if not is_class else np.nan if array.dtype.kind == "f" else -1
            if numbers is None:
                spec.columns[name] = self.padded(array, added, blank)
                continue
            old = _old_rows(nodes.gatherer.old.get(name), array) if lacking else None
            if lacking and old is None:
                table.note(f"the old store lacks their {name} as it was imported, so it is {blank}")
            others = partial(_other_rows, array, blank, old)
            spec.columns[name] = scatter(self.context, array, numbers, count, others)
        if nodes.split:
            members, names = nodes.split
            if (row := self.first_unknown(members)) is not None:
                raise members.unknown(row, "Remove the row, or add the node.")
            codes = pieces(self.context, names.finish())
            spec.splits = split_rows(self.context, codes, names.names(), members.numbers())

    def finish_edges(self, edges: _Edges) -> None:
        ends, keep = list(edges.ends.values()), None
        may_lack = [end for end in ends if not end.adds or edges.plan.unknown == "drop"]
        lacking = {end: row for end in may_lack if (row := self.first_unknown(end)) is not None}
        if lacking and edges.plan.unknown != "drop":
            end = min(lacking, key=lacking.__getitem__)
            remedy = 'Correct it, or set unknown = "drop" or "add" for such rows.'
            raise end.unknown(lacking[end], remedy)
        rows = edges.rows
        if lacking:
            mask, rows = Appender(self.context, np.bool_), 0
            for start, stop in row_ranges(self.context, edges.rows, 8):
                known = [read_rows(end.numbers(), start, stop) != _UNKNOWN for end in lacking]
                mask.add(kept := np.logical_and.reduce(known))
                rows += int(kept.sum())
            edges.table.note(f"dropped {edges.rows - rows:,} rows with an unknown or empty end")
            keep = mask.array
        if not rows:
            cause = "every row has an unknown end" if edges.rows else "it has no rows"
            if len(self.schema.edges) == 1:
                raise InputError(f"{edges.table.source}: {cause}. Check the file and its ids.")
            edges.table.note(cause)
        for plan, (src, dst, gatherer) in zip(edges.plan.relations, edges.relations, strict=True):
            index = Appender(self.context, np.uint32)
            for end in (src, dst):
                self.append_kept(index, end.numbers(), keep)
            key = "___".join(plan.name)
            columns, splits = self.finish_fields(key, gatherer, rows, keep, None)
            edge_index = dataclasses.replace(index.array, shape=(2, rows))
            self.spec.relations[plan.name] = RelationSpec(
                edge_index, columns, splits, plan.undirected
            )
        bare = [of.name[1] for of in edges.plan.relations if of.fields.split is None]
        if 0 < len(bare) < len(edges.plan.relations):
            edges.table.note(
                f"{', '.join(bare)} has no split, so loaders do not hide its rows when they hide "
                "those of the file's other relations; give it the same `split` if they should"
            )
        for end in ends:
            os.unlink(end.numbers().path)

    def finish_fields(
        self, owner: str, gatherer: Gatherer, rows: int, keep: FileArray | None, ids: Any
    ) -> tuple[dict[str, Source], dict[str, Source]]:
        def kept(array: FileArray) -> FileArray:
            if keep is None:
                return array
            return self.append_kept(
                Appender(self.context, array.dtype, array.shape[1:]), array, keep
            )

        columns: dict[str, Source] = {}
        with bar("writing the columns", len(gatherer.parts), "columns") as progress:
            for name, part in gatherer.parts.items():
                columns[name] = kept(part.finish())
                if isinstance(part, Categories):
                    source = gatherer.table.names[part.column]
                    gatherer.table.note(f"numbered the {len(part.seen):,} values of {source!r}")
                progress.update(1)
        if names := gatherer.names():
            self.spec.attributes.setdefault("names", {})[owner] = names
        codes = kept(gatherer.split.finish()) if gatherer.split else None
        splits = gatherer.splits(rows, columns.get("time"), codes, ids)
        for name in (name for name, members in splits.items() if not members.shape[0]):
            gatherer.table.note(f"the split {name!r} is empty")
        return columns, splits

    def append_kept(self, out: Appender, array: FileArray, keep: FileArray | None) -> FileArray:
        done = 0
        with bar("copying rows", array.shape[0], "rows") as progress:
            for rows in pieces(self.context, array):
                out.add(rows if keep is None else rows[read_rows(keep, done, done + len(rows))])
                done += len(rows)
                progress.update(len(rows))
        return out.array

    def padded(self, array: Source, rows: int, blank: float) -> Source:
        assert isinstance(array, FileArray)
        row_shape = array.shape[1:]
        with array.path.open("ab") as file:
            for start, stop in row_ranges(self.context, rows, 8 * int(np.prod(row_shape))):
                file.write(np.full((stop - start, *row_shape), blank, array.dtype).tobytes())
        return dataclasses.replace(array, shape=(array.shape[0] + rows, *row_shape))

    def first_unknown(self, mentions: _Mentions) -> int | None:
        done = 0
        for numbers in pieces(self.context, mentions.numbers()):
            if numbers.max() == _UNKNOWN:
                return done + int(numbers.argmax())
            done += len(numbers)
        return None
