"""Train graph neural networks on graphs larger than memory."""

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
