"""The loaders of PyG that are not replaced, so that one import line serves for all."""

import functools
import os
from abc import ABCMeta
from typing import Any

import torch_geometric.loader

from .._base import InputError
from .._graph import Graph
from .._loading import Loader, Spool

#: PyG's names for a loader's first argument.
FIRST = ("data", "dataset", "cluster_data", "edge_index", "loader", "loaders")


class _StandsForPygs(ABCMeta):
    """Calling the class makes PyG's own object. A user's subclass is made as usual."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        for value in [*args[:1], *(kwargs[name] for name in FIRST if name in kwargs)]:
            if issubclass(cls, torch_geometric.loader.ZipLoader) and _has_ours(value):
                raise InputError(
                    "ZipLoader takes only PyG's own loaders. Use zip(one, other), with the same "
                    "seed= to shuffle them alike, or give one loader a dict of seeds and "
                    "aligned=True."
                )
            if _is_own(cls) and isinstance(value, Graph | str | os.PathLike):
                raise InputError(
                    f"{cls.__name__} is PyG's own, and needs its data in memory. For a store, use "
                    "NeighborLoader or LinkNeighborLoader of graphspool.pyg; for every node's "
                    "output, graphspool.inference.layerwise."
                )
        return cls.__base__(*args, **kwargs) if _is_own(cls) else super().__call__(*args, **kwargs)  # type: ignore[misc]

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls.__base__ if _is_own(cls) else cls, subclass)  # type: ignore[arg-type]


def _has_ours(loaders: Any) -> bool:
    return isinstance(loaders, list | tuple) and any(
        isinstance(of, Loader | Spool) for of in loaders
    )


def _is_own(kind: type) -> bool:
    return kind.__module__ == __package__


@functools.cache
def pygs_own(name: str) -> Any:
    if name not in (*torch_geometric.loader.__all__, "RandomNodeSampler"):
        raise AttributeError(f"module {__package__!r} has no attribute {name!r}")
    own = getattr(torch_geometric.loader, name)
    if not isinstance(own, type):
        return own
    return _StandsForPygs(name, (own,), {"__module__": __package__, "__doc__": own.__doc__})
