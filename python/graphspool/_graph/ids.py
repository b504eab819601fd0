"""Lists of ids that may not fit in memory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .. import _core
from .._base import StorageError
from .column import InnerColumn
from .store import Source, SplitIds

#: A mask's ids stay in memory if they take no more than this part of the budget.
_KEPT_PART = 32


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except OSError as error:
        remedy = "Free some space, or point scratch= at another disk"
        raise StorageError(f"{folder}: cannot write: {error.strerror}. {remedy}.") from None


class IdFile:
    """Lists, one after the other, in one file of a temporary folder."""

    def __init__(self, folder: _core.Folder, name: str) -> None:
        self._folder, self._path = folder, folder.path / f"{name}.bin"
        self._start = self._count = 0
        self.append(np.empty(0, np.int64))

    def append(self, ids: np.ndarray) -> None:
        with writing_in(self._folder.path), self._path.open("ab") as file:
            file.write(ids.data)
        self._count += len(ids)

    def end_list(self) -> SplitIds:
        """What was appended since the last one. It may be read once the file is complete."""
        start, self._start = self._start, self._count
        shape = (self._count - start,)
        return SplitIds(self._path, 8 * start, np.dtype(np.int64), shape, folder=self._folder)


def count_true(mask: InnerColumn) -> int:
    count = 0
    for chunk in mask.chunks():
        count += int(np.count_nonzero(chunk))
    return count


def ids_where(mask: InnerColumn) -> Source:
    """The rows at which a boolean column is true."""
    engine = mask.store.engine
    if 8 * count_true(mask) <= engine.memory_bytes // _KEPT_PART:
        return np.concatenate(list(parts_where(mask)))
    file = IdFile(engine.temporary_folder(), "ids")
    for part in parts_where(mask):
        file.append(part)
    return file.end_list()


def parts_where(mask: InnerColumn) -> Iterable[np.ndarray]:
    """Those ids in parts, of which there is at least one."""
    yield np.empty(0, np.int64)
    start = 0
    for chunk in mask.chunks(extra_row_bytes=24):
        yield start + np.flatnonzero(chunk)
        start += len(chunk)
