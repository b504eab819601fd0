"""Text tables, read a block of whole rows at a time."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._base import InputError
from ..archives import OPENERS, unpacking
from .dialect import PLAIN_COMMENT, Dialect, sniff, split_line, without_end_comments
from .schema import Reading, option

_HEAD_BYTES, _HEAD_LINES = 1 << 16, 200
_MAX_ROW_BYTES = 16 << 20
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Save the table as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the table as CSV",
    b"\x93NUMPY": "a .npy array. Import the folder that holds edge_index.npy",
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull`",
}


@contextmanager
def _open(path: Path, encoding: str | None) -> Iterator[tuple[Any, Any]]:
    """The file, and its content unpacked, without a byte order mark, in UTF-8 if not in 8 bits."""
    with unpacking(path), path.open("rb") as raw:
        suffix, stream = path.suffix.lower(), raw
        if suffix in OPENERS:
            stream = OPENERS[suffix](raw)
        elif suffix == ".zst":
            stream = io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))
        start = stream.peek(32)
        for magic, what in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{path}: not a text table: it is {what}.")
        if start.startswith(codecs.BOM_UTF8):
            stream.read(len(codecs.BOM_UTF8))
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = encoding or "utf-16"
        try:
            yield raw, codecs.EncodedFile(stream, "utf-8", encoding) if encoding else stream
        except UnicodeError as error:
            raise InputError(f"{path}: not valid {encoding} ({error}). Check --encoding.") from None


def _to_utf8(block: bytes, path: Path, notes: dict[str, None]) -> bytes:
    if b"\0" in block:
        raise InputError(
            f"{path}: has NUL bytes, which text has not. Remove them or, for UTF-16 without a "
            f"byte order mark, pass {option('encoding', 'utf-16-le')}."
        )
    if not block.isascii():
        try:
            block.decode()
        except UnicodeDecodeError:
            block = _from_windows(block, notes).encode()
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _from_windows(block: bytes, notes: dict[str, None]) -> str:
    if block.decode(errors="ignore").isascii():
        notes["read as Windows-1252, since it is not UTF-8"] = None
        return block.decode("cp1252")
    # A stray byte must not change how the rest is read, or an id would get two spellings.
    notes["read as UTF-8 mixed with Windows-1252. If it is neither, pass --encoding"] = None
    return re.sub(
        "[\udc80-\udcff]+",
        lambda stray: stray[0].encode(errors="surrogateescape").decode("cp1252"),
        block.decode(errors="surrogateescape"),
    )


def _blocks(path: Path, encoding: str | None, size: int, notes: dict[str, None]) -> Iterator[Any]:
    """UTF-8 that ends with a row, and how far into the file that is."""
    with _open(path, encoding) as (raw, stream):
        rest, is_last = b"", False
        while not is_last:
            more = stream.read(size)
            block, is_last = rest + more, not more
            end = len(block) if is_last else block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if not is_last and b'"' in block and block.count(b'"', 0, end) % 2:
                # The last quote opens a cell that runs on, or is a stray one: stop before it.
                end = _before_open_quote(block, end) or end * (len(block) > 4 * size)
            if len(block) - end > _MAX_ROW_BYTES:
                raise InputError(f"{path}: a row is longer than 16 MiB. Is it a table?")
            rest = block[end:]
            if end:
                try:
                    text = _to_utf8(block[:end], path, notes)
                except UnicodeDecodeError:
                    raise InputError(
                        f"{path}: neither UTF-8 nor Windows-1252. Name its encoding, as in "
                        f"{option('encoding', 'shift_jis')}."
                    ) from None
                yield text if text.endswith(b"\n") else text + b"\n", raw.tell()


def _before_open_quote(block: bytes, end: int) -> int:
    quotes = 1
    while quotes % 2 and end:
        start = block.rfind(b"\n", 0, max(block.rfind(b'"', 0, end), 0)) + 1
        quotes, end = quotes + block.count(b'"', start, end), start
    return end


def decoded(path: Path) -> str:
    return "".join(block.decode() for block, _ in _blocks(path, None, 1 << 20, {}))


class TextFile:
    def __init__(self, path: Path, reading: Reading, wanted: list[str], like: Any = None) -> None:
        """A file that starts as `like` does, up to the end of its header, is laid out as it is."""
        self.path, self.reading = path, reading
        self.notes: dict[str, None] = {}
        self.comment_lines = 0
        head = b""
        for block, _ in _blocks(path, reading.encoding, _HEAD_BYTES, {}):
            head += block
            if head.count(b"\n") > 30 or len(head) > 64 * _HEAD_BYTES:
                break
        lines = [line.decode() + "\n" for line in head.split(b"\n", _HEAD_LINES)[:-1]]
        self.dialect: Dialect
        if isinstance(like, TextFile) and like.names and lines[: len(like.top)] == like.top:
            self.dialect = like.dialect
        else:
            self.dialect = sniff(path, lines, reading, wanted)
        self.top: list[str] = lines[: self.dialect.skip]
        self.names: list[str] | None = self.dialect.names
        self.width = self.dialect.width
        self.delimiter = self.dialect.delimiter

    def sample(self, column: int) -> pa.Array:
        return pa.array([row[column] for row in self.dialect.sample], pa.string())

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, "_Lines", int]]:
        """Arrays of text for `columns`, where their rows are, and the bytes read so far."""
        line, skip, last = 1, self.dialect.skip, ""
        self.comment_lines = 0
        for block, position in _blocks(self.path, self.reading.encoding, block_bytes, self.notes):
            if line <= skip:
                *skipped, block = block.split(b"\n", skip + 1 - line)
                line += len(skipped)
            if self.delimiter == " ":
                block = _single_spaces(block)
            lines = _Lines(self, block, line)
            line += block.count(b"\n")
            table = self._parse(lines, columns, line - lines.first)
            if table is not None and len(table):
                last = table["0"][-1].as_py()
                yield {at: table[str(at)].combine_chunks() for at in columns}, lines, position
        if last.casefold().strip(": ") in ("total", "totals", "grand total", "sum"):
            self.notes[f"the last row starts with {last!r}, and was read like any other"] = None

    def _parse(self, lines: "_Lines", columns: list[int], count: int) -> pa.Table | None:
        header = self.top[-1].lstrip("\ufeff").encode() if self.names else None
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
                text = self.file.delimiter.join(cells)[:80]
                remedy = "Close its quote" if last > line else "Correct it, or start it with '# '"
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
