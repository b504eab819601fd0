"""The value at a place in the sorted order of numbers that need not fit in memory."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

#: What `value_at` makes of each number.
VALUE_WORK_BYTES = 64
_DIGIT_BITS = 16


def value_at(place: int, dtype: np.dtype, read: Callable[[], Iterable[np.ndarray]]) -> Any:
    """`read` gives all the numbers in chunks, none of them NaN. Each pass settles 16 more bits."""
    digit_bits, prefix = np.uint64(_DIGIT_BITS), 0
    for shift in reversed(range(0, 8 * dtype.itemsize, _DIGIT_BITS)):
        counts = np.zeros(1 << _DIGIT_BITS, np.int64)
        for chunk in read():
            keys = _keys(chunk) >> np.uint64(shift)
            digits = keys[keys >> digit_bits == np.uint64(prefix)].astype(np.uint16)
            counts += np.bincount(digits, minlength=len(counts))
        digit = int(np.searchsorted(counts.cumsum(), place, side="right"))
        place, prefix = place - int(counts[:digit].sum()), prefix << _DIGIT_BITS | digit
    for chunk in read():
        for value in chunk[_keys(chunk) == np.uint64(prefix)]:
            return value


def _keys(numbers: np.ndarray) -> np.ndarray:
    """Unsigned integers that sort as the numbers do."""
    bits = numbers.view(f"u{numbers.itemsize}")
    sign = bits.dtype.type(1 << 8 * numbers.itemsize - 1)
    if numbers.dtype.kind == "f":
        bits = np.where(bits & sign, ~bits, bits | sign)
    elif numbers.dtype.kind == "i":
        bits = bits ^ sign
    return bits.astype(np.uint64)
