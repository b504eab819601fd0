"""`import_graph`: recognising a source, and making a store of it."""

import os
from typing import Any

from .._engine import PathLike, absolute
from .._errors import MissingError
from .._sizes import Size
from . import build, folder, pyg_data
from .spec import Context, GraphSpec


def import_graph(
    source: Any,
    store: PathLike,
    *,
    undirected: bool = False,
    copy: bool = True,
    memory: Size | None = None,
) -> list[str]:
    """Make the store `store` from a path, or from a PyG `Data` or `HeteroData`.

    The store appears whole or not at all. Returns notes on what was inferred or left out.

    Args:
        undirected: make each relation within one node type symmetric, and give any other a
            `rev_NAME` that shares its columns.
        copy: if false, columns stay in their files, which must then not change.
        memory: the budget. By default half of the machine's memory.
    """

    def read(context: Context) -> GraphSpec:
        if not isinstance(source, str | os.PathLike):
            return pyg_data.read(source)
        path = absolute(source)
        if not path.exists():
            raise MissingError(f"{path}: not found. Check the path.")
        return folder.read(path)

    return build.write(read, store, undirected=undirected, copy=copy, memory=memory)
