"""Seeds as people name them: ids, masks, splits, pairs, types, and dicts of those."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._arrays import Array, file_behind, is_plain
from .._base import (
    Error,
    FormError,
    InputError,
    OutOfRangeError,
    Owner,
    RelationName,
    is_storable,
    spellings,
    to_numbers,
    to_numpy,
    wrong_form,
)
from .._engine import chunks
from .._graph import Column, InnerColumn, InnerGraph, Source, inner_column, unpickled_source


@dataclass
class Seeds:
    """The seeds of one node type or relation."""

    of: Owner
    count: int
    #: Node or edge ids. With neither these nor `pairs`, the seeds are all of them, in order.
    rows: Source | None = None
    #: `[count, 2]`, for links that are not named as edges of the graph.
    pairs: Source | None = None
    split: str | None = None
    from_mask: bool = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, rows=unpickled_source(state["rows"]))


def numbers_of(value: Any) -> np.ndarray | None:
    """`None` unless `value` is a dense array of numbers with a length, or lists that make one."""
    try:
        array = to_numpy(value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError):  # sparse, ragged, or tensors in a list
        return None
    return array if array.ndim and is_storable(array.dtype) else None


def given(graph: InnerGraph, value: Any, label: str) -> InnerColumn:
    """A user's array as a column, left in its file if it has one."""
    if isinstance(value, InnerColumn):
        return value
    if isinstance(value, Column):
        return inner_column(value)
    if isinstance(value, Array) and is_plain(file_behind(value)):
        return InnerColumn(graph.store, file_behind(value), label)
    if (array := numbers_of(value)) is None:
        raise wrong_form(label, value, "Give one array of numbers, or a column's name")
    return InnerColumn(graph.store, array, label)


def check_ids(ids: np.ndarray, count: int, label: str, counted: str) -> np.ndarray:
    """`ids` as int64, all whole and below `count`."""
    if ids.dtype.kind not in "iuf":
        raise InputError(f"{label}: holds {ids.dtype}, but ids are whole numbers.")
    ids = to_numbers(ids)
    if ids.dtype.kind == "f":
        exact = 2.0 ** (np.finfo(ids.dtype).nmant + 1)
        if (bad := ids[(ids != np.floor(ids)) | (ids >= exact)]).size:
            raise InputError(
                f"{label}: the id {bad[0]} is not a whole number that {ids.dtype} holds exactly. "
                "Give integers."
            )
    if ids.size and not 0 <= ids.min() <= ids.max() < count:
        bad = ids.min() if ids.min() < 0 else ids.max()
        raise OutOfRangeError(f"{label}: the id {int(bad)} is out of range for {count} {counted}.")
    return ids.astype(np.int64, order="C")


def positions_of(values: Any, count: int) -> np.ndarray:
    """What a sampler gave, or what a loader was called with."""
    forms = "A sampler gives numbers, a batch_sampler lists of them, and a call is loader([0, 1])"
    # A server's call has a few plain numbers, for which numpy's checks take longer than sampling.
    if (
        type(values) is list
        and len(values) < 64
        and all(type(at) is int and 0 <= at < count for at in values)
    ):
        return np.array(values, np.int64)
    if hasattr(values, "shape"):
        return check_ids(to_numpy(values).reshape(-1), count, "positions", "seeds")
    if not (isinstance(values, Iterable) or hasattr(values, "__getitem__")):
        raise wrong_form("positions among the seeds", values, forms)
    parts, rest = [np.empty(0)], iter(values)
    # The sampler runs outside the `try`, so that its own errors reach the user as they are.
    while part := list(itertools.islice(rest, 1 << 16)):
        try:
            parts.append(np.fromiter(part, np.float64))
        except (TypeError, ValueError):
            raise wrong_form("positions among the seeds", part, forms) from None
    return check_ids(np.concatenate(parts), count, "positions", "seeds")


def _select(graph: InnerGraph, of: Owner, choice: Any, label: str) -> Seeds:
    total = graph.count(of)
    counted = ("nodes" if isinstance(of, str) else "edges") + graph.whose(of)
    if choice is None:
        return Seeds(of, total)
    if isinstance(choice, str):
        ids = graph.split_ids(choice, of)
        return Seeds(of, len(ids), ids.source, split=choice.removesuffix("_mask"))
    array = choice
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or (array.dtype == bool and len(array) != total):
        raise InputError(
            f"{label}: is {array.dtype} of shape {array.shape}, but seeds are a list of ids, or a "
            f"mask over the {total} {counted}."
        )
    is_mask = array.dtype == bool
    rows = np.flatnonzero(array) if is_mask else check_ids(array, total, label, counted)
    return Seeds(of, len(rows), rows, from_mask=is_mask)


