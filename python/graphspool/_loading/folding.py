"""`fold=`: which columns can be folded, and folding the rows that the engine does not fetch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from .. import _core
from .._arrays import bytes_of
from .._base import InputError, dtype_name, is_bfloat16

REDUCTIONS = ["mean", "sum", "max"]
#: Rows in the user's memory are copied and folded so many at a time, which the cache holds.
_STEP_BYTES = 4 << 20


def is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def cannot_fold(label: str, what: str) -> InputError:
    return InputError(
        f"{label}: cannot be folded, since it is {what}. Leave it out with columns=, or make it a "
        "dense array of floats: `graphspool derive cast` does that in a store."
    )


def check_foldable(field: str, label: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
    """Single integers are labels, times and masks, which no model averages."""
    if not is_float(dtype) and (field == "x" or math.prod(shape[1:]) > 1):
        raise cannot_fold(label, f"{dtype} of shape {tuple(shape)}")


def rows_key(group: str, dtype: np.dtype) -> str:
    """The engine's array that names what a column fetches. See `sample/folded.rs`."""
    return f"fold/{group}/{'rows' if is_float(dtype) else 'kept'}"


@dataclass(frozen=True)
class Members:
    """What the rows of one node type or relation of a folded batch are made of."""

    reduction: str
    #: The ids of the batch's own nodes or edges, and then of each stand-in's members.
    ids: np.ndarray
    kept: int
    #: Of the stand-ins.
    sizes: np.ndarray

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray], group: str, reduction: str) -> "Members":
        """`arrays` are the bytes of the engine's."""
        ids, kept, sizes = (
            arrays[f"fold/{group}/{name}"].view(np.int64) for name in ("rows", "kept", reduction)
        )
        return cls(reduction, ids, len(kept), sizes)

    def fold(self, take: Callable[[np.ndarray], np.ndarray], label: str) -> np.ndarray:
        """The field of a column, of which `take` gives rows."""
        own, sizes = take(self.ids[: self.kept]), self.sizes
        out = np.empty((self.kept + len(sizes), *own.shape[1:]), own.dtype)
        out[: self.kept], stand_ins = own, out[self.kept :]
        if not is_float(out.dtype):
            stand_ins[...] = -1 if out.dtype.kind == "i" else 0
        elif stand_ins.size:
            how = (self.reduction, dtype_name(out.dtype, label), label)
            starts = self.kept + np.concatenate([[0], np.cumsum(sizes)])
            steps = starts[:-1] // max(1, _STEP_BYTES // stand_ins[0:1].nbytes)
            firsts = np.flatnonzero(np.diff(steps, prepend=-1)).tolist()
            for first, end in zip(firsts, [*firsts[1:], len(sizes)], strict=True):
                rows = np.ascontiguousarray(take(self.ids[starts[first] : starts[end]]))
                _core.fold(how, bytes_of(rows), sizes[first:end], bytes_of(stand_ins[first:end]))
        return out
