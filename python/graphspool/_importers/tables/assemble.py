"""From tables to a graph: one pass over each, then the numbering of all ids, then the arrays."""

import pyarrow as pa

from ..._base import InputError
from ..like import check_types
from ..spec import Context, GraphSpec
from .edges import EdgeRows
from .nodes import NodeRows
from .numbering import Numbering
from .reader import Table
from .schema import Condition, Reading, Ref, Schema, TableSource


def assemble(schema: Schema, context: Context, opened: list[Table]) -> GraphSpec:
    """`opened` are those of the schema's tables that are open already."""
    tables: list[Table] = []

    def open_table(
        source: TableSource, reading: Reading, refs: list[Ref | None], where: tuple[Condition, ...]
    ) -> Table:
        refs = [*refs, *(condition.column for condition in where)]
        table = next((table for table in opened if table.source == source), None)
        tables.append(table or Table(source, reading, [of for of in refs if of], context))
        tables[-1].where = where
        return tables[-1]

    names = [table.name for table in schema.nodes]
    names += [end for table in schema.edges for r in table.relations for end in r.name[::2]]
    if context.like is not None:
        check_types(context.like, schema.typed, dict.fromkeys(names), has_ids=True)
        names = context.like.node_types + names
    mappers = len(set(names)) + len(schema.nodes) * (context.like is not None)
    share = context.memory_bytes // 2 // mappers
    types = {name: Numbering(name, context, share) for name in dict.fromkeys(names)}

    # Every table is opened before any is read, so that a wrong name shows at once.
    parts: list[NodeRows | EdgeRows] = [
        NodeRows(plan, types[plan.name], open_table) for plan in schema.nodes
    ]
    edges = [EdgeRows(plan, types, open_table) for plan in schema.edges]
    parts += edges
    for numbering in types.values():
        numbering.start()
    for part in parts:
        part.read()
    pa.default_memory_pool().release_unused()
    spec = GraphSpec(schema.typed, {}, {})
    for numbering in types.values():
        numbering.finish(spec)
    for part in parts:
        part.finish(spec)
    for rows in edges:
        if rows.why_empty and len(edges) == 1:
            raise InputError(f"{rows.table.source}: {rows.why_empty}. Check the file and its ids.")
        if rows.why_empty:
            rows.table.note(rows.why_empty)
    notes = [f"{table.source.name}: {note}" for table in tables for note in table.summary()]
    spec.notes = list(dict.fromkeys(notes)) + spec.notes
    pa.default_memory_pool().release_unused()
    return spec
