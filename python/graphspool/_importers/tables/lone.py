"""An edge table with no description: what its columns most likely mean."""

import re
from pathlib import Path

from ..._base import EDGE, InputError
from ..spec import Context
from .cells import kind_of
from .dialect import SOURCE_WORDS, TARGET_WORDS, loose, words
from .schema import EdgeRelation, EdgeTable, Fields, Reading, Ref, Schema
from .table import Table

#: Words that tell two ends of one kind apart, or that say nothing of their kind.
_NEUTRAL = SOURCE_WORDS | TARGET_WORDS | {
    "id", "ids", "idx", "index", "key", "no", "nr", "num", "number", "code", "name", "column",
    "col", "node", "vertex", "a", "b", "i", "j", "u", "v", "x", "y", "left", "right", "first",
    "second", "other", "in", "out", "row", "subject", "object", "recipient", "orig", "tgt", "by",
}  # fmt: skip
#: Words for a node that is of the other end's kind, whatever that is.
_RELATIVES = {
    "parent", "child", "neighbor", "neighbour", "peer", "reference", "predecessor", "successor",
}  # fmt: skip
#: What one person is to another. A user and a friend are of one kind, a page and a follower not.
_ACQUAINTANCES = {
    "friend", "follower", "followee", "followed", "following", "follows", "manager", "contact",
    "coauthor",
}  # fmt: skip
_PEOPLE = {"user", "person", "member", "account", "profile", "employee", "author", "customer"}
#: Roles, which are of one kind only with each other: a buyer and a seller, not a buyer and an item.
_PEERS = _RELATIVES | _ACQUAINTANCES | {
    "payer", "payee", "caller", "callee", "truster", "trustor", "trustee", "rater", "ratee",
    "winner", "loser", "buyer", "seller", "lender", "borrower",
}  # fmt: skip


def _kind(name: str) -> str:
    """What a column's name says its nodes are: `userId` holds users, and `source` anything."""
    # Without capitals or underscores, `FROMNODEID` and `userid` are single words.
    stem = "_".join(word for word in words(name) if word not in _NEUTRAL)
    stem = stem if "id" in words(name) else re.sub(r"(?<=\w{4})id$", "", stem)
    return "" if re.fullmatch("(from|to|source|target|src|dst)(node)?(id)?", stem) else stem


def _are_alike(*kinds: str) -> bool:
    if not all(kinds) or _RELATIVES.intersection(kinds):
        return True
    parts = [kind.split("_") for kind in kinds]
    heads = {each[-1] for each in parts}
    if heads <= _PEERS or (heads & _ACQUAINTANCES and heads & _PEOPLE):
        return True
    # `buyer_account` and `seller_account`.
    return len({tuple(word for word in each if word not in _PEERS) for each in parts}) == 1


def _find_end(table: Table, free: list[int], roles: set[str]) -> int | None:
    exact = {role + rest for role in roles for rest in ("", "id", "node", "nodeid")}
    found = [at for at in free if loose(table.names[at]) in exact]
    return found[0] if len(found) == 1 else None


def _may_be_ids(table: Table, column: int) -> bool:
    cells = [str(cell) for cell in table.sample(column).to_pylist()]
    # Four digits before a point may start an id, as arXiv's do.
    fractions = all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in cells)
    fractions = fractions and any(re.match(r"-?\d{1,3}[.,]0*[1-9]", cell) for cell in cells)
    return not fractions and kind_of(table, column) != "date"


def _ends(table: Table, src: Ref | None, dst: Ref | None, free: list[int]) -> tuple[int, int]:
    given = [None if ref is None else table.column(ref) for ref in (src, dst)]
    free = [at for at in free if at not in given]
    # `start` and `end` are as often times.
    named = [
        _find_end(table, free, roles - {"start", "end"}) for roles in (SOURCE_WORDS, TARGET_WORDS)
    ]
    if all(one is not None or other is not None for one, other in zip(given, named, strict=True)):
        given = [other if one is None else one for one, other in zip(given, named, strict=True)]
    rest = (at for at in free if at not in given)
    first, second = (next(rest, None) if at is None else at for at in given)
    if first is None or second is None or first == second:
        raise InputError(
            f"{table.first.path}: an edge table needs two columns of ids, and this has "
            f"{', '.join(map(repr, table.names[:8]))}. Check --src, --dst and --delimiter."
        )
    for ref, at in ((src, first), (dst, second)):
        if ref is None and not _may_be_ids(table, at):
            raise InputError(
                f"{table.first.path}: column {table.names[at]!r} holds dates or fractions, so it "
                "is hardly an end of the edges. Name the ends with --src and --dst."
            )
    return first, second


def infer_schema(
    source: Path,
    context: Context,
    reading: Reading,
    src: Ref | None = None,
    dst: Ref | None = None,
    time: Ref | None = None,
    columns: list[Ref] | None = None,
    bipartite: bool | None = None,
    unknown: str = "error",
) -> tuple[Schema, Table]:
    refs = [ref for ref in (src, dst, time, *(columns or [])) if ref is not None]
    table = Table(source, reading, refs, context)
    fields = Fields(time=None if time is None else table.column(time) + 1)
    free = [at for at in table.named_columns() if at + 1 != fields.time]
    ends = _ends(table, src, dst, free)
    names = [table.names[at] for at in ends]
    table.note(f"edges run from {names[0]!r} to {names[1]!r}")

    if columns is None:
        kinds = {at: kind_of(table, at) for at in free if at not in ends}
        fields.columns = [at + 1 for at, kind in kinds.items() if kind not in ("text", "empty")]
        if left := [repr(table.names[at]) for at in kinds if at + 1 not in fields.columns]:
            table.note(
                f"left out {', '.join(left)}: no numbers or dates at the top (see --columns)"
            )
    else:
        fields.columns = [at + 1 for at in table.columns(columns)]

    one, other = map(_kind, names)
    differ = not _are_alike(one, other)
    name = EDGE
    if bipartite or (bipartite is None and differ):
        name = (one, "to", other) if differ else ("src", "to", "dst")
        table.note(f"the ends are two node types, {name[0]} and {name[2]} (see --no-bipartite)")
    elif bipartite is None:
        table.note("both ends are one node type (see --bipartite)")
    relation = EdgeRelation(name, ends[0] + 1, ends[1] + 1, fields)
    return Schema(name != EDGE, [], [EdgeTable(source, reading, unknown, [relation])]), table
