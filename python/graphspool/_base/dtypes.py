"""Element types, and taking arrays from numpy or torch without importing torch."""

import sys
from functools import cache
from typing import Any

import numpy as np

from .errors import InputError

#: numpy has no bfloat16, so its bits travel as uint16, marked.
BFLOAT16 = np.dtype(np.uint16, metadata={"graphspool": "bfloat16"})


def is_bfloat16(dtype: np.dtype) -> bool:
    return dtype.metadata is not None and dtype.metadata == BFLOAT16.metadata


def is_storable(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def dtype_name(dtype: np.dtype, label: object) -> str:
    """The engine's name for `dtype`."""
    if not is_storable(dtype):
        raise InputError(
            f"{label}: holds {dtype}, but a column holds booleans, integers or floats. "
            "Convert it to numbers, or leave it out."
        )
    return "bfloat16" if is_bfloat16(dtype) else dtype.name


def native(dtype: np.dtype) -> np.dtype:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


@cache
def named_dtype(name: str) -> np.dtype:
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def spelling(dtype: Any) -> str:
    """The name of a `dtype=` argument, which is a name, or a type of numpy's or torch's."""
    if dtype is int or dtype is float:
        return np.dtype(dtype).name
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def to_numpy(value: Any) -> np.ndarray:
    """A tensor is copied, since torch may free the memory under a view of it."""
    if not is_tensor(value):
        return np.asarray(value)
    torch = sys.modules["torch"]
    value = value.detach().to("cpu", copy=True)
    if hasattr(value, "as_tensor"):  # PyG's EdgeIndex and Index
        value = value.as_tensor()
    if value.dtype == torch.bfloat16:
        return value.view(torch.int16).numpy().view(BFLOAT16)
    return value.numpy()


def to_numbers(array: np.ndarray) -> np.ndarray:
    """`array`, with bfloat16 widened to float32 so that numpy can compute with it."""
    if is_bfloat16(array.dtype):
        return (array.astype(np.uint32) << 16).view(np.float32)
    return array
