"""`add_column`, and the request by which the engine adds any column to a store."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from .. import _core
from .._base import (
    ExistsError,
    InputError,
    Owner,
    PathLike,
    Size,
    check_row,
    explained,
    is_reserved,
    wrong_form,
)
from .._engine import Settings
from .._graph import InnerGraph, inner_graph, open_with
from .._importers import engine_input, source_of
from .products import SHAPE


def add_column(
    store: PathLike,
    name: str,
    array: Any,
    *,
    of: Owner | None = None,
    overwrite: bool = False,
    memory: Size | None = None,
) -> None:
    """Copy `array` into the store at `store`, whole or not at all. Open the store again to see it.

    Args:
        store: the path of the store.
        name: the new column's name.
        array: a row for each node or edge: an array, a tensor, a `graphspool.Array` or a `Column`.
            Or a dict of those by node type or relation, as `layerwise` returns for a typed graph.
        of: the node type or the relation that gets the column. By default the only node type.
            With a dict, the only entry to store.
        overwrite: allow `name` to be that of an existing column.
        memory: the budget. By default half of the machine's memory.

    Example:
        >>> graphspool.add_column("papers.gs", "year", np.array([1999, 2004, 2010, 2021]))
        >>> graphspool.open("papers.gs").column("year")[[3, 0]]
        array([2021, 1999])
    """
    check_name(name)
    graph = inner_graph(open_with(store, Settings.of(memory)))
    named = array if isinstance(array, Mapping) else {of: array}
    given = {graph.owner(owner): rows for owner, rows in named.items()}
    if of is not None and graph.owner(of) in given:
        given = {graph.owner(of): given[graph.owner(of)]}
    elif of is not None or not given:
        raise wrong_form("array", array, "Give an array, or a dict that has one for the node type")
    # All are checked before any is written.
    arrays: list[Callable[[int, int], np.ndarray]] = []
    inputs = {}
    for owner, rows in given.items():
        label = f"column {name!r}{graph.whose(owner)}"
        inputs[owner] = engine_input(_source(rows, label, graph, owner), label, arrays)
        if name in graph.columns(owner) and not overwrite:
            raise ExistsError(
                f"{graph.store.path}: has a {label} already. Choose another name, or pass "
                "overwrite=True."
            )
        _check_free(graph, owner, name)
    for owner, described in inputs.items():
        record = {"column": name, "dtype": described["dtype"]}
        with explained(store):
            write_column(graph, owner, name, {"given": described}, record, overwrite, arrays)


def _source(rows: Any, label: str, graph: InnerGraph, owner: Owner) -> Any:
    try:
        source = source_of(np.asarray(rows) if isinstance(rows, list | tuple) else rows, label)
    except ValueError:
        source = None
    if source is None:
        raise wrong_form("array", rows, "Give a dense array of numbers")
    if source.shape[0] != graph.count(owner):
        what = "nodes" if isinstance(owner, str) else "edges"
        raise InputError(
            f"{label}: the array has {source.shape[0]:,} rows, but there are "
            f"{graph.count(owner):,} {what}. Give a row for each, or say whose they are with of=."
        )
    check_row(label, source.shape, source.dtype.itemsize)
    return source


def check_name(name: Any) -> None:
    if not (isinstance(name, str) and name):
        raise InputError(f"name must be some text, not {name!r}.")


def _check_free(graph: InnerGraph, owner: Owner, name: str) -> None:
    if is_reserved(name, isinstance(owner, str), graph.typed):
        raise InputError(f"batches have their own {name}. Give the column another name.")


def write_column(
    graph: InnerGraph,
    owner: Owner,
    name: str,
    job: Any,
    record: dict[str, Any],
    overwrite: bool,
    arrays: Sequence[Callable[[int, int], np.ndarray]] = (),
) -> Any:
    """Has the engine run `job` on `record`'s column, and returns the record that it kept."""
    _check_free(graph, owner, name)
    if isinstance(owner, str):
        place, key = {"nodes": graph.number(owner)}, owner
    else:
        at = graph.row_owner(owner)
        place, key = {"relation": at}, "___".join(graph.relations[at])
    engine, manifest = graph.store.settings.engine(), graph.store.manifest
    request = {
        "store_id": manifest.id,
        "owner": place,
        "column": record["column"],
        "name": name,
        "dtype": record["dtype"],
        "overwrite": bool(overwrite),
        "operation": job,
        "record": record,
        "record_key": key,
        "history": list(map(asdict, manifest.history)),
        "memory_bytes": engine.memory_bytes,
        "threads": engine.threads,
        "shape": SHAPE.get(),
    }
    return json.loads(_core.derive(engine, graph.store.path, json.dumps(request), list(arrays)))
