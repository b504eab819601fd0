"""Files that appear whole or not at all."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from .errors import Error
from .exhaustion import storage_error


class _File(io.FileIO):
    """Keeps the cause of a failed write, which torch and pyarrow replace with their own."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            self.failure = error
            raise


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended well."""
    partial = path.with_name(f".{path.name}.partial")
    raw = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with io.BufferedWriter(raw := _File(partial, "w")) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except Exception as error:
        cause = (raw and raw.failure) or error
        if isinstance(cause, Error) or not isinstance(cause, OSError):
            raise
        raise storage_error(path, "write it", cause) from None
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
        if written == shape[0]:
            file.flush()  # so that it fails before a file that goes with it is published

    with replacing(path) as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield append
        assert written == shape[0]
