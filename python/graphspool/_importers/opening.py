"""`open`: a graph from the path of a store, or from a PyG object."""

import os
from typing import Any

from .._base import InputError, PathLike, Size
from .._engine import Settings
from .._graph import Graph, inner_graph, open_with
from .data_graph import DataGraph


def open(
    store: Any,
    memory: Size | None = None,
    scratch: PathLike | None = None,
    scratch_size: Size | None = None,
    *,
    threads: int | None = None,
    io: str = "auto",
    hot_fraction: float | None = None,
) -> Graph:
    """Open a store by its path, or wrap a PyG `Data` or `HeteroData` without copying its columns.

    Args:
        store: the path of a store, or the PyG object.
        memory: the budget for all its loaders, on all ranks of this host. By default half of the
            machine's memory, or of the container's.
        scratch: a folder on a local disk, for hot rows and packs. By default `~/.cache/graphspool`.
        scratch_size: the most that scratch may take. By default half of the free space.
        threads: for sampling and gathering. By default this process's share of the cores.
        io: `"pread"` to do without io_uring, and `"buffered"` without direct I/O as well.
        hot_fraction: keep at most this share of each column in memory, as a larger graph would.

    Example:
        >>> graph = graphspool.open("papers.gs", memory="1GiB")  # help(graphspool) makes this store
        >>> graph.num_nodes(), graph.columns()
        (4, ['x', 'y'])
    """
    settings = Settings.of(memory, scratch, scratch_size, threads, io, hot_fraction)
    return open_source(store, settings)


def open_source(source: Any, settings: Settings) -> Graph:
    if isinstance(source, str | os.PathLike):
        return open_with(source, settings)
    if isinstance(source, Graph):
        raise InputError("this graph is open already. Use it as it is, or give its path or Data.")
    return Graph(DataGraph(source, settings))


def as_graph(source: Any) -> Graph:
    """The graph for a new loader or job."""
    if not isinstance(source, Graph):
        return open(source)
    present = inner_graph(source).present()
    return source if present is inner_graph(source) else Graph(present)
