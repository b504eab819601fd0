"""Which edges stand for the same link, so that hiding one hides them all."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass

from .._base import InputError, Owner, RelationName, unknown, warn, wrong_form
from .column import InnerColumn
from .inner import InnerGraph
from .reverses import reverses, sharing_rows

#: A relation's number, and how the engine recognises a link in it.
Match = tuple[int, str]


def matches(
    graph: InnerGraph, relation: RelationName, by_row: bool, twins: bool = True
) -> list[Match]:
    """Where links of `relation`, known by edge id or only as pairs, appear in the graph.

    With `twins`, an edge between the same two nodes the other way round is the same link.
    """
    found = []
    within = twins and relation[0] == relation[2]
    if graph.has(relation):
        at = graph.number(relation)
        found.append((at, "row" if by_row else "pair"))
        if within:
            found.append((at, "flipped_pair"))
        if (
            within
            and by_row
            and graph.store.manifest.relations[graph.row_owner(relation)].symmetric
        ):
            found.append((at, "pair"))
    for other in reverses(graph, relation):
        at, same = graph.number(other), by_row and other in sharing_rows(graph, relation)
        found.append((at, "row" if same else "flipped_pair"))
        if within:
            found.append((at, "pair"))
        # `--undirected` gives a reverse that it did not recognise a reverse of its own.
        again = (third for third in reverses(graph, other) if third != relation)
        found += [(graph.number(third), "pair") for third in again]
    return found


def aligned_with(
    graph: InnerGraph, relations: Iterable[RelationName], but: Container[Owner]
) -> dict[RelationName, list[RelationName]]:
    """For each, the others that `split_edges` was told describe the same events, row by row."""
    groups = defaultdict(list)
    for place, (at, splits) in enumerate(graph.edge_splits.items()):
        if graph.relations[at] not in but:
            groups[id(splits)].append((place, graph.relations[at]))
    found = {}
    for relation in relations:
        same = sharing_rows(graph, relation)
        own = {
            id(graph.edge_splits[at]) for at in map(graph.number, same) if at in graph.edge_splits
        }
        members = sorted(member for group in own for member in groups[group])
        found[relation] = [name for _, name in members if name not in same]
    return found


@dataclass(frozen=True)
class HeldOut:
    """An edge split that is kept out of message passing."""

    name: str
    relation: RelationName

    def matches(self, graph: InnerGraph) -> list[Match]:
        """Where its links appear in the graph."""
        # `split_edges` has put each edge's twin in the same split.
        twins = self.name not in graph.edge_splits.get(graph.number(self.relation), {})
        return matches(graph, self.relation, True, twins)


def held_out_splits(
    graph: InnerGraph, names: Iterable[str] | None, seed_splits: set[str | None]
) -> list[HeldOut]:
    """The edge splits to keep out of message passing. Testing may see the validation edges."""
    known = [(relation, name) for relation in graph.row_owners for name in graph.splits(relation)]
    if names is None:
        names = ["test"] if seed_splits == {"test"} else ["val", "valid", "test"]
        # PyG hides nothing for an edge mask, so one counts only once a split names the seeds.
        if not any(seed_splits):
            known = [(of, name) for of, name in known if name in graph.listed_splits(of)]
    elif not isinstance(names, Iterable):
        raise InputError(f"held_out lists edge splits, or is [] for none, not {names!r}.")
    else:
        names = [names] if isinstance(names, str) else list(names)
        if not all(isinstance(name, str) for name in names):
            raise wrong_form("held_out", names, "Give names of edge splits: ['val', 'test']")
        for name in set(names) - {name for _, name in known}:
            raise unknown("edge split", name, dict.fromkeys(name for _, name in known))
    return [HeldOut(name, relation) for relation, name in known if name in names]


@dataclass(frozen=True)
class Hiding:
    """One split's part in hiding the edges of one relation."""

    name: str
    #: Edge ids of the relation numbered `of`, or a mask over them.
    rows: InnerColumn
    of: int
    by: str


def held_out_of_job(
    graph: InnerGraph, names: Iterable[str] | None, followed: Container[RelationName]
) -> dict[RelationName, list[Hiding]]:
    """What a job over the whole graph hides in each relation: what a loader does for `names`.

    With None it hides nothing, and warns if a loader might.
    """
    hidden: dict[RelationName, list[Hiding]] = {}
    for split in held_out_splits(graph, names, {"train"}):
        # A mask stays one, since its ids might not fit in the budget.
        of, rows = graph.number(split.relation), graph.split_rows(split.name, split.relation)
        for at, by in split.matches(graph):
            if graph.relations[at] in followed and len(rows):
                hidden.setdefault(graph.relations[at], []).append(Hiding(split.name, rows, of, by))
    if names is None and hidden:
        leaked = list(dict.fromkeys(split.name for splits in hidden.values() for split in splits))
        warn(
            f"this passes messages over the held-out edges of {' and '.join(map(repr, leaked))}, "
            f"so scores on those will be too good. Hide them with held_out={leaked} (--held-out "
            f"{','.join(leaked)}), or keep them with held_out=[] (--held-out none)."
        )
        return {}
    return hidden
