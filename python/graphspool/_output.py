"""Files that appear whole or not at all."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ._errors import Error, StorageError


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise StorageError(
            f"{path}: cannot write it: {error.strerror or error}. Check the path and the disk."
        ) from None
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def npy_rows(
    path: Path, dtype: np.dtype, shape: tuple[int, ...]
) -> Iterator[Callable[[np.ndarray], None]]:
    """A function that appends rows to a `.npy`, which must have all of them by the end."""
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    written = 0

    def append(rows: np.ndarray) -> None:
        nonlocal written
        assert rows.shape[1:] == shape[1:]
        file.write(np.ascontiguousarray(rows, dtype).reshape(-1).view(np.uint8).data)
        written += len(rows)

    with replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield append
        assert written == shape[0]
