"""The files behind this process's memory mappings."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from .array import Array, file_behind
from .npy import FileArray


def _mappings() -> list[tuple[range, str, str]]:
    """The addresses, the permissions and the present path of each mapping of a file."""
    text = Path("/proc/self/maps").read_text(errors="surrogateescape")
    lines = (line.split(maxsplit=5) for line in text.splitlines())
    return [
        (range(*(int(end, 16) for end in line[0].split("-"))), line[1], line[5])
        for line in lines
        if len(line) == 6
    ]


def file_of(value: Any) -> FileArray | None:
    """The file that has the rows of an `Array`, or of an `np.memmap` unless it is gone."""
    if isinstance(value, Array):
        return file_behind(value)
    if not (isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap)):
        return None
    path, address = Path(str(value.filename)), value.ctypes.data
    real = str(path.resolve())
    if value.mode == "c" or not any(address in at and of == real for at, _, of in _mappings()):
        return None
    return FileArray(path, value.offset, value.dtype, value.shape, not value.flags.c_contiguous)


def is_mapped_for_writing(path: Path) -> bool:
    """Such a file changes without a change to its modification time."""
    real = str(path.resolve())
    return any(of == real and "w" in may and "s" in may for _, may, of in _mappings())
