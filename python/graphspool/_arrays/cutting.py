"""A batch's part of an attribute that a store could not hold, such as a list or a `TensorFrame`."""

import sys
from typing import Any

import numpy as np

from .._base import InputError, is_tensor, native, spelling
from .live import LiveArray, dtype_of, plain


def is_instance(value: Any, module: str, name: str) -> bool:
    """A class whose package was never imported has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def shape_of(value: Any) -> tuple[int, ...]:
    """As much of it as tells whose rows `value` has. Empty if it has none."""
    if is_tensor(value):
        return (value.size(0),) if value.is_nested else tuple(value.shape)
    if isinstance(value, list | tuple) or is_instance(value, "torch_frame", "TensorFrame"):
        return (len(value),)
    if is_instance(value, "torch_sparse", "SparseTensor"):
        return tuple(value.sizes())
    shape = getattr(value, "shape", ())
    return tuple(shape) if isinstance(shape, tuple) else ()


def stays_a_tensor(value: Any) -> bool:
    """Whether its rows would lose their graph or their device as a numpy array."""
    return is_tensor(value) and (value.requires_grad or not value.is_cpu)


def cut(value: Any, ids: np.ndarray, axis: int, label: str) -> Any:
    try:
        return _cut(value, ids, axis, label)
    except (TypeError, LookupError, NotImplementedError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"{label}: a {type(value).__name__} cannot be cut to a batch ({cause}). Make it a "
            "dense tensor, or leave it out with columns=."
        ) from None


def _cut(value: Any, ids: np.ndarray, axis: int, label: str) -> Any:
    if isinstance(value, list | tuple):
        return [value[at] for at in ids.tolist()]
    if isinstance(value, np.ndarray):
        rows = np.moveaxis(np.moveaxis(value, axis, 0)[ids], 0, axis)
        return np.ascontiguousarray(rows, native(rows.dtype))
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "DataFrame"):
        return value.take(ids, axis)
    if is_instance(value, "scipy.sparse", "spmatrix") or is_instance(
        value, "scipy.sparse", "sparray"
    ):
        return (value.tocsc()[:, ids] if axis else value.tocsr()[ids]).asformat(value.format)
    torch = sys.modules["torch"]
    if is_instance(value, "torch_sparse", "SparseTensor"):
        return value.index_select(axis, torch.tensor(ids, device=value.device()))
    if is_instance(value, "torch_frame", "TensorFrame"):
        return value[torch.tensor(ids, device=value.device)]
    if not is_tensor(value):
        return value[(*[slice(None)] * axis, ids)]
    if dtype_of(value) is not None and not stays_a_tensor(value):
        rows = LiveArray.of(plain(value).movedim(axis, 0), label)[ids]
        return np.ascontiguousarray(np.moveaxis(rows, 0, axis))
    index = torch.tensor(ids, device=value.device)
    if value.is_nested or spelling(value.layout) in ("strided", "sparse_coo"):
        return value.index_select(axis, index)
    # torch selects rows in no compressed layout, and a batch's rows need not fill whole blocks.
    rows = value.to_sparse_coo().index_select(axis, index)
    is_blocked = value.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return rows if is_blocked else rows.to_sparse(layout=value.layout)
