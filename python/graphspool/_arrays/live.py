"""Arrays that stay the user's, who may change, move or free their memory at any time."""

import itertools
import math
import mmap
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from .. import _core
from .._base import (
    DamagedError,
    InputError,
    is_storable,
    is_tensor,
    named_dtype,
    native,
    spelling,
    to_numpy,
)
from .._engine import PerProcess
from .indexing import Rows, bytes_of

_TORCH_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"}
_TORCH_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: Reading this much takes less time than the rest of a batch's delivery.
SMALL_BYTES = 256 << 10
#: Its buffers are reused, since fresh pages cost more than a checksum does.
_CHECKSUMS: PerProcess[_core.Copier] = PerProcess()


def dtype_of(value: Any) -> np.dtype | None:
    """`None` unless `value` is a dense array of numbers that has rows."""
    if is_tensor(value):
        return None if value.is_nested or not value.ndim else _of_torch(value.layout, value.dtype)
    if isinstance(value, np.ndarray | Rows) and value.ndim and is_storable(value.dtype):
        return native(value.dtype)
    return None


@cache
def _of_torch(layout: Any, dtype: Any) -> np.dtype | None:
    fits = spelling(layout) == "strided" and spelling(dtype) in _TORCH_DTYPES
    return named_dtype(spelling(dtype)) if fits else None


def _same(value: Any) -> Any:
    return value


def _transposed(find: Callable[[], Any]) -> Any:
    return plain(find()).T


def plain(value: Any) -> Any:
    """A tensor without its graph, whose shape and storage `set_` and `.data =` do not reach."""
    if not is_tensor(value):
        return value
    value = value.as_tensor() if hasattr(value, "as_tensor") else value  # PyG's EdgeIndex
    return value.detach().resolve_neg() if value.is_neg() else value.detach()


