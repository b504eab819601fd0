"""numpy's indexing over rows that are read on demand."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._base import InputError, OutOfRangeError, bar, is_tensor, to_numpy

CHUNK_BYTES = 32 << 20


def bytes_of(array: np.ndarray) -> np.ndarray:
    """A flat view of a contiguous array's bytes."""
    return array.reshape(-1).view(np.uint8) if array.nbytes else np.empty(0, np.uint8)


class Rows(ABC):
    """A read-only array. Indexing it reads just the rows needed, and gives a numpy array."""

    shape: tuple[int, ...]
    dtype: np.dtype
    _label: str

    @abstractmethod
    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        """Rows by id, all in range. A range has step 1."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._label!r}, dtype={self.dtype}, shape={self.shape})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __iter__(self) -> Iterator[Any]:
        step = self._chunk_rows()
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __setitem__(self, key: Any, value: Any) -> None:
        raise InputError(f"{self._label}: is open read-only. Write to it with np.memmap.")

    def _chunk_rows(self) -> int:
        return max(1, CHUNK_BYTES // max(1, math.prod(self.shape[1:]) * self.itemsize))

    def __getitem__(self, key: Any) -> Any:
        try:
            return self._index([_component(k) for k in (key if isinstance(key, tuple) else [key])])
        except IndexError as error:
            raise OutOfRangeError(f"{self._label}: {error}") from None

    def _index(self, keys: list[Any]) -> Any:
        at = _first_axis(keys, self.ndim)
        key = keys[at]
        if isinstance(key, np.ndarray) and key.dtype == bool:
            if key.shape != self.shape[: key.ndim]:
                raise IndexError(f"a mask of shape {key.shape} does not fit shape {self.shape}.")
            keys[at : at + 1] = key.nonzero()
            key = keys[at]
        rows: np.ndarray | range
        if isinstance(key, slice):
            rows, keys[at] = range(*key.indices(len(self))), slice(None)
        else:
            rows = self._check(np.asarray(key)).reshape(-1)
            keys[at] = 0 if isinstance(key, int) else np.arange(key.size).reshape(key.shape)
        rest = keys[1:]
        if at == 0 and not isinstance(key, int):
            lead = () if isinstance(key, slice) else key.shape
            if all(isinstance(k, slice) and k == slice(None) for k in rest[: self.ndim]) and (
                len(rest) < self.ndim
            ):
                block = self._take(rows)
                return block if isinstance(key, slice) else block.reshape(lead + self.shape[1:])
            sliced = all(isinstance(k, slice) or k is Ellipsis for k in rest)
            if len(rows) > self._chunk_rows() and len(lead) < 2 and (
                sliced or (len(rest) == 1 and (not lead or isinstance(rest[0], int)))
            ):  # fmt: skip
                return self._take_parts(rows, tuple(rest))
        return self._take(rows)[tuple(keys)]

    def _check(self, ids: np.ndarray) -> np.ndarray:
        """`ids` as int64, with negative ones counted from the end."""
        low, high = (int(ids.min()), int(ids.max())) if ids.size else (0, -1)
        if low < -len(self) or high >= len(self):
            bad = high if high >= len(self) else low
            raise IndexError(f"index {bad} is out of bounds for {len(self)} rows.")
        ids = ids.astype(np.int64, order="C", copy=False)
        return np.where(ids < 0, ids + len(self), ids) if low < 0 else ids

    def _take(self, rows: np.ndarray | range) -> np.ndarray:
        if isinstance(rows, range) and (rows.step != 1 or not rows):
            rows = np.arange(rows.start, rows.stop, rows.step, dtype=np.int64)
        return self._read(rows if isinstance(rows, range) else np.ascontiguousarray(rows))

    def _take_parts(self, rows: np.ndarray | range, rest: tuple[Any, ...]) -> np.ndarray:
        """Parts of many rows, without ever holding all of those rows whole."""
        step, index = self._chunk_rows(), (slice(None), *rest)
        empty = np.empty((0, *self.shape[1:]), self.dtype)[index]
        out = np.empty((len(rows), *empty.shape[1:]), self.dtype)
        with bar(f"reading {self._label}", len(rows), "rows") as progress:
            for start in range(0, len(rows), step):
                part = rows[start : start + step]
                out[start : start + step] = self._take(part)[index]
                progress.update(len(part))
        return out


def _component(key: Any) -> Any:
    """One part of an index as None, an ellipsis, a slice, an int or an array."""
    if key is None or key is Ellipsis or isinstance(key, slice):
        return key
    if not (is_tensor(key) or isinstance(key, np.ndarray | bool | np.bool_)):
        try:
            return operator.index(key)
        except TypeError:
            pass
    array = to_numpy(key)
    if array.size == 0 and not isinstance(key, np.ndarray) and array.dtype != bool:
        array = array.astype(np.int64)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index holds integers or booleans, not {array.dtype}.")
    return int(array) if array.ndim == 0 and array.dtype != bool else array


def _first_axis(keys: list[Any], ndim: int) -> int:
    """The place in `keys` of what indexes the rows, adding a full slice if nothing does."""

    def axes(key: Any) -> int:
        if isinstance(key, np.ndarray) and key.dtype == bool:
            return key.ndim
        return 0 if key is None or key is Ellipsis else 1

    spare = ndim - sum(map(axes, keys))
    for at, key in enumerate(keys):
        if key is Ellipsis and spare > 0:
            keys.insert(at, slice(None))
            return at
        if axes(key):
            return at
    keys.append(slice(None))
    return len(keys) - 1
