"""Train graph neural networks on graphs larger than memory.

`import_graph` makes a store of your data, `open` opens it with a memory budget, and `Loader` or
the loaders of `graphspool.pyg` give its batches.

The examples in all the docstrings take these imports and this store for granted. It has four
papers in a ring, and making it needs the `tables` extra.

Example:
    >>> import graphspool
    >>> import numpy as np
    >>> import pyarrow
    >>> papers = pyarrow.table({
    ...     "id": ["a", "b", "c", "d"],
    ...     "pages": [1.0, 2.0, 3.0, 4.0],
    ...     "topic": ["art", "law", "art", "law"],
    ...     "part": ["train", "train", "val", "test"],
    ... })
    >>> cites = pyarrow.table({"src": [*"abcd"], "dst": [*"bcda"], "time": [1, 2, 3, 4]})
    >>> description = {
    ...     "nodes": {"file": papers, "features": ["pages"], "label": "topic", "split": "part"},
    ...     "edges": {"file": cites, "time": "time"},
    ... }
    >>> notes = graphspool.import_graph(description, "papers.gs")
"""

from . import _released  # noqa: F401
from ._arrays import Array
from ._base import BudgetError, Error
from ._core import __version__
from ._graph import Column, Graph
from ._importers import open
from ._jobs import add_column, derive, import_graph
from ._loading import Batch, Block, Loader, Spool

__all__ = [
    "Array",
    "Batch",
    "Block",
    "BudgetError",
    "Column",
    "Error",
    "Graph",
    "Loader",
    "Spool",
    "__version__",
    "add_column",
    "derive",
    "import_graph",
    "open",
]
