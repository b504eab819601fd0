"""Text tables: from blocks of rows to cells."""

import csv
import dataclasses
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...._base import InputError
from ..decoding import blocks
from ..schema import Reading, option
from .banners import declared
from .dialect import ADJACENCY, PLAIN_COMMENT, Dialect, sniff, split_line, without_end_comments

_HEAD_BYTES, _HEAD_LINES = 1 << 16, 200
#: Arrow splits at one byte, so this takes the place of a longer delimiter.
_ONE_BYTE = "\x01"


class TextFile:
    def __init__(self, path: Path, reading: Reading, wanted: list[str], like: Any = None) -> None:
        """A file that starts as `like` does, up to the end of its header, is laid out as it is."""
        self.path, self.reading = path, reading
        self.notes: dict[str, None] = {}
        self.comment_lines = 0
        self._long_delimiter = (reading.delimiter or "").encode()
        if len(self._long_delimiter) > 1:
            reading = dataclasses.replace(reading, delimiter=_ONE_BYTE)
        head, remarks = b"", 0
        for block, _ in self._blocks(_HEAD_BYTES, {}):
            head += block
            remarks = head.count(b"\n%") if head.startswith(b"%") else 0
            if head.count(b"\n") > 30 + remarks or len(head) > 64 * _HEAD_BYTES:
                break
        lines = [line.decode() + "\n" for line in head.split(b"\n", _HEAD_LINES + remarks)[:-1]]
        self.dialect: Dialect
        if isinstance(like, TextFile) and like.names and lines[: len(like.top)] == like.top:
            self.dialect = like.dialect
        else:
            self.dialect = declared(path, lines, reading) or sniff(path, lines, reading, wanted)
        self.top: list[str] = lines[: self.dialect.skip]
        self.names: list[str] | None = self.dialect.names
        self.width = self.dialect.width
        self.delimiter = self.dialect.delimiter

    def _blocks(self, size: int, notes: dict[str, None]) -> Iterator[tuple[bytes, int]]:
        mark, byte = self._long_delimiter, _ONE_BYTE.encode()
        quoted = rb'((?:^|(?<=%s))"[^"]*(?:""[^"]*)*")|%s' % (re.escape(mark), re.escape(mark))
        for block, position in blocks(self.path, self.reading.encoding, size, notes):
            if len(mark) > 1 and b'"' in block:
                block = re.sub(quoted, lambda match: match[1] or byte, block, flags=re.MULTILINE)
            elif len(mark) > 1:
                block = block.replace(mark, byte)
            yield block, position

    def sample(self, column: int) -> pa.Array:
        return pa.array([row[column] for row in self.dialect.sample], pa.string())

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, "_Lines", int]]:
        """Arrays of text for `columns`, where their rows are, and the bytes read so far."""
        line, skip, last, rows = 1, self.dialect.skip, "", 0
        self.comment_lines = 0
        for block, position in self._blocks(block_bytes, self.notes):
            if line <= skip:
                *skipped, block = block.split(b"\n", skip + 1 - line)
                line += len(skipped)
            if self.delimiter == " ":
                block = _single_spaces(block)
            lines = _Lines(self, block, line)
            line += block.count(b"\n")
            table = self._parse(lines, columns, line - lines.first)
            if table is not None and len(table):
                last, rows = table["0"][-1].as_py(), rows + len(table)
                yield {at: table[str(at)].combine_chunks() for at in columns}, lines, position
        if (banner := self.dialect.banner) and banner.entries not in (None, rows):
            raise InputError(
                f"{self.path}: has {rows:,} entries, and its {banner.format} size line says "
                f"{banner.entries:,}. Copy or download it again, or correct that line."
            )
        if last.casefold().strip(": ") in ("total", "totals", "grand total", "sum"):
            self.notes[f"the last row starts with {last!r}, and was read like any other"] = None

    def _parse(self, lines: "_Lines", columns: list[int], count: int) -> pa.Table | None:
        has_header = self.names and not self.dialect.banner
        header = self.top[-1].lstrip("\ufeff").encode() if has_header else None
        is_plain = b"#" not in lines.block and not (header and header in lines.block)
        table = self._tokenize(lines.block, columns) if is_plain else None
        if table is None or _has_blank(table["0"]):
            lines.block = self._blank_out(lines, header)
            if not lines.block.strip(b"\n"):
                return None
            self._cut_end_comments(lines, columns)
            table = self._tokenize(lines.block, columns)
            if table is None:
                raise lines.ragged()
        if len(table) != count and b'"' in lines.block:
            lines.check_quotes()
        return table

    def _tokenize(self, block: bytes, columns: list[int]) -> pa.Table | None:
        names, kept = list(map(str, range(self.width))), list(map(str, {0, *columns}))
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(block) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(kept, pa.string()),
                    include_columns=kept,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return table

    def _blank_out(self, lines: "_Lines", header: bytes | None) -> bytes:
        """Empties comments, blank rows and repeated headers. The lines keep their numbers."""
        mark = re.escape(self.delimiter.encode())
        junk = [rb'(?:[ \t\x1a]|""|' + mark + rb")+"]
        junk += [rb"[ \t]*#.*"] if self.reading.comments is not False else []
        junk += [rb"(?:\xef\xbb\xbf)?" + re.escape(header.rstrip(b"\n"))] if header else []
        pattern = rb"^(" + b"|".join(junk) + rb")$"
        if b'"' in lines.block:
            pattern += rb"|(?:^|(?<=" + mark + rb'))"[^"\n]*\n[^"]*(?:""[^"]*)*"'

        def replace(match: re.Match[bytes]) -> bytes:
            if match[1] is None:
                return match[0]
            text = match[1].decode().strip()
            if text.startswith("#") and match[1] + b"\n" != header:
                self._check_comment(text, lines, match.start())
                self.comment_lines += 1
            return b""

        return re.sub(pattern, replace, lines.block, flags=re.MULTILINE)

    def _cut_end_comments(self, lines: "_Lines", columns: list[int]) -> None:
        if self.reading.comments is False or not (b" #" in lines.block or b"\t#" in lines.block):
            return
        text = lines.block.decode()
        bare = without_end_comments(text, self.delimiter)
        if self.reading.comments:
            if bare != text:
                self.notes["skipped the comments at the ends of rows"] = None
            lines.block = bare.encode()
        elif bare != text:
            for at, (line, cut) in enumerate(zip(text.split("\n"), bare.split("\n"), strict=True)):
                if line == cut or len(split_line(cut, self.delimiter)) != self.width:
                    continue
                if self.width - 1 in columns or self.delimiter in line[len(cut) :]:
                    raise InputError(
                        f"{self.path}, line {lines.first + at}: {line[len(cut) :].strip()[:80]!r} "
                        "may be a comment, or part of the row. Say which with "
                        f"{option('comments', 'true')} or --no-comments."
                    )

    def _check_comment(self, text: str, lines: "_Lines", offset: int) -> None:
        if self.reading.comments or PLAIN_COMMENT.match(text):
            return
        if len(split_line(text, self.delimiter)) == self.width:
            line = lines.first + lines.block.count(b"\n", 0, offset)
            raise InputError(
                f"{self.path}, line {line}: {text[:80]!r} may be a comment, or a row whose id "
                f"starts with #. Say which with {option('comments', 'true')} or --no-comments."
            )


