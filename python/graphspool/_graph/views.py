"""`graph[name]`: one node type or relation, with attributes as in a `HeteroData`."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import InputError, Owner, unknown
from .column import Column
from .frames import StoredFrame, columns_of
from .inner import InnerGraph


class _NoAttribute(InputError, AttributeError, KeyError):
    __str__ = Exception.__str__


class View:
    """Its columns by name, `NAME_mask` for each split, and a relation's `edge_index`."""

    def __init__(self, graph: InnerGraph, owner: Owner) -> None:
        self._graph, self._owner = graph, owner

    def keys(self) -> list[str]:
        graph, owner = self._graph, self._owner
        frames = graph.frames(owner)
        parts = {name for of in frames.values() for name in columns_of(of)}
        names = [] if isinstance(owner, str) else ["edge_index"]
        names += [name for name in graph.columns(owner) if name not in parts]
        masks = (f"{name}_mask" for name in graph.listed_splits(owner))
        return list(dict.fromkeys([*names, *frames, *graph.cutters(owner), *masks]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __contains__(self, name: object) -> bool:
        return name in self.keys()

    def __getitem__(self, name: str) -> Any:
        graph, owner = self._graph, self._owner
        if name in graph.columns(owner):
            return named_column(graph, name, owner)
        if name not in self:
            raise _NoAttribute(str(unknown(f"attribute{graph.whose(owner)}", name, self.keys())))
        if parts := graph.frames(owner).get(name):
            return StoredFrame(
                name, parts, {of: graph.column(of, owner) for of in columns_of(parts)}
            )
        if name in graph.cutters(owner):
            return graph.storage(owner)[name]
        if name == "edge_index" and not isinstance(owner, str):
            return graph.ends(owner, slice(0, graph.count(owner))).astype(np.int64, order="C")
        mask = np.zeros(graph.count(owner), bool)
        for ids in graph.split_ids(name.removesuffix("_mask"), owner).chunks():
            mask[ids] = True
        return mask

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        noun = "node" if isinstance(self._owner, str) else "edge"
        if name == f"num_{noun}s":
            return self._graph.count(self._owner)
        if name in ("num_features", f"num_{noun}_features"):
            keys = ("x", "tf") if noun == "node" else ("edge_attr",)
            features = next((self[key] for key in keys if key in self), np.empty((0, 0)))
            if hasattr(features, "num_cols"):
                return features.num_cols
            return features.shape[-1] if len(features.shape) > 1 else 1
        return self[name]

    def __dir__(self) -> list[str]:
        count = "num_nodes" if isinstance(self._owner, str) else "num_edges"
        return [*self.keys(), "keys", "num_features", count]

    def __repr__(self) -> str:
        return f"{{{self._graph.described(self._owner)}}}"


def named_column(graph: InnerGraph, name: str, owner: Owner) -> Column:
    """With its names and its derivation."""
    column, entry = Column(graph.column(name, owner)), graph.entry(owner)
    column.derivation = made = copy.copy(entry.derivations.get(name))
    # Scaling, casting or quantising a column in its own place leaves its names true.
    while made is not None and made["column"] == name and "over" not in made:
        made = made.get("earlier")
    if made is None:
        column.names = copy.copy(entry.value_names.get(name))
    return column
