"""Where an array lies in a file."""

import math
import os
import tokenize
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .._base import MAX_HEADER_BYTES, DamagedError, InputError, MissingError, StorageError

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive (.npz or .pt). Save each array with np.save",
    b"\x1f\x8b\x08": "compressed with gzip. Unpack it first",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


@dataclass(frozen=True)
class FileArray:
    """An uncompressed array in a file, in any order and byte order."""

    path: Path
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]
    fortran: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def T(self) -> "FileArray":
        return FileArray(self.path, self.offset, self.dtype, self.shape[::-1], not self.fortran)


def is_plain(file: FileArray) -> bool:
    """Whether its rows can be read where they are."""
    in_rows = not file.fortran or sum(length > 1 for length in file.shape) <= 1
    return in_rows and file.dtype.isnative


def describe(
    path: str | os.PathLike[str],
    dtype: Any = None,
    shape: int | tuple[int, ...] | None = None,
    offset: int = 0,
    fortran: bool = False,
) -> FileArray:
    """Read the header of a `.npy`, or take a headerless file's layout from the arguments.

    One length in `shape` may be -1. With an `offset`, no header is looked for.
    """
    path = Path(path).absolute()
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            start = file.read(32)
            has_header = not offset and start.startswith(np.lib.format.MAGIC_PREFIX)
            found = _read_header(file, path) if has_header else None
    except FileNotFoundError:
        raise MissingError(f"{path}: not found. Check the path.") from None
    except DamagedError:
        raise
    except OSError as error:
        raise StorageError(f"{path}: cannot read it: {error.strerror}. Check the path.") from None

    if found is None:
        if dtype is None:
            raise InputError(f"{path}: {_why_no_header(start)}.")
        dtype = np.dtype(dtype)
        lengths = _fit_shape(path, shape, (size - offset) // max(dtype.itemsize, 1))
        found = FileArray(path, offset, dtype, lengths, fortran)
        if not offset and found.nbytes < size:
            warnings.warn(
                f"{path}: {dtype} of shape {lengths} covers {found.nbytes} of its {size} bytes. "
                "Check dtype= and shape=.",
                stacklevel=3,
            )
    elif (dtype is not None and np.dtype(dtype) != found.dtype) or (
        shape is not None and _fit_shape(path, shape, math.prod(found.shape)) != found.shape
    ):
        raise InputError(
            f"{path}: its header says {found.dtype} of shape {found.shape}, which differs from "
            "the dtype= and shape= given. Leave them out."
        )
    if found.dtype.hasobject:
        raise InputError(f"{path}: holds pickled Python objects. Save it as an array of numbers.")
    if found.offset + found.nbytes > size:
        remedy = "Copy or download it again" if has_header else "Check dtype= and shape="
        raise DamagedError(
            f"{path}: truncated: {found.dtype} of shape {found.shape} needs "
            f"{found.offset + found.nbytes} bytes, and the file has {size}. {remedy}."
        )
    return found


def _why_no_header(start: bytes) -> str:
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            return f"not a .npy file: it is {what}"
    if not start:
        return "the file is empty. Copy or download it again"
    return (
        "has no .npy header, so it is raw data, as np.memmap writes it. "
        "Open it with graphspool.Array(path, dtype=..., shape=...)"
    )


def _read_header(file: BinaryIO, path: Path) -> FileArray:
    npy = np.lib.format
    try:
        file.seek(0)
        major, _ = npy.read_magic(file)
        if major not in (1, 2, 3):
            raise ValueError(f"unknown version {major}")
        if int.from_bytes(file.read(2 if major == 1 else 4), "little") > MAX_HEADER_BYTES:
            raise ValueError(f"longer than the limit of {MAX_HEADER_BYTES:,} bytes")
        file.seek(npy.MAGIC_LEN)
        # Version 3 differs from 2 only in the encoding of field names.
        read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read(file, max_header_size=MAX_HEADER_BYTES)
        if any(length < 0 or isinstance(length, bool) for length in shape):
            raise ValueError(f"shape {shape}")
        if dtype.shape or not dtype.itemsize:
            raise ValueError(f"no array has elements of {dtype}")
        # The file's size does not bound an array that has a length of 0.
        if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 60:
            raise ValueError(f"shape {shape} is too large")
        np.empty((0,) * len(shape))  # raises for more dimensions than this numpy has
    except (ValueError, TypeError, IndexError, SyntaxError, RecursionError, MemoryError,
            tokenize.TokenError) as error:  # fmt: skip
        cause = str(error).splitlines()[0][:200] if str(error) else type(error).__name__
        raise DamagedError(f"{path}: damaged .npy header ({cause}). Save it again.") from None
    return FileArray(path, file.tell(), dtype, tuple(shape), fortran)


def _fit_shape(path: Path, shape: Any, elements: int) -> tuple[int, ...]:
    lengths = [-1] if shape is None else [int(n) for n in np.atleast_1d(shape)]
    if lengths.count(-1) == 1 and (rest := -math.prod(lengths)) > 0 and elements % rest == 0:
        lengths[lengths.index(-1)] = elements // rest
    if min(lengths, default=0) < 0:
        raise InputError(f"{path}: shape={shape} does not fit its {elements} elements.")
    return tuple(lengths)
