"""A store's `TensorFrame`s in PyG's batches."""

from collections.abc import Mapping
from typing import Any

from .._base import Owner
from .._graph import InnerGraph, columns_of, joined_frame


def with_frame_columns(graph: InnerGraph, columns: Any) -> Any:
    """`columns=`, with the columns of each frame that it names in place of that name."""

    def expanded(names: Any, owners: list[Owner]) -> Any:
        if not isinstance(names, str | list | tuple | set):
            return names
        found = []
        for name in [names] if isinstance(names, str) else names:
            frames = (graph.frames(of).get(name, ()) for of in owners if isinstance(name, str))
            found += [column for parts in frames for column in columns_of(parts)] or [name]
        return found

    if isinstance(columns, Mapping):
        return {of: expanded(names, [graph.owner(of)]) for of, names in columns.items()}
    return expanded(columns, [*graph.node_types, *graph.relations])


def join_frames(data: Any, graph: InnerGraph) -> None:
    """Puts each frame in the place of its columns, if the batch has them all."""
    owners: list[Owner] = [*graph.node_types, *graph.relations]
    for owner in owners:
        for key, parts in graph.frames(owner).items():
            storage, names = data[owner] if graph.typed else data, columns_of(parts)
            if all(name in storage for name in names):
                storage[key] = joined_frame(key, parts, {name: storage[name] for name in names})
                for name in names:
                    del storage[name]
