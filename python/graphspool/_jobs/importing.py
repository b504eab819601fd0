"""`import_graph`: making a store of a source, and perhaps one that is like an earlier store."""

from typing import Any

from .._base import PathLike, Size, absolute, flag
from .._engine import Settings
from .._graph import inner_graph, open_with
from .._importers import placed, reader_of, write
from .replay import replay


def import_graph(
    source: Any,
    store: PathLike,
    *,
    undirected: bool = False,
    copy: bool = True,
    memory: Size | None = None,
    like: PathLike | None = None,
    overwrite: bool = False,
    **table_options: Any,
) -> list[str]:
    """Make the store `store` from a path, a PyG `Data` or `HeteroData`, or tables in memory.

    Those are a table of edges from pandas, polars or Arrow, or a dict with the keys of a TOML
    description, whose `file`s may be such tables.

    The store appears whole or not at all. Returns notes on what was inferred or left out.

    Args:
        source: a file, a folder or a glob in a form that `docs/importing.md` lists, or an object.
        store: the path of the new store.
        undirected: make each relation within one node type symmetric, and give any other a
            `rev_NAME` that shares its columns.
        copy: if false, columns stay in their files, which must then not change.
        memory: the budget. By default half of the machine's memory.
        like: the path of an earlier store. Its nodes, classes and categories keep their numbers,
            and its derived columns are made again, with their old shift and scale.
        overwrite: replace `store`, if that is a store, once the new one is whole.
        table_options: for a lone edge table, those of `graphspool import`: `src`, `dst`, `time`,
            `columns`, `relation_column`, `bipartite`, `unknown`, `header`, `delimiter`, `encoding`,
            `comments`, `decimal`, `dates`, `verbatim` and `adjacency`.

    Example:
        >>> np.savez("path.npz", edge_index=[[0, 1, 2], [1, 2, 3]], x=np.ones((4, 8)))
        >>> notes = graphspool.import_graph("path.npz", "path.gs", undirected=True)
        >>> graphspool.open("path.gs").num_edges()
        6
    """
    settings, overwrite = Settings.of(memory), flag(overwrite, "overwrite")
    old = None if like is None else inner_graph(open_with(absolute(like, "like"), settings))
    read = reader_of(source, table_options, old)
    if old is None and not overwrite:
        return write(read, store, undirected=undirected, copy=copy, memory=memory)
    with placed(absolute(store), overwrite) as path:
        notes = write(read, path, undirected=undirected, copy=copy, memory=memory)
        return notes if old is None else notes + replay(old, path, settings)
