"""Which edges stand for the same link, so that hiding one hides them all."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._base import InputError, RelationName, bar, unknown, warn
from .graph import Graph
from .splits import CHUNK, mix
from .store import Column, Store

#: A relation's number, and how the engine recognises a link in it.
Match = tuple[int, str]

_DIGESTS: "weakref.WeakKeyDictionary[Store, dict[Any, int]]" = weakref.WeakKeyDictionary()


def shares_rows(graph: Graph, one: RelationName, other: RelationName) -> bool:
    """Whether the same edge id means the same link in both."""
    pairs = graph._store.manifest["attributes"].get("same_rows", [])
    known = any({one, other} == set(map(tuple, pair)) for pair in pairs)
    return known or graph._row_owner(one) == graph._row_owner(other)


def _digest(graph: Graph, relation: RelationName, flipped: bool) -> int:
    """A sum over the relation's pairs, which does not depend on their order."""
    known, count = _DIGESTS.setdefault(graph._store, {}), graph.num_edges(relation)
    if (relation, flipped) not in known:
        total = 0
        with bar("looking for reverse relations", count, "edges") as progress:
            for start in range(0, count, CHUNK):
                ends = graph.edge_index(np.arange(start, min(start + CHUNK, count)), relation)
                src, dst = (ends[::-1] if flipped else ends).astype(np.uint64)
                total += int(mix(dst << np.uint64(32) | src).sum())
                progress.update(len(src))
        known[relation, flipped] = total % 2**64
    return known[relation, flipped]


def _is_flipped(graph: Graph, one: RelationName, other: RelationName) -> bool:
    """Whether each has the other's pairs the other way round, in any order."""
    return shares_rows(graph, one, other) or (
        graph.num_edges(one) == graph.num_edges(other) > 0
        and _digest(graph, one, False) == _digest(graph, other, True)
    )


def reverses(graph: Graph, relation: RelationName) -> list[RelationName]:
    """The other relations that hold its links the other way round."""
    src, name, dst = relation
    return [
        other
        for other in graph.relations
        if other != relation
        and (other[0], other[2]) == (dst, src)
        and (
            f"rev_{name}" == other[1]
            or name == f"rev_{other[1]}"
            or (relation in graph.relations and _is_flipped(graph, relation, other))
        )
    ]


def matches(graph: Graph, relation: RelationName, by_row: bool, twins: bool = True) -> list[Match]:
    """Where links of `relation`, known by edge id or only as pairs, appear in the graph.

    With `twins`, an edge between the same two nodes the other way round is the same link.
    """
    found = []
    within = twins and relation[0] == relation[2]
    if relation in graph.relations:
        at = graph.relations.index(relation)
        found.append((at, "row" if by_row else "pair"))
        if within:
            found.append((at, "flipped_pair"))
        if within and by_row and graph._entry(relation)["symmetric"]:
            found.append((at, "pair"))
    for other in reverses(graph, relation):
        at, same = graph.relations.index(other), by_row and shares_rows(graph, relation, other)
        found.append((at, "row" if same else "flipped_pair"))
        if within:
            found.append((at, "pair"))
        # `--undirected` gives a reverse that it did not recognise a reverse of its own.
        again = (third for third in reverses(graph, other) if third != relation)
        found += [(graph.relations.index(third), "pair") for third in again]
    return found


def aligned_with(graph: Graph, relation: RelationName) -> list[RelationName]:
    """The other relations that `split_edges` was told describe the same events, row by row."""
    made = {graph.relations[at]: splits for at, splits in graph._edge_splits.items()}
    own = [splits for name, splits in made.items() if shares_rows(graph, relation, name)]
    return [
        name
        for name, splits in made.items()
        if any(splits is same for same in own) and not shares_rows(graph, relation, name)
    ]


def held_out_splits(
    graph: Graph, names: Iterable[str] | None, seed_splits: set[str | None]
) -> list[tuple[RelationName, str]]:
    """The edge splits to keep out of message passing. Testing may see the validation edges."""
    owners = [r for at, r in enumerate(graph.relations) if graph._row_owner(r) == at]
    known = [(relation, name) for relation in owners for name in graph.splits(relation)]
    if names is None:
        names = ["test"] if seed_splits == {"test"} else ["val", "valid", "test"]
        # PyG hides nothing for an edge mask, so one counts only once a split names the seeds.
        if not any(seed_splits):
            known = [(of, name) for of, name in known if name in graph._split_sources(of)]
    elif not isinstance(names, Iterable):
        raise InputError(f"held_out lists edge splits, or is [] for none, not {names!r}.")
    else:
        names = [names] if isinstance(names, str) else list(names)
        for name in set(names) - {name for _, name in known}:
            raise unknown("edge split", name, dict.fromkeys(name for _, name in known))
    return [(relation, name) for relation, name in known if name in names]


@dataclass(frozen=True)
class HeldOut:
    """One split's part in hiding the edges of one relation."""

    name: str
    #: Edge ids of the relation numbered `of`, or a mask over them.
    rows: Column
    of: int
    by: str


def held_out_of_job(
    graph: Graph, names: Iterable[str] | None, followed: list[RelationName]
) -> dict[RelationName, list[HeldOut]]:
    """What a job over the whole graph hides in each relation: what a loader does for `names`.

    With None it hides nothing, and warns if a loader might.
    """
    hidden: dict[RelationName, list[HeldOut]] = {}
    for relation, name in held_out_splits(graph, names, {"train"}):
        of, rows = graph.relations.index(relation), _split_rows(graph, name, relation)
        # `split_edges` has put each edge's twin in the same split.
        twins = name not in graph._edge_splits.get(of, {})
        for at, by in matches(graph, relation, True, twins):
            if graph.relations[at] in followed and len(rows):
                hidden.setdefault(graph.relations[at], []).append(HeldOut(name, rows, of, by))
    if names is None and hidden:
        leaked = list(dict.fromkeys(split.name for splits in hidden.values() for split in splits))
        warn(
            f"this passes messages over the held-out edges of {' and '.join(map(repr, leaked))}, "
            f"so scores on those will be too good. Hide them with held_out={leaked} (--held-out "
            f"{','.join(leaked)}), or keep them with held_out=[] (--held-out none)."
        )
        return {}
    return hidden


def _split_rows(graph: Graph, name: str, relation: RelationName) -> Column:
    """A mask stays one, since its ids might not fit in the budget."""
    if name in graph._split_sources(relation):
        return graph._split(name, relation)
    return graph.column(name if name in graph._masks(relation) else f"{name}_mask", relation)
