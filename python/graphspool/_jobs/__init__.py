"""Work over a whole store that needs no torch."""

from .derive import OPERATIONS, derive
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
    "derive",
    "is_on_disk",
    "new_matrix",
]
