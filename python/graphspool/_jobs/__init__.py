"""Work over a whole store that needs no torch."""

from .columns import add_column
from .derive import OPERATIONS, derive
from .importing import import_graph
from .matrices import Matrix, MatrixWriter, is_on_disk, new_matrix
from .node_sets import NodeSet
from .products import NORMS, Fed, Propagator

__all__ = [
    "NORMS",
    "OPERATIONS",
    "Fed",
    "Matrix",
    "MatrixWriter",
    "NodeSet",
    "Propagator",
    "add_column",
    "derive",
    "import_graph",
    "is_on_disk",
    "new_matrix",
]
