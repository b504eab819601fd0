"""What decides a loader's batches, as named plain values that are the same on every host."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import MISSING, fields
from typing import Any

import numpy as np

from .._arrays import bytes_of
from .._engine import ArrayEntry
from .._graph import InnerColumn
from .options import Sampling
from .request import Request

Identity = dict[str, Any]

_DEFAULTS = {of.name: of.default for of in fields(Sampling) if of.default is not MISSING}
_DEFAULTS["held_out"] = "[]"
#: Any argument may change it, and that argument is the one to report.
_ARRAYS = "checksum of the seeds, times and weights"


def digest(parts: Iterable[Any]) -> str:
    """Of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(bytes_of(np.ascontiguousarray(part)).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode())
    return state.hexdigest()[:12]


def _extents(array: ArrayEntry) -> list[Any]:
    return [extent.as_json() for extent in array.extents]


def _content(column: InnerColumn) -> str:
    """A store's arrays have checksums already."""
    if isinstance(column.source, ArrayEntry):
        return digest([_extents(column.source)])
    with closing(column.chunks()) as parts:
        return digest(parts)


def of_request(request: Request) -> Identity:
    """Saved states hold this, so it names only what users do. See docs/formats.md."""
    graph, options, negatives = request.graph, request.options, request.negatives
    topology = [_extents(array) for of in graph.store.manifest.relations for array in of.topology()]
    described = request.description
    fanouts = [of["fanouts"] for of in described["relations"]]
    arguments = {
        **{name: bool(getattr(options, name)) for name, of in _DEFAULTS.items() if of is False},
        "disjoint": described["disjoint"],
        "subgraph_type": options.shape,
        "weight_attr": options.weight_attr,
        "time_attr": options.time_attr,
        "temporal_strategy": "last" if (described["time"] or {}).get("last") else "uniform",
        "time_window": (described["time"] or {}).get("window"),
        "neg_sampling": negatives and json.dumps([negatives.mode, float(negatives.amount)]),
        "fold": options.fold,
        "held_out": json.dumps(sorted(request.held_out)),
    }
    # The plainest come first, since the first difference is the one that is reported.
    return {
        "node count": sum(graph.count(name) for name in graph.node_types),
        "edge count": sum(graph.count(name) for name in graph.relations),
        "checksum of the edges": digest(topology),
        "seed count": request.count,
        "seed types": json.dumps([of.of for of in request.sets]),
        "fanout": json.dumps(fanouts[0] if len(fanouts) == 1 else fanouts),
        "batch_size": int(options.batch_size),
        # Leaving defaults out lets a state fit a later release that has more arguments.
        **{name: value for name, value in arguments.items() if value != _DEFAULTS[name]},
        "columns": json.dumps(sorted(of.key.split("/", 1)[1] for of in request.lookups)),
        _ARRAYS: digest(_arrays(request)),
    }


def _arrays(request: Request) -> list[Any]:
    """The contents of each array that sampling reads, in places that stand for their roles."""

    known: dict[int, str] = {}

    def content(table: int) -> str:
        """Aligned relations share their splits, and a split hides edges in several relations."""
        column = request.tables[table]
        if id(column.source) not in known:
            known[id(column.source)] = _content(column)
        return known[id(column.source)]

    def contents(*tables: int | None) -> list[str | None]:
        return [None if at is None else content(at) for at in tables]

    found = [contents(*request.description["node_times"])]
    for seeds in request.description["seeds"]:
        links, time = seeds["kind"].get("links", {}), seeds["time"] or {}
        own = contents(seeds["rows"], links.get("pairs"), time.get("by_row"))
        own += contents(time.get("by_position"), *links.get("weights", []))
        found.append([seeds["count"], *own, *(at for at, _ in links.get("aligned", []))])
    for of in request.description["relations"]:
        hidden = sorted({content(split["rows"]) for split in of["held_out"]})
        found.append([*contents(of["time"], of["weight"]), *hidden])
    return found


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[str, Any, Any] | None:
    """The first name whose values differ, and those values."""
    for name in sorted({**one, **other}, key=lambda name: name == _ARRAYS):
        first, second = (of.get(name, _DEFAULTS.get(name)) for of in (one, other))
        if first != second:
            return name, first, second
    return None