def _is_named(value: Any) -> bool:
    """Whether `value` is a name followed by a choice of seeds."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return isinstance(value[0], str) or _is_names(value[0])


def _is_names(value: Any) -> bool:
    return (
        isinstance(value, tuple | list) and bool(value) and all(isinstance(v, str) for v in value)
    )


def _with_split(graph: InnerGraph, name: str, owners: Sequence[Owner], label: str) -> Owner | None:
    """The one among `owners` that has the split `name`."""
    found = [of for of in owners if name.removesuffix("_mask") in graph.splits(of)]
    if len(found) > 1:
        raise InputError(
            f"{label}={name!r} is a split of each of {found}. Give one of them with the name, or "
            "a dict."
        )
    return found[0] if found else None


def _node_forms(graph: InnerGraph) -> str:
    if not graph.typed:
        return "Give ids such as [0, 1], a boolean mask, or the name of one split"
    types = graph.node_types[:2] or ["type"]
    several = ", ".join(f"{name!r}: ids" for name in types)
    return (
        f"Give {types[0]!r} for all nodes of a type, ({types[0]!r}, ids) for some, or a dict for "
        f"several types: {{{several}}}. A mask or one split's name can stand for the ids"
    )


def _link_forms(graph: InnerGraph) -> str:
    if not graph.typed:
        return "Give pairs of shape [2, E], edge ids, a boolean mask, or the name of one split"
    relations = graph.relations[:2] or [("source", "to", "destination")]
    several = ", ".join(f"{name!r}: pairs" for name in relations)
    return (
        f"Give {relations[0]!r} for all edges of a relation, ({relations[0]!r}, pairs) with pairs "
        f"of shape [2, E], or a dict for several relations: {{{several}}}"
    )


def _parsed(graph: InnerGraph, named: list[Any], links: bool) -> list[tuple[Any, Any]] | None:
    """Each name with its choice: None, a split or an array. `None` if either has no such form."""
    owners: list[Owner] = [*graph.relations] if links else [*graph.node_types]
    words = {word for of in owners for word in ([of] if isinstance(of, str) else spellings(of))}
    parsed, splits = [], set()
    if any(isinstance(choice, str) for _, choice in named):
        splits = {name for of in owners for name in graph.splits(of)}
        splits |= {name for of in owners for name in graph.columns(of) if graph.is_mask(name, of)}
    only_words, only_splits = words - splits, splits - words
    for name, choice in named:
        if not (isinstance(name, str | None) or (links and _is_names(name))):
            return None
        if isinstance(choice, str):
            # Two types, or two splits, look like a type with its split.
            if choice in only_words or (isinstance(name, str) and name in only_splits):
                return None
        elif choice is not None and (choice := numbers_of(choice)) is None:
            return None
        parsed.append((name, choice))
    return parsed


def node_seeds(graph: InnerGraph, value: Any, label: str) -> list[Seeds]:
    if isinstance(value, Mapping):
        named = list(value.items())
    elif _is_named(value):
        named = [(value[0], value[1])]
    elif isinstance(value, str) and value in graph.node_types:
        named = [(value, None)]
    elif isinstance(value, str) and len(graph.node_types) > 1:
        of = _with_split(graph, value, graph.node_types, label)
        named = [(of, value) if of else (value, None)]
    else:
        named = [(None, value)]
    if (parsed := _parsed(graph, named, links=False)) is None:
        raise wrong_form(label, value, _node_forms(graph))
    if len(graph.node_types) > 1 and any(of is None for of, _ in parsed):
        raise InputError(f"{label}: name a node type of {graph.node_types}. {_node_forms(graph)}.")
    return [_select(graph, graph.node_type(of), choice, label) for of, choice in parsed]


def link_seeds(graph: InnerGraph, value: Any, label: str) -> list[Seeds]:
    names_relation = isinstance(value, str) and graph.typed
    if isinstance(value, Mapping):
        named = list(value.items())
    elif _is_names(value) and (len(value) == 3 or set(value) <= set(graph.node_types)):
        named = [(value, None)]
    elif _is_named(value):
        named = [(value[0], value[1])]
    elif names_relation and graph.relations_named(value):
        named = [(value, None)]
    elif names_relation and len(graph.relations) != 1:
        of = _with_split(graph, value, graph.row_owners, label)
        named = [(of, value) if of else (value, None)]
    else:
        named = [(None, value)]
    if (parsed := _parsed(graph, named, links=True)) is None:
        raise wrong_form(label, value, _link_forms(graph))
    if len(graph.relations) != 1 and any(of is None for of, _ in parsed):
        raise InputError(f"{label}: name a relation of {graph.relations}. {_link_forms(graph)}.")
    return [_links(graph, of, choice, label) for of, choice in parsed]


def _links(graph: InnerGraph, name: Any, choice: Any, label: str) -> Seeds:
    if not isinstance(choice, np.ndarray) or choice.ndim == 1:
        return _select(graph, graph.relation(name), choice, label)
    of = _relation_of_pairs(graph, name)
    if choice.ndim != 2 or len(choice) != 2:
        remedy = "Transpose it" if choice.shape[1:] == (2,) else _link_forms(graph)
        raise FormError(
            f"{label}: has shape {choice.shape}, but links have shape [2, E]. {remedy}."
        )
    ends = [
        check_ids(ids, graph.count(node_type), label, "nodes" + graph.whose(node_type))
        for ids, node_type in zip(choice, (of[0], of[2]), strict=True)
    ]
    if graph.has(of) and _are_all_edges(graph, of, ends):
        return Seeds(of, len(ends[0]))
    return Seeds(of, len(ends[0]), pairs=np.stack(ends, axis=1))


def _relation_of_pairs(graph: InnerGraph, name: Any) -> RelationName:
    """A relation that is only predicted need not be in the graph. PyG's name for one is "to"."""
    if _is_names(name) and graph.has(name[0]) and graph.has(name[-1]):
        if len(name) == 3:
            return (name[0], name[1], name[2])
        if len(name) == 2 and not graph.relations_named(tuple(name)):
            return (name[0], "to", name[1])
    return graph.relation(name)


