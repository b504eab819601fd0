"""Seeds as people name them: ids, masks, splits, pairs, types, and dicts of those."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ._array import Array
from ._dtypes import is_storable, to_numbers, to_numpy
from ._errors import InputError, OutOfRangeError
from ._graph import Graph, Owner, spellings
from ._importers.build import is_plain
from ._importers.spec import RelationName
from ._store import Column, Source

#: How many seeds are compared at a time.
STEP = 1 << 20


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


def given(graph: Graph, value: Any, label: str) -> Column:
    """A user's array as a column, left in its file if it has one."""
    if isinstance(value, Column):
        return value
    if isinstance(value, Array) and is_plain(value._file):
        return Column(graph._store, value._file, label)
    array = to_numpy(value)
    if array.ndim == 0 or not is_storable(array.dtype):
        raise InputError(f"{label}: must be an array of numbers, not {value!r:.60}.")
    return Column(graph._store, array, label)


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


def _select(graph: Graph, of: Owner, choice: Any, label: str) -> Seeds:
    total = graph.num_nodes(of) if isinstance(of, str) else graph.num_edges(of)
    counted = ("nodes" if isinstance(of, str) else "edges") + graph._of(of)
    if choice is None:
        return Seeds(of, total)
    if isinstance(choice, str):
        ids = graph._split(choice, of)
        return Seeds(of, len(ids), ids._source, split=choice.removesuffix("_mask"))
    array = to_numpy(choice)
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


def _with_split(graph: Graph, name: str, owners: Sequence[Owner], label: str) -> Owner | None:
    """The one among `owners` that has the split `name`."""
    found = [of for of in owners if name.removesuffix("_mask") in graph.splits(of)]
    if len(found) > 1:
        raise InputError(
            f"{label}={name!r} is a split of each of {found}. Give one of them with the name, or "
            "a dict."
        )
    return found[0] if found else None


def node_seeds(graph: Graph, value: Any, label: str) -> list[Seeds]:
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
    return [_select(graph, graph._node_type(of), choice, label) for of, choice in named]


def link_seeds(graph: Graph, value: Any, label: str) -> list[Seeds]:
    names_relation = isinstance(value, str) and graph.typed
    if isinstance(value, Mapping):
        named = list(value.items())
    elif _is_names(value) and (len(value) == 3 or set(value) <= set(graph.node_types)):
        named = [(value, None)]
    elif _is_named(value):
        named = [(value[0], value[1])]
    elif names_relation and any(value in spellings(of) for of in graph.relations):
        named = [(value, None)]
    elif names_relation and len(graph.relations) != 1:
        owners = [of for at, of in enumerate(graph.relations) if graph._row_owner(of) == at]
        of = _with_split(graph, value, owners, label)
        named = [(of, value) if of else (value, None)]
    else:
        named = [(None, value)]
    return [_links(graph, of, choice, label) for of, choice in named]


def _links(graph: Graph, name: Any, choice: Any, label: str) -> Seeds:
    array = None if choice is None or isinstance(choice, str) else to_numpy(choice)
    if array is None or array.ndim != 2:
        return _select(graph, graph._relation(name), choice if array is None else array, label)
    # A relation that is only predicted need not be in the graph.
    if _is_names(name) and len(name) == 2 and tuple(name) not in (r[::2] for r in graph.relations):
        name = (name[0], "to", name[1])
    is_new = _is_names(name) and len(name) == 3 and {name[0], name[2]} <= set(graph.node_types)
    of: RelationName = (name[0], name[1], name[2]) if is_new else graph._relation(name)
    if array.shape[0] != 2:
        raise InputError(f"{label}: has shape {array.shape}, but links have shape [2, E].")
    ends = [
        check_ids(ids, graph.num_nodes(node_type), label, "nodes" + graph._of(node_type))
        for ids, node_type in zip(array, (of[0], of[2]), strict=True)
    ]
    if of in graph.relations and _are_all_edges(graph, of, ends):
        return Seeds(of, len(ends[0]))
    return Seeds(of, len(ends[0]), pairs=np.stack(ends, axis=1))


def _are_all_edges(graph: Graph, relation: RelationName, ends: list[np.ndarray]) -> bool:
    """Whether these are the relation's own edges in their order, and so have its columns."""
    count = graph.num_edges(relation)
    parts = (np.arange(start, min(start + STEP, count)) for start in range(0, count, STEP))
    return len(ends[0]) == count and all(
        np.array_equal(graph.edge_index(rows, relation), [ids[rows] for ids in ends])
        for rows in parts
    )


def check_same_rows(graph: Graph, sets: list[Seeds]) -> None:
    """Splits that were made apart may be equally long by chance."""
    named = [(of, graph._split(of.split, of.of)) for of in sets if of.split is not None]
    for (first, rows), (seeds, others) in itertools.pairwise(named):
        if rows._source is not others._source and not all(
            np.array_equal(rows[start : start + STEP], others[start : start + STEP])
            for start in range(0, len(rows), STEP)
        ):
            raise InputError(
                f"the seeds of {first.of!r} and of {seeds.of!r} are different rows, so they are "
                "not aligned. Split them with graph.split_edges(..., aligned=True)."
            )


def per_seed(graph: Graph, sets: list[Seeds], value: Any, label: str) -> list[tuple[Any, bool]]:
    """For each set, a column of labels or times or None, and whether ids index it, not positions.

    `value` is an array, a column's name, or a dict of those.
    """
    if isinstance(value, Mapping):
        owners: dict[Any, Any] = {}
        for name, own in value.items():
            owners[name if any(name == s.of for s in sets) else graph._owner(name)] = own
        for name in set(owners) - {seeds.of for seeds in sets}:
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
                f"{label}{graph._of(seeds.of)} has length {len(column)}, but there are "
                f"{seeds.count} seeds. Give one for each, or name a column."
            )
    return found
