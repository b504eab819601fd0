"""Edges that a PyG object keeps as a sparse matrix, under `adj_t` or `adj`."""

import sys
from typing import Any

from .._base import is_tensor, spelling
from .cutting import is_instance, shape_of

#: In `adj_t` a row is a destination, and in `adj` a source.
KEYS = ("adj_t", "adj")


def value_column(key: str) -> str:
    """The name under which a matrix's values are a column of its edges."""
    return f"{key}_value"


def matrices_of(storage: Any) -> dict[str, Any]:
    return {key: storage[key] for key in KEYS if key in storage and _is_matrix(storage[key])}


def _is_matrix(value: Any) -> bool:
    if is_tensor(value):
        return spelling(value.layout) in ("sparse_coo", "sparse_csr", "sparse_csc")
    return is_instance(value, "torch_sparse", "SparseTensor")


def node_counts(key: str, matrix: Any) -> tuple[int, ...]:
    """Of the sources and of the destinations."""
    return shape_of(matrix)[:2][:: -1 if key == "adj_t" else 1]


def edge_index_of(key: str, matrix: Any) -> Any:
    """In the order of the matrix's values."""
    torch = sys.modules["torch"]
    if not is_tensor(matrix):
        rows, columns, _ = matrix.coo()
    elif matrix.layout == torch.sparse_csr:
        rows, columns = torch.repeat_interleave(matrix.crow_indices().diff()), matrix.col_indices()
    elif matrix.layout == torch.sparse_csc:
        rows, columns = matrix.row_indices(), torch.repeat_interleave(matrix.ccol_indices().diff())
    else:
        rows, columns = matrix.coalesce().indices()
    return torch.stack([columns, rows] if key == "adj_t" else [rows, columns])


def values_of(matrix: Any) -> Any:
    """`None` if it has none."""
    if not is_tensor(matrix):
        return matrix.storage.value()
    return (matrix.coalesce() if matrix.is_sparse else matrix).values()


def matrix_like(key: str, matrix: Any, edge_index: Any, values: Any, counts: list[int]) -> Any:
    """A batch's edges in the form of `matrix`. `counts` are its sources and destinations."""
    torch = sys.modules["torch"]
    device = edge_index.device if values is None else values.device
    ends = (edge_index.flip(0) if key == "adj_t" else edge_index).to(device)
    shape = tuple(counts[:: -1 if key == "adj_t" else 1])
    if not is_tensor(matrix):
        return type(matrix)(row=ends[0], col=ends[1], value=values, sparse_sizes=shape)
    if values is None:
        values = torch.ones(ends.shape[1], device=device)
    made = torch.sparse_coo_tensor(ends, values, shape + values.shape[1:], check_invariants=False)
    return made.coalesce().to_sparse(layout=matrix.layout)
