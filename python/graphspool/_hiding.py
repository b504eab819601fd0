"""Which edges stand for the same link, so that hiding one hides them all."""

from collections.abc import Sequence

from ._errors import unknown
from ._graph import Graph
from ._importers.spec import RelationName

#: A relation's number, and how the engine recognises a link in it.
Match = tuple[int, str]


def shares_rows(graph: Graph, one: RelationName, other: RelationName) -> bool:
    """Whether the same edge id means the same link in both."""
    pairs = graph._store.manifest["attributes"].get("same_rows", [])
    known = any({one, other} == set(map(tuple, pair)) for pair in pairs)
    return known or graph._row_owner(one) == graph._row_owner(other)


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
            or (relation in graph.relations and shares_rows(graph, relation, other))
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
    return found


def held_out_splits(
    graph: Graph, names: Sequence[str] | None, seed_splits: set[str | None]
) -> list[tuple[RelationName, str]]:
    """The edge splits to keep out of message passing. Testing may see the validation edges."""
    owners = [r for at, r in enumerate(graph.relations) if graph._row_owner(r) == at]
    known = [(relation, name) for relation in owners for name in graph.splits(relation)]
    if names is None:
        names = ["test"] if seed_splits == {"test"} else ["val", "test"]
    else:
        names = [names] if isinstance(names, str) else list(names)
        for name in set(names) - {name for _, name in known}:
            raise unknown("edge split", name, dict.fromkeys(name for _, name in known))
    return [(relation, name) for relation, name in known if name in names]
