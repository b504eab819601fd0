"""`import_graph`: recognising a source, and making a store of it."""

import os
from typing import Any

from .._base import PathLike, Size, absolute, unknown
from . import build, pyg_data, recognise, tables
from .spec import Context, GraphSpec


def import_graph(
    source: Any,
    store: PathLike,
    *,
    undirected: bool = False,
    copy: bool = True,
    memory: Size | None = None,
    **table_options: Any,
) -> list[str]:
    """Make the store `store` from a path, or from a PyG `Data` or `HeteroData`.

    The store appears whole or not at all. Returns notes on what was inferred or left out.

    Args:
        undirected: make each relation within one node type symmetric, and give any other a
            `rev_NAME` that shares its columns.
        copy: if false, columns stay in their files, which must then not change.
        memory: the budget. By default half of the machine's memory.
        table_options: for a lone edge table, those of `graphspool import`: `src`, `dst`, `time`,
            `columns`, `bipartite`, `unknown`, `header`, `delimiter`, `encoding`, `comments`,
            `decimal`, `dates` and `verbatim`.
    """
    for name in table_options.keys() - set(tables.OPTIONS):
        raise unknown("argument", name, ["undirected", "copy", "memory", *tables.OPTIONS])
    options = {name: value for name, value in table_options.items() if value is not None}

    def read(context: Context) -> GraphSpec:
        if isinstance(source, str | os.PathLike):
            return recognise.read(absolute(source), context, options)
        recognise.refuse_options(type(source).__name__, options)
        return pyg_data.read(source)

    return build.write(read, store, undirected=undirected, copy=copy, memory=memory)
