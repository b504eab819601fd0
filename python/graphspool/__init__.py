"""Train graph neural networks on graphs larger than memory."""

from ._array import Array
from ._batch import Batch, Block
from ._core import __version__
from ._derive import derive
from ._errors import BudgetError, Error
from ._graph import Graph, open
from ._importers import import_graph
from ._loader import Loader
from ._spool import Spool
from ._store import Column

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
    "derive",
    "import_graph",
    "open",
]
