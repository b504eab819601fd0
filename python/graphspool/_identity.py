"""What decides a loader's batches, as named plain values that are the same on every host."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ._indexing import bytes_of
from ._request import Request
from ._store import Column

Identity = dict[str, Any]


def digest(parts: Iterable[Any]) -> str:
    """Of arrays and JSON values."""
    state = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(bytes_of(np.ascontiguousarray(part)).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode())
    return state.hexdigest()[:12]


def _content(column: Column) -> str:
    """A store's arrays have checksums already."""
    source = column._source
    return digest([source["extents"]] if isinstance(source, dict) else column._chunks())


def of_request(request: Request) -> Identity:
    graph, described = request.graph, dict(request.description)
    seeds, relations = described.pop("seeds"), described.pop("relations")
    topology = [
        array["extents"]
        for relation in graph._store.manifest["relations"]
        for array in relation.values()
        if isinstance(array, dict) and "extents" in array
    ]
    fanouts = [of["fanouts"] for of in relations]
    # The plainest come first, since the first difference is the one that is reported.
    return {
        "node count": sum(graph.num_nodes(name) for name in graph.node_types),
        "edge count": sum(graph.num_edges(name) for name in graph.relations),
        "checksum of the edges": digest(topology),
        "seed count": request.count,
        "seed types": json.dumps([of.of for of in request.sets]),
        "fanout": json.dumps(fanouts[0] if len(fanouts) == 1 else fanouts),
        "time_attr": request.options.time_attr,
        "weight_attr": request.options.weight_attr,
        "exclude_targets": bool(request.options.exclude_targets),
        "held_out": any(of["held_out"] for of in relations),
        **{
            name: json.dumps(value) if isinstance(value, dict | list) else value
            for name, value in described.items()
        },
        "columns": json.dumps(sorted(of.key.split("/", 1)[1] for of in request.lookups)),
        "checksum of the seeds, times and weights": digest(
            [seeds, relations, *map(_content, request.tables)]
        ),
    }


def difference(one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[str, Any, Any] | None:
    """The first name whose values differ, and those values."""
    for name in {**one, **other}:
        if one.get(name) != other.get(name):
            return name, one.get(name), other.get(name)
    return None
