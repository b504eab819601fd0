"""An edge table with no description, and the options that stand for one."""

from dataclasses import dataclass

from ..._base import EDGE, NODE, InputError
from .reader import Table
from .schema import ANY_NAME, EdgeRelation, EdgeTable, Fields, Place, Ref, Schema


@dataclass(frozen=True)
class Roles:
    """What the user has said of the columns."""

    src: Ref | None = None
    dst: Ref | None = None
    time: Ref | None = None
    columns: list[Ref] | None = None
    relation_column: Ref | None = None
    bipartite: bool | None = None
    unknown: str = "error"

    def refs(self) -> list[Ref]:
        given = (self.src, self.dst, self.time, self.relation_column, *(self.columns or []))
        return [ref for ref in given if ref is not None]


def numeric_columns(table: Table, columns: list[int]) -> list[Ref]:
    """Those of numbers, dates or lists. The summary names the others."""
    kinds = {at: table.kind(at) for at in columns}
    if left := [repr(table.names[at]) for at in kinds if kinds[at] in ("text", "empty")]:
        table.note(f"left out {', '.join(left)}: no numbers or dates at the top (see --columns)")
    return [Place(at + 1) for at, kind in kinds.items() if kind not in ("text", "empty")]


def lone_schema(table: Table, roles: Roles) -> Schema:
    others = [roles.time, roles.relation_column]
    ends = table.ends(roles.src, roles.dst, others)
    if ends[0] == ends[1]:
        raise InputError(
            f"{table.source}: --src and --dst are one column. Name two columns of ids."
        )
    table.note(f"edges run from {table.names[ends[0]]!r} to {table.names[ends[1]]!r}")
    taken = [*ends, *(table.column(ref) for ref in others if ref is not None)]
    columns = roles.columns
    if columns is None:
        free = [at for at in table.named_columns() if at not in taken]
        columns = numeric_columns(table, free)
        middle = ends[0] + 1
        if ends[1] == middle + 1 and middle in free and table.kind(middle) == "text":
            table.note(f"if {table.names[middle]!r} names relations, see --relation-column")

    banner = table.banner
    # The letters of `h,r,t` and `s,p,o` name no types.
    are_letters = roles.relation_column and all(len(table.names[at]) == 1 for at in ends)
    types = None if banner or are_letters else table.end_types(ends)
    differ = banner.bipartite if banner else types is not None
    src, dst = NODE, NODE
    if roles.bipartite or (roles.bipartite is None and differ):
        src, dst = types or ("src", "dst")
        table.note(f"the ends are two node types, {src} and {dst} (see --no-bipartite)")
    elif roles.bipartite is None:
        table.note("both ends are one node type (see --bipartite)")
    name = (src, "to" if roles.relation_column is None else ANY_NAME, dst)
    fields, places = Fields(time=roles.time, columns=columns), [Place(at + 1) for at in ends]
    relation = EdgeRelation(name, places[0], places[1], fields, False, roles.relation_column)
    edges = EdgeTable(table.source, table.reading, roles.unknown, [relation])
    return Schema(name != EDGE, [], [edges])