def _has_blank(cells: pa.ChunkedArray) -> bool:
    return len(cells) > 0 and (
        pc.min(pc.binary_length(cells)).as_py() == 0 or pc.any(pc.ascii_is_space(cells)).as_py()
    )


def _single_spaces(block: bytes) -> bytes:
    if b'"' in block:
        block = re.sub(rb'("[^"\n]*")|[ \t]+', lambda match: match[1] or b" ", block)
    else:
        block = block.replace(b"\t", b" ")
        while b"  " in block:
            block = block.replace(b"  ", b" ")
    return block.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


class _Lines:
    """A block of text, which is walked again only to say where something is."""

    def __init__(self, file: TextFile, block: bytes, first: int) -> None:
        self.file, self.block, self.first = file, block, first

    def _rows(self) -> Iterator[tuple[int, int, list[str]]]:
        reader = csv.reader(io.StringIO(self.block.decode()), delimiter=self.file.delimiter)
        start = self.first
        for cells in reader:
            if cells:
                yield start, self.first + reader.line_num - 1, cells
            start = self.first + reader.line_num

    def __call__(self, row: int) -> str:
        line = next(line for at, (line, *_) in enumerate(self._rows()) if at == row)
        return f"{self.file.path}, line {line}"

    def ragged(self) -> InputError:
        width = self.file.width
        for line, last, cells in self._rows():
            if len(cells) != width:
                text = (self.file.reading.delimiter or self.file.delimiter).join(cells)[:80]
                remedy = "Close its quote" if last > line else "Correct it, or remove it"
                if last == line and not (self.file.names or self.file.dialect.banner):
                    remedy += f". If each row lists a node's neighbours, pass {ADJACENCY}"
                return InputError(
                    f"{self.file.path}, line {line}: {text!r} has {len(cells)} cells, where the "
                    f"table has {width}. {remedy}."
                )
        return InputError(f"{self.file.path}, from line {self.first}: not CSV. Check its quotes.")

    def check_quotes(self) -> None:
        """A quote that is never closed swallows rows, which then look like the lines of a cell."""
        width, delimiter = self.file.width, self.file.delimiter
        for line, last, cells in self._rows():
            inner = [part for cell in cells for part in cell.split("\n")[1:] if part]
            if last > line and inner and all(part.count(delimiter) == width - 1 for part in inner):
                if len(inner) > 1 or cells[-1].endswith("\n"):
                    raise InputError(
                        f"{self.file.path}, line {line}: a quote opens here, and takes in the rows "
                        f"up to line {last}. Close it, or remove it."
                    )
                self.file.notes[f"the row at line {line} runs on to the next line"] = None
