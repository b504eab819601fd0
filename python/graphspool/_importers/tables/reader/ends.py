"""Which columns hold ids, and of what kind of node."""

import os
import re

from ...._base import InputError
from ..schema import BULK_KEY, Described, Ref, option
from .dialect import ADJACENCY, SOURCE_WORDS, TARGET_WORDS, loose, words
from .kinds import kind_of
from .stream import Stream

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


def _find_end(table: Stream, free: list[int], roles: set[str]) -> int | None:
    exact = {role + rest for role in roles for rest in ("", "id", "node", "nodeid")}
    found = [at for at in free if loose(table.names[at]) in exact]
    return found[0] if len(found) == 1 else None


def _may_be_ids(table: Stream, column: int) -> bool:
    cells = [str(cell) for cell in table.sample(column).to_pylist()]
    # Four digits before a point may start an id, as arXiv's do.
    fractions = all(re.fullmatch(r"-?\d+([.,]\d+)?", cell) for cell in cells)
    fractions = fractions and any(re.match(r"-?\d{1,3}[.,]0*[1-9]", cell) for cell in cells)
    return not fractions and kind_of(table, column) != "date"


def end_types(*names: str) -> tuple[str, str] | None:
    one, other = map(_kind, names)
    return None if _are_alike(one, other) else (one, other)


def find_key(table: Stream, node_type: str) -> int:
    """The first column. pandas' unnamed index gives way to one that is named as an id."""
    if (declared := _declared(table, "~id", "ID")) is not None:
        return declared
    named = table.named_columns()
    keys = [at for at in named if loose(table.names[at]) in ("id", f"{loose(node_type)}id")]
    return keys[0] if keys and named[0] > 0 else 0


def _declared(table: Stream, *roles: str) -> int | None:
    """The column that a header of Neptune's or Neo4j's gives one of these roles."""
    keys = (BULK_KEY.fullmatch(name) for name in table.names)
    found = (at for at, key in enumerate(keys) if key and (key[1] or key[2].upper()) in roles)
    return next(found, None)


def _named_as_types(
    table: Stream, given: list[int | None], types: tuple[str, str]
) -> tuple[int, int] | None:
    """The first two columns, if those that are not given have the names of their node types."""
    if any(map(BULK_KEY.fullmatch, table.names)):
        return None
    ends = []
    for at, default, node_type in zip(given, table.named_columns(), types, strict=False):
        kinds = {_kind(name).removesuffix("s") for name in (table.names[default], node_type)}
        if at is None and (len(kinds) > 1 or not all(kinds)):
            return None
        ends.append(default if at is None else at)
    return (ends[0], ends[1]) if len(set(ends)) == 2 else None


def _named_ends(
    table: Stream, free: list[int], given: list[int | None], stored: list[int] | None
) -> list[int | None]:
    """Those named like `source` and `target`. Only a description has `stored` columns."""
    named = [_declared(table, "~from", "START_ID"), _declared(table, "~to", "END_ID")]
    if set(named) <= set(free):
        return named
    # `start` and `end` are as often times.
    roles = (SOURCE_WORDS - {"start"}, TARGET_WORDS - {"end"})
    if stored is not None:
        firsts = table.named_columns()[:2]
        # Beside `src = "user"`, a later `target` is as likely a label as an end.
        is_first = any(at == first for at, first in zip(given, firsts, strict=False))
        if is_first and all(_kind(table.names[at]) for at in given if at is not None):
            return [None, None]
        free = [at for at in free if at in firsts or at not in stored]
    return [_find_end(table, free, role) for role in roles]


