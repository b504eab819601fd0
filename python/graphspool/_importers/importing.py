"""From what `import_graph` was given to the function that reads it."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

from .._arrays import is_instance
from .._base import InputError, absolute, unknown
from .._graph import InnerGraph
from . import pyg_data, recognise, tables
from .like import conform
from .spec import Context, GraphSpec

_PYG_KINDS = ("Data", "HeteroData")
_ARGUMENTS = ["undirected", "copy", "memory", "like", "overwrite"]


def reader_of(
    source: Any, table_options: dict[str, Any], like: InnerGraph | None
) -> Callable[[Context], GraphSpec]:
    for name in table_options.keys() - set(tables.OPTIONS):
        raise unknown("argument", name, [*_ARGUMENTS, *tables.OPTIONS])
    options = {name: value for name, value in table_options.items() if value is not None}

    def read(context: Context) -> GraphSpec:
        context = dataclasses.replace(context, like=like)
        if isinstance(source, str | os.PathLike):
            spec = recognise.read(absolute(source), context, options)
        elif isinstance(source, Mapping) or tables.is_table(source):
            spec = tables.read(source, context, options)
        else:
            if not any(is_instance(source, "torch_geometric.data", of) for of in _PYG_KINDS):
                raise InputError(
                    f"a {type(source).__name__} is not a graph. Give a path, a PyG Data or "
                    "HeteroData, a DataFrame of pandas or polars, an Arrow Table or Dataset, or a "
                    "dict that describes several tables."
                )
            recognise.refuse_options(type(source).__name__, options)
            spec = pyg_data.read(source, context)
        if like is not None:
            conform(spec, like, context)
        return spec

    return read
