"""Arrays that stay the user's, who may change, move or free their memory at any time."""

import itertools
import math
import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import _core
from ._dtypes import is_storable, is_tensor, named_dtype, native, spelling, to_numpy
from ._errors import DamagedError, InputError
from ._indexing import Rows, bytes_of

_TORCH_DTYPES = {"bool", "bfloat16", "float16", "float32", "float64"}
_TORCH_DTYPES |= {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
#: Reading this much takes less time than the rest of a batch's delivery.
SMALL_BYTES = 256 << 10


def dtype_of(value: Any) -> np.dtype | None:
    """`None` unless `value` is a dense array of numbers that has rows."""
    if is_tensor(value):
        is_dense = spelling(value.layout) == "strided" and not value.is_nested and value.ndim
        name = spelling(value.dtype)
        return named_dtype(name) if is_dense and name in _TORCH_DTYPES else None
    if isinstance(value, np.ndarray | Rows) and value.ndim and is_storable(value.dtype):
        return native(value.dtype)
    return None


def _same(value: Any) -> Any:
    return value


def _transposed(find: Callable[[], Any]) -> Any:
    return plain(find()).T


def plain(value: Any) -> Any:
    """A tensor without its graph, whose shape and storage `set_` and `.data =` do not reach."""
    if not is_tensor(value):
        return value
    value = value.as_tensor() if hasattr(value, "as_tensor") else value  # PyG's EdgeIndex
    return value.detach().resolve_neg()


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

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        ids = np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows
        return self.take(ids, _core.Copier(1, 0))

    def take(self, ids: np.ndarray, copier: _core.Copier) -> np.ndarray:
        """`ids` are int64, contiguous and in range."""
        value, shape = plain(self.find()), (len(ids), *self.shape[1:])
        dtype = dtype_of(value)
        fits = dtype is not None and dtype == self.dtype and value.shape[1:] == shape[1:]
        if not (fits and value.shape[0] >= len(self)):
            raise InputError(
                f"{self._label}: was {self.dtype} of shape {self.shape}, and has changed its type "
                "or shape while in use. Make the loader, or the import, again."
            )
        if is_tensor(value):
            if value.device.type != "cpu":
                return to_numpy(value[sys.modules["torch"].tensor(ids)])
            taken = copier.take(value.untyped_storage(), *_layout(value), ids)
            if taken is None:
                raise InputError(
                    f"{self._label}: its storage was freed or shrunk, and no longer holds its "
                    "rows. Give it a tensor that has them."
                )
            return taken.view(self.dtype).reshape(shape)
        self._check_mapping(value)
        if isinstance(value, Rows) or not _is_plain(value):
            # np.take would first copy the whole of such an array.
            return np.ascontiguousarray(value[ids], self.dtype)
        out = copier.buffer(math.prod(shape) * self.itemsize).view(self.dtype).reshape(shape)
        # In its default mode it fills a buffer of its own first.
        return np.take(np.asarray(value), ids, 0, out, "clip")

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
        rows = self._read(range(offset // width, -(-(offset + count) // width)))
        return bytes_of(rows)[offset % width :][:count]

    def checksum(self) -> int:
        total = 0
        for chunk in self._chunks():
            total = _core.checksum(bytes_of(chunk), total)
        return total


def _is_plain(array: np.ndarray) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def _layout(tensor: Any) -> tuple[tuple[int, int, int], list[int]]:
    """A tensor's rows in its storage, as `Copier.take` is told them."""
    item = piece = tensor.element_size()
    axes = list(zip(tensor.shape[1:], tensor.stride()[1:], strict=True))
    while axes and (axes[-1][0] == 1 or axes[-1][1] * item == piece):
        piece *= axes.pop()[0]
    steps = ([at * stride * item for at in range(length)] for length, stride in axes)
    pieces = list(map(sum, itertools.product(*steps)))
    return (tensor.storage_offset() * item, tensor.stride(0) * item, piece), pieces


class Watch:
    """Tells when an array no longer has the values that the engine copied from it."""

    def __init__(self, array: LiveArray) -> None:
        self._array = array
        # Holding the value keeps its id from passing to its successor.
        self._value = array.find()
        self._stamp, self._checksum = _stamp(self._value), array.checksum()

    def has_changed(self, by_content: bool) -> bool:
        """Writes through numpy or `.data` leave no stamp, so only the content shows them."""
        value = self._array.find()
        stamp = _stamp(value)
        if stamp == self._stamp and not by_content and self._array.nbytes > SMALL_BYTES:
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
    return form, id(value), version, plain(value).data_ptr()
