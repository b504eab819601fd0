"""A file with other columns than it stores: renamed ones, and those that its path gives."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

#: A name, and a column of the file or the text of every cell.
Arrangement = list[tuple[str, int | str]]


class ArrangedFile:
    def __init__(self, file: Any, columns: Arrangement) -> None:
        self._file, self._sources = file, [source for _, source in columns]
        self.names, self.width = [name for name, _ in columns], len(columns)
        self.path, self.delimiter, self.notes = file.path, file.delimiter, file.notes

    @property
    def comment_lines(self) -> int:
        return int(self._file.comment_lines)

    def sample(self, column: int) -> pa.Array:
        source = self._sources[column]
        return self._file.sample(source) if isinstance(source, int) else pa.array([source])

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, Any, int]]:
        sources = {at: self._sources[at] for at in columns}
        stored = sorted({of for of in sources.values() if isinstance(of, int)}) or [0]
        for arrays, place, position in self._file.read(stored, block_bytes):
            count = len(arrays[stored[0]])
            own = {
                at: arrays[of] if isinstance(of, int) else pa.repeat(of, count)
                for at, of in sources.items()
            }
            yield own, place, position
