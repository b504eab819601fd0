"""A table in any number of text or Parquet files, as one stream of batches."""

import dataclasses
import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ...._base import InputError, bar
from ...spec import Context
from ...work import piece_bytes
from ..arranged import ArrangedFile, Arrangement
from ..cells import SAMPLE_ROWS, Batch, Cells
from ..finding import date_in, find_files, is_parquet
from ..in_memory import FrameFile
from ..parquet import ParquetFile
from ..schema import Banner, Frame, PathDate, Place, Reading, Ref, TableSource
from .adjacency import AdjacencyFile
from .dialect import BLANKS, check_no_header, is_blank, is_value, loose
from .text import TextFile

#: The row numbers that pandas saves unless told not to.
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)*|__index_level_\d+__")

File = TextFile | AdjacencyFile | ParquetFile | FrameFile | ArrangedFile


class Stream:
    """Columns are counted as in the first file. The others are matched to it by name."""

    def __init__(
        self,
        source: TableSource,
        reading: Reading,
        refs: list[Ref],
        context: Context,
        arrange: Callable[[Any], Arrangement] | None = None,
    ) -> None:
        """`arrange` gives each file's columns, in place of its own and those of its path."""
        self.source, self.reading, self.context, self._arrange = source, reading, context, arrange
        #: Each with the columns that its path gives.
        self.paths = find_files(source)
        for path, columns in self.paths.items():
            columns |= {ref: date_in(path, ref) for ref in refs if isinstance(ref, PathDate)}
        self.notes: dict[str, None] = {}
        #: Notes that start with a count, which grows as the table is read.
        self.counts: Counter[str] = Counter()
        #: By delimiter, the decimal marks that columns were found to have.
        self.marks: dict[str | None, set[str]] = {}
        #: By delimiter, the error to raise if it was wrong to read `1.234` as a fraction.
        self.guesses: dict[str | None, InputError] = {}
        self._samples: dict[int, pa.Array] = {}
        in_paths = {loose(name) for columns in self.paths.values() for name in columns}
        named = (ref for ref in refs if isinstance(ref, str) and loose(ref) not in in_paths)
        self.wanted = [ref for ref in named if not re.search(r"^\d+$|[*?]", ref)]
        opened = (self._open(path, None) for path in self.paths)
        first = next((file for file in opened if file.width), None)
        if first is None:
            raise InputError(f"{source}: it is empty. Check the path.")
        self._stored, self.first, self.has_header = first, self._arranged(first), bool(first.names)
        self.names = _names(self.first)
        if len(paths := list(self.paths)) > 1:
            self.note(f"{len(paths):,} files, from {paths[0].name} to {paths[-1].name}")
        self.banner: Banner | None = None
        if isinstance(first, TextFile):
            self.note(first.dialect.describe(reading.delimiter))
            self.banner = first.dialect.banner
        if self.banner:
            self.reading = dataclasses.replace(reading, decimal=reading.decimal or ".")

    def note(self, text: str) -> None:
        self.notes[text] = None

    def summary(self) -> list[str]:
        return [*self.notes, *(f"{count:,} {text}" for text, count in self.counts.items())]

    def _arranged(self, file: File) -> File:
        if self._arrange is not None:
            return ArrangedFile(file, self._arrange(file.path))
        if not (file.width and self.paths[file.path]):
            return file
        own: Arrangement = [(name, at) for at, name in enumerate(_names(file))]
        stored = {name.casefold() for name, _ in own}
        given = [of for of in self.paths[file.path].items() if of[0].casefold() not in stored]
        return ArrangedFile(file, [*own, *given])

    def _open(self, path: Path | Frame, like: File | None) -> File:
        if isinstance(path, Frame):
            return FrameFile(path)
        if is_parquet(path):
            return ParquetFile(path)
        if self.reading.adjacency:
            return AdjacencyFile(path, self.reading)
        if like is None:
            return TextFile(path, self.reading, self.wanted)
        if like.names is not None:
            wanted = self.wanted or [name for name in like.names if loose(name)]
            return TextFile(path, self.reading, wanted, like)
        found = TextFile(path, dataclasses.replace(self.reading, header=False), [], like)
        if self.reading.header is None and isinstance(like, TextFile):
            check_no_header(path, found.dialect, like.path, like.dialect.sample)
        return found

    def named_columns(self) -> list[int]:
        return [at for at, name in enumerate(self.names) if not _INDEX_NAME.fullmatch(name)]

    def column(self, ref: Ref) -> int:
        if isinstance(self._stored, FrameFile) and self._stored.is_numbered:
            ref = ref if isinstance(ref, Place) else str(ref)
        found = _find(self.names, ref) if isinstance(ref, str) else []
        if not found and str(ref).isdigit() and 1 <= int(ref) <= len(self.names):
            return int(ref) - 1
        if len(found) == 1:
            return found[0]
        cause = f"{len(found)} columns are named" if found else "there is no column"
        there = ", ".join(self.names[:30]) + ", ..." * (len(self.names) > 30)
        there = (
            f"It has: {there}"
            if self.has_header
            else f"It has no header, {len(self.names)} columns"
        )
        raise InputError(
            f"{self.first.path}: {cause} {ref!r}. {there}. Give a name, or a position from 1."
        )

    def columns(self, refs: list[Ref]) -> list[int]:
        """As `column`, and `f_*` stands for every name that it matches."""
        found: list[int] = []
        for ref in refs:
            is_pattern = isinstance(ref, str) and ref not in self.names and re.search("[*?]", ref)
            matches = [
                at
                for at in (self.named_columns() if is_pattern else [])
                if fnmatch.fnmatchcase(self.names[at].casefold(), str(ref).casefold())
            ]
            found += matches or [self.column(ref)]
        return found

    def sample(self, column: int) -> pa.Array:
        """The first cells or, if they are all empty, the first that are not."""
        if column not in self._samples and (cells := self._in_paths(column)):
            # All of these are known, and one word among numbers makes them text.
            words = [cell for cell in cells if not (is_value(cell) or is_blank(cell))]
            self._samples[column] = pa.array((words or cells)[:SAMPLE_ROWS])
        if column not in self._samples:
            top = self.first.sample(column)
            self._samples[column] = top
            if _may_be_anything(top):
                self._sample_further(column)
        return self._samples[column]

    def _in_paths(self, column: int) -> list[str]:
        """The values of a column that the files' paths give."""
        if self._arrange is not None or column < self._stored.width:
            return []
        values = (of.get(self.names[column]) for of in self.paths.values())
        return list(dict.fromkeys(filter(None, values)))

    def _sample_further(self, column: int) -> None:
        """One pass serves every column that starts empty."""
        others = (at for at in self.named_columns() if at not in self._samples)
        open_ = {column, *(at for at in others if _may_be_anything(self.first.sample(at)))}
        for batch in self._batches(sorted(open_), "looking ahead in", partial=True):
            for at in open_ & batch.keys():
                if len(filled := _filled(batch[at].values)):
                    self._samples[at] = filled.take(pa.array(range(min(len(filled), SAMPLE_ROWS))))
                    open_.remove(at)
            if column not in open_:
                return
        self._samples |= {at: self.first.sample(at) for at in open_}

    def batches(self, columns: list[int], label: str = "reading") -> Iterator[Batch]:
        """The next batch is read while the caller works on this one."""
        source = self._batches(sorted(set(columns)), label)
        with ThreadPoolExecutor(1) as thread:
            ahead = thread.submit(next, source, None)
            try:
                while (batch := ahead.result()) is not None:
                    ahead = thread.submit(next, source, None)
                    yield batch
            finally:
                thread.submit(source.close)

    def _batches(self, columns: list[int], label: str, partial: bool = False) -> Any:
        """If `partial`, a file may lack some of the columns."""
        sizes = [of.count() if isinstance(of, Frame) else of.stat().st_size for of in self.paths]
        comments, unit = 0, "rows" if isinstance(self.source, Frame) else "B"
        with bar(f"{label} {self.source.name}", sum(sizes), unit) as progress:
            for path, size in zip(self.paths, sizes, strict=True):
                file = self.first
                if path != file.path:
                    file = self._arranged(self._open(path, self._stored))
                done, own = 0, self._match(file, columns, partial) if file.width else {}
                blocks: Any = file.read([*own.values()], piece_bytes(self.context)) if own else []
                for number, (arrays, place, position) in enumerate(blocks):
                    yield {
                        at: Cells(
                            arrays[n], repr(self.names[at]), file.delimiter, place, not number
                        )
                        for at, n in own.items()
                    }
                    progress.update(position - done)
                    done = position
                progress.update(size - done)
                self.notes |= file.notes
                comments += file.comment_lines
        if comments:
            self.note(f"skipped {comments:,} comment lines")

    def _match(self, file: File, columns: list[int], partial: bool) -> dict[int, int]:
        if (file.names, file.width) == (self.first.names, self.first.width):
            return {at: at for at in columns}
        found = {at: _find(file.names or [], self.names[at]) for at in columns}
        lacking = [self.names[at] for at in columns if len(found[at]) != 1]
        if partial or not lacking:
            return {at: found[at][0] for at in columns if len(found[at]) == 1}
        cause = f"no column {lacking[0]!r}" if file.names else "no header"
        raise InputError(
            f"{file.path}: has {cause if self.first.names else f'{file.width} columns'}, unlike "
            f"{self.first.path.name}. The files of one table must agree: name one file or a "
            "narrower glob, or describe several tables in a TOML file."
        )


def _names(file: File) -> list[str]:
    return file.names or [f"column{at + 1}" for at in range(file.width)]


def _filled(values: pa.Array) -> pa.Array:
    if pa.types.is_string(values.type):
        bare = pc.ascii_lower(pc.utf8_trim(values, " \t\xa0[]"))
        values = values.filter(pc.invert(pc.is_in(bare, pa.array(BLANKS))))
    return values.drop_null()


def _may_be_anything(sample: pa.Array) -> bool:
    """Whether neither its cells nor its type say what a column holds."""
    is_open = pa.types.is_string(sample.type) or pa.types.is_nested(sample.type)
    return is_open and not len(_filled(sample))


def _find(names: list[str], name: str) -> list[int]:
    for fold in (str, str.casefold, loose):
        found = [at for at, other in enumerate(names) if fold(other) == fold(name)]
        if found:
            return found
    return []
