"""A text file as UTF-8, a block of whole rows at a time."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..._base import InputError
from ..archives import OPENERS, unpacking
from .schema import option

_MAX_ROW_BYTES = 16 << 20
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Save a workbook as CSV, and name an "
    "archive .zip, or .npz if it holds numpy arrays",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the table as CSV",
    b"\x93NUMPY": "a .npy array. Import the folder that holds edge_index.npy",
    b"ARROW1\0": "a Feather file. Read it with pyarrow.feather, and give import_graph the table",
    b"Obj\x01": "an Avro file. Save the table as Parquet",
    b"SQLite format 3\0": "an SQLite database. Save the table as CSV",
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
    block = block if block.isascii() else _with_inferred_encoding(block, notes)
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _with_inferred_encoding(block: bytes, notes: dict[str, None]) -> bytes:
    """Bytes that are not UTF-8 are Windows-1252. No other encoding is inferred, now or later."""
    with suppress(UnicodeDecodeError):
        block.decode()
        return block
    if block.decode(errors="ignore").isascii():
        notes["read as Windows-1252, since it is not UTF-8"] = None
        return block.decode("cp1252").encode()
    # A stray byte must not change how the rest is read, or an id would get two spellings.
    notes["read as UTF-8 mixed with Windows-1252. If it is neither, pass --encoding"] = None
    return re.sub(
        "[\udc80-\udcff]+",
        lambda stray: stray[0].encode(errors="surrogateescape").decode("cp1252"),
        block.decode(errors="surrogateescape"),
    ).encode()


def blocks(path: Path, encoding: str | None, size: int, notes: dict[str, None]) -> Iterator[Any]:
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
    return "".join(block.decode() for block, _ in blocks(path, None, 1 << 20, {}))