def _are_all_edges(graph: InnerGraph, relation: RelationName, ends: list[np.ndarray]) -> bool:
    """Whether these are the relation's own edges in their order, and so have its columns."""
    if len(ends[0]) != graph.count(relation):
        return False
    for rows in graph.edge_chunks(relation):
        if not np.array_equal(graph.ends(relation, rows), [ids[rows] for ids in ends]):
            return False
    return True


def check_same_rows(graph: InnerGraph, sets: list[Seeds]) -> None:
    """Splits that were made apart may be equally long by chance."""
    named = [(of, graph.split_ids(of.split, of.of)) for of in sets if of.split is not None]
    for (first, rows), (seeds, others) in itertools.pairwise(named):
        count = 0 if rows.source is others.source else len(rows)
        for part in chunks(graph.store.engine, count, 3 * rows.itemsize):
            if not np.array_equal(rows[part], others[part]):
                raise InputError(
                    f"the seeds of {first.of!r} and of {seeds.of!r} are different rows, so they "
                    "are not aligned. Split them with graph.split_edges(..., aligned=True)."
                )


def per_seed(
    graph: InnerGraph, sets: list[Seeds], value: Any, label: str
) -> list[tuple[Any, bool]]:
    """For each set, a column of labels or times or None, and whether ids index it, not positions.

    `value` is an array, a column's name, or a dict of those.
    """
    if isinstance(value, Mapping):
        owners: dict[Any, Any] = {}
        seeded = {seeds.of for seeds in sets}
        for name, own in value.items():
            owners[name if name in seeded else graph.owner(name)] = own
        for name in set(owners) - seeded:
            raise InputError(f"{label} names {name!r}, which has no seeds.")
    elif len(sets) > 1 and not (value is None or isinstance(value, str)):
        raise InputError(f"{label} must be a dict, or a column's name, as the seeds are a dict.")
    else:
        owners = {seeds.of: value for seeds in sets}
    found: list[tuple[Any, bool]] = []
    for seeds in sets:
        own = owners.get(seeds.of)
        if isinstance(own, str) and seeds.pairs is not None:
            raise InputError(
                f"{label}={own!r} names a column, but the seeds are pairs, which have none. Give "
                "them as a split or as edge ids."
            )
        if own is None or isinstance(own, str):
            found.append((own and graph.column(own, seeds.of), True))
        elif len(column := given(graph, own, label)) == seeds.count:
            found.append((column, False))
        else:
            raise InputError(
                f"{label}{graph.whose(seeds.of)} has length {len(column)}, but there are "
                f"{seeds.count} seeds. Give one for each, or name a column."
            )
    return found