def find_ends(
    table: Stream,
    src: Ref | None,
    dst: Ref | None,
    others: list[Ref | None],
    described: Described | None,
) -> tuple[int, int]:
    """Those that are given, or else named like `source` and `target`, or else the first two."""
    given = [None if ref is None else table.column(ref) for ref in (src, dst)]
    if described and (ends := _named_as_types(table, given, described.types)):
        return ends
    kept, checked = (described.kept, described.checked) if described else ([], (False, False))
    stored = table.columns([ref for ref in kept if not re.search("[*?]", str(ref))])
    taken = given + [table.column(ref) for ref in others if ref is not None]
    free = [at for at in table.named_columns() if at not in taken]
    if described and len(table.named_columns()) == 2:
        free = [at for at in table.named_columns() if at not in given]
    named = _named_ends(table, free, given, stored if described else None)
    if all(one is not None or other is not None for one, other in zip(given, named, strict=True)):
        given = [other if one is None else one for one, other in zip(given, named, strict=True)]
    # A description that gives only a later column as `src` has the second as `dst`.
    if described and given[1] is None and (given[0] or 0) > 1 and 1 in free:
        given[1] = 1
    rest = (at for at in free if at not in given)
    first, second = (next(rest, None) if at is None else at for at in given)
    if first is None or second is None or (first == second and None in (src, dst)):
        raise _too_few(table)
    spare = [at for at in free if at not in (first, second, *stored)]
    if described and not spare:
        return first, second
    for ref, found, at, is_checked in zip((src, dst), given, (first, second), checked, strict=True):
        is_stored = found is None and at in stored
        if is_stored or (ref is None and not is_checked and not _may_be_ids(table, at)):
            cause = "is stored as a feature or column" if is_stored else "holds dates or fractions"
            raise InputError(
                f"{table.first.path}: column {table.names[at]!r} {cause}, so it is hardly an end "
                "of the edges. Name the ends with --src and --dst (in TOML, src and dst)."
            )
    if given[1] is None and kind_of(table, second) == "empty" != kind_of(table, first):
        raise InputError(
            f"{table.first.path}: column {table.names[second]!r} is empty. Name the edges' "
            "destinations with --dst (in TOML, dst), or a delimiter such as || with --delimiter."
        )
    if described and checked[1] and len(set(described.types)) == 2:
        return first, second
    if given[1] is None and spare and _may_be_triples(table, first, second, spare[0]):
        example, middle = str(table.sample(second)[0])[:60], second + 1
        raise InputError(
            f"{table.first.path}: column {middle} has names like {example!r}, and may "
            "be the relation between the columns beside it. For one relation for each name, "
            f"pass --relation-column {middle} (in TOML, relation_column = {middle}). Or else "
            "name the column of the edges' destinations with --dst (in TOML, dst)."
        )
    return first, second


def _too_few(table: Stream) -> InputError:
    remedy = "Check --src and --dst (in TOML, src and dst)"
    if len(table.names) == 1 and table.first.delimiter:
        remedy = (
            f"Say what parts them, as with {option('delimiter', '::')}. If the rows differ in "
            f"length since each lists a node's neighbours, pass {ADJACENCY}"
        )
    return InputError(
        f"{table.first.path}: an edge table needs two columns of ids, and this has "
        f"{', '.join(map(repr, table.names[:8]))}. {remedy}."
    )


def _may_be_triples(table: Stream, *columns: int) -> bool:
    """A few words between two columns of like ids may be the relations, and not an end."""
    if kind_of(table, columns[1]) != "text":
        return False
    names = [table.names[at] for at in columns]
    if loose(names[1]) in ("relation", "relationship", "rel", "predicate"):
        return True
    heads, middles, tails = (set(map(str, table.sample(at).to_pylist())) for at in columns)
    rows, are_words = len(table.sample(columns[1])), kind_of(table, columns[2]) == "text"
    if middles & (heads | tails) or len(middles) >= len(tails) + are_words:
        return False
    if not are_words and 10 * len(tails) <= rows:  # Such as ratings.
        return False
    if table.has_header:
        are_alike = _kind(names[0]) == _kind(names[2]) or len(names[0] + names[2]) == 2
        return are_alike and bool(_kind(names[1])) and bool(heads & tails)
    prefix = os.path.commonprefix([*heads, *tails]) * are_words  # noqa: RUF071
    if heads & tails or (prefix and not any(cell.startswith(prefix) for cell in middles)):
        return True
    forms = [{re.sub(r"\d", "0", cell) for cell in cells} for cells in (heads, tails)]
    # Numbered names before words of another form are items, and those words their reviews.
    are_names = are_words and not all(re.search(r"\d", cell) for cell in middles)
    return 2 * len(middles) <= rows and (are_names or bool(forms[0] & forms[1]))
