"""Sparse features as the dense rows that a store holds."""

import math
import shutil
from typing import Any

import numpy as np

from .._arrays import FileArray, is_instance, shape_of
from .._base import is_storable, is_tensor, spelling, to_numbers, to_numpy
from .spec import Context
from .work import Appender, row_ranges


def is_sparse(value: Any) -> bool:
    if is_tensor(value):
        return spelling(value.layout).startswith("sparse")
    kinds = (
        ("scipy.sparse", "spmatrix"),
        ("scipy.sparse", "sparray"),
        ("torch_sparse", "SparseTensor"),
    )
    return any(is_instance(value, *kind) for kind in kinds)


def dense_rows(value: Any, context: Context) -> FileArray | None:
    """`None` unless it is a matrix of real numbers, and the disk has room for it twice."""
    if is_instance(value, "torch_sparse", "SparseTensor"):
        value = value.to_torch_sparse_coo_tensor()
    shape = shape_of(value)
    if len(shape) != 2 or (is_tensor(value) and value.dense_dim()):
        return None
    if is_tensor(value):
        value = value.detach().to_sparse_coo().coalesce()
        (rows, columns), values = to_numpy(value.indices()), to_numbers(to_numpy(value.values()))
    else:
        value = value.tocsr().tocoo()
        rows, columns, values = value.row, value.col, value.data
    size = math.prod(shape) * values.itemsize
    if not is_storable(values.dtype) or 2 * size > shutil.disk_usage(context.work).free:
        return None
    out = Appender(context, values.dtype, shape[1:])
    for start, stop in row_ranges(context, shape[0], shape[1] * values.itemsize):
        own = slice(*np.searchsorted(rows, np.array([start, stop], rows.dtype)))
        dense = np.zeros((stop - start, shape[1]), values.dtype)
        np.add.at(dense, (rows[own] - start, columns[own]), values[own])
        out.add(dense)
    return out.array