class LiveArray(Rows):
    """Each read copies rows of the array that `find` gives then, on the caller's thread."""

    def __init__(self, find: Callable[[], Any], label: str, count: int | None = None) -> None:
        self.find, self._label, value = find, label, find()
        dtype = dtype_of(value)
        if dtype is None:
            raise InputError(f"{label}: must be a dense array of numbers, not {value!r:.60}.")
        self.shape = (value.shape[0] if count is None else count, *value.shape[1:])
        self.dtype = dtype

    @classmethod
    def of(cls, value: Any, label: str) -> "LiveArray":
        return cls(partial(_same, value), label)

    @property
    def T(self) -> "LiveArray":
        return LiveArray(partial(_transposed, self.find), self._label)

    def read(self, rows: np.ndarray | range) -> np.ndarray:
        return self.take(rows, _core.Copier(1, 0))

    _read = read

    def take(self, rows: np.ndarray | range, copier: _core.Copier) -> np.ndarray:
        """`rows` are all in range: contiguous int64, or a range of step 1."""
        value, shape = plain(self.find()), (len(rows), *self.shape[1:])
        dtype, own = dtype_of(value), tuple(getattr(value, "shape", ()))
        fits = dtype is not None and dtype == self.dtype and own[1:] == shape[1:]
        if not (fits and own[0] >= self.shape[0]):
            raise InputError(
                f"{self._label}: was {self.dtype} of shape {self.shape}, and has changed its type "
                "or shape while in use. Make the loader, or the import, again."
            )
        if is_tensor(value):
            return self._of_tensor(value, rows, copier).view(self.dtype).reshape(shape)
        self._check_mapping(value)
        ids = slice(rows.start, rows.stop) if isinstance(rows, range) else rows
        # np.take would first copy the whole of an array that is not plain.
        if isinstance(ids, np.ndarray) and (isinstance(value, Rows) or not _is_plain(value)):
            return np.ascontiguousarray(value[ids], self.dtype)
        out = copier.buffer(math.prod(shape) * self.itemsize).view(self.dtype).reshape(shape)
        if isinstance(ids, slice):
            out[...] = value[ids]
            return out
        # In its default mode it fills a buffer of its own first.
        return np.take(np.asarray(value), ids, 0, out, "clip")

    def _of_tensor(self, value: Any, rows: np.ndarray | range, copier: _core.Copier) -> np.ndarray:
        (start, step, piece), pieces = _layout(value)
        if isinstance(rows, range) and value.is_cpu and value.is_contiguous():
            # They lie together, so they are copied as one row.
            start, piece, rows = start + rows.start * piece, len(rows) * piece, range(1)
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        if not value.is_cpu:
            return to_numpy(value[sys.modules["torch"].tensor(ids)].contiguous())
        taken = copier.take(value.untyped_storage(), (start, step, piece), pieces, ids)
        if taken is None:
            raise InputError(
                f"{self._label}: its storage was freed or shrunk, and no longer holds its rows. "
                "Give it a tensor that has them."
            )
        return taken

    def _check_mapping(self, value: Any) -> None:
        """Touching a page past the end of its file ends the process."""
        if (mapping := getattr(value, "_mmap", None)) is None:
            return
        start = value.offset - value.offset % mmap.ALLOCATIONGRANULARITY
        if mapping.closed or mapping.size() < start + len(mapping):
            raise DamagedError(
                f"{self._label}: {value.filename} was closed or truncated while in use. Map it "
                "again."
            )

    def span(self, offset: int, count: int) -> np.ndarray:
        """Bytes of its rows, as if they lay one after another."""
        width = self.nbytes // len(self)
        rows = self.read(range(offset // width, -(-(offset + count) // width)))
        return bytes_of(rows)[offset % width :][:count]

    def checksum(self) -> int:
        count = self.shape[0]
        total, step = 0, max(1, SMALL_BYTES * count // max(1, self.nbytes))
        copier = _CHECKSUMS.get(lambda: _core.Copier(1, 8 * SMALL_BYTES))
        for start in range(0, count, step):
            rows = self.take(range(start, min(start + step, count)), copier)
            total = _core.checksum(bytes_of(rows), total)
        return total


def _is_plain(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def _layout(tensor: Any) -> tuple[tuple[int, int, int], list[int]]:
    """A tensor's rows in its storage, as `Copier.take` is told them."""
    item = piece = tensor.element_size()
    if tensor.is_contiguous():
        width = item * math.prod(tensor.shape[1:])
        return (tensor.storage_offset() * item, width, width), [0]
    axes = list(zip(tensor.shape[1:], tensor.stride()[1:], strict=True))
    while axes and (axes[-1][0] == 1 or axes[-1][1] * item == piece):
        piece *= axes.pop()[0]
    steps = ([at * stride * item for at in range(length)] for length, stride in axes)
    pieces = list(map(sum, itertools.product(*steps)))
    return (tensor.storage_offset() * item, tensor.stride(0) * item, piece), pieces


class Watch:
    """Tells when an array no longer has the values that the engine copied from it."""

    def __init__(self, array: LiveArray) -> None:
        self._array, self._is_small = array, array.nbytes <= SMALL_BYTES
        # Holding the value keeps its id from passing to its successor.
        self._value = array.find()
        self._stamp, self._checksum = _stamp(self._value), array.checksum()

    def has_changed(self, by_content: bool) -> bool:
        """Writes through numpy or `.data` leave no stamp, so only the content shows them."""
        value = self._array.find()
        stamp = _stamp(value)
        if stamp == self._stamp and not (by_content or self._is_small):
            return False
        if stamp[0] != self._stamp[0] or self._array.checksum() != self._checksum:
            return True
        self._value, self._stamp = value, stamp
        return False


def _stamp(value: Any) -> tuple[Any, ...]:
    form = (tuple(value.shape), value.dtype)
    if not is_tensor(value):
        return form, id(value)
    version = None if value.is_inference() else value._version
    return form, id(value), version, value.data_ptr()
