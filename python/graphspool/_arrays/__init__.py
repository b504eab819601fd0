"""Arrays that are read by rows: in a file, or in memory that stays the user's."""

from .array import Array, file_behind, read_rows
from .cutting import cut, is_instance, shape_of, stays_a_tensor
from .indexing import Rows, bytes_of
from .live import SMALL_BYTES, LiveArray, Watch, dtype_of, plain
from .mappings import file_of, is_mapped_for_writing
from .matrices import (
    KEYS,
    edge_index_of,
    matrices_of,
    matrix_like,
    node_counts,
    value_column,
    values_of,
)
from .npy import FileArray, describe, is_plain

__all__ = [
    "KEYS",
    "SMALL_BYTES",
    "Array",
    "FileArray",
    "LiveArray",
    "Rows",
    "Watch",
    "bytes_of",
    "cut",
    "describe",
    "dtype_of",
    "edge_index_of",
    "file_behind",
    "file_of",
    "is_instance",
    "is_mapped_for_writing",
    "is_plain",
    "matrices_of",
    "matrix_like",
    "node_counts",
    "plain",
    "read_rows",
    "shape_of",
    "stays_a_tensor",
    "value_column",
    "values_of",
]
