"""Headerless CSV files of numbers, as OGB and GraphBolt write them."""

import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._arrays import FileArray
from .._base import InputError, MissingError, bar
from .archives import OPENERS, unpacking
from .spec import Context
from .work import Appender, piece_bytes

_SPACES_ONLY = re.compile(r"^[ \t]+$", re.MULTILINE)
_EMPTY_CELL = re.compile(r'""|(?<=,)(?=,|$)|^(?=,)', re.MULTILINE)


def text_blocks(path: Path, context: Context) -> Iterator[str]:
    """The file's text, whole lines at a time."""
    if not path.is_file():
        raise MissingError(f"{path}: not found. Download or unpack the data set again.")
    with (
        unpacking(path),
        path.open("rb") as raw,
        bar(f"reading {path.name}", path.stat().st_size, "B") as progress,
    ):
        unpacked = OPENERS[path.suffix](raw) if path.suffix in OPENERS else raw
        text, done = io.TextIOWrapper(unpacked, "utf-8-sig", "replace"), 0
        while block := text.read(piece_bytes(context) // 2) + text.readline():
            yield block
            progress.update(raw.tell() - done)
            done = raw.tell()


def read_matrix(path: Path, context: Context, ids: bool = False) -> FileArray:
    """int64 if every cell is an integer. Otherwise float32, or with `ids` float64."""
    out, line = Appender(context, np.int64, (2,) if ids else (1,)), 1
    for block in text_blocks(path, context):
        width = out.row_shape[0] if out.rows or ids else None
        block = _SPACES_ONLY.sub("", block) if " " in block or "\t" in block else block
        rows = _parse(block, np.int64) if out.dtype == np.int64 else None
        if rows is None:
            out.convert(np.float64 if ids else np.float32)
            rows = _parse(block, out.dtype)
        if rows is None and not ids:
            rows = _parse(_EMPTY_CELL.sub("nan", block), out.dtype)
        if rows is None or (len(rows) and width not in (None, rows.shape[1])):
            raise _bad_line(path, block, line, width)
        if len(rows):
            out.add(rows)
        line += block.count("\n")
    return out.array


def _parse(block: str, dtype: object) -> np.ndarray | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Older numpy truncates "1.5" to an integer, and only warns.
        warnings.simplefilter("error", DeprecationWarning)
        try:
            lines = io.StringIO(block)
            return np.loadtxt(lines, dtype, delimiter=",", quotechar='"', ndmin=2)  # type: ignore[call-overload]
        except (ValueError, DeprecationWarning):
            return None


def _bad_line(path: Path, block: str, first_line: int, width: int | None) -> InputError:
    for number, line in enumerate(block.split("\n"), first_line):  # noqa: B007
        row = _parse(line, np.float64)
        if row is None or (len(row) and width not in (None, row.shape[1])):
            break
        width = row.shape[1] if len(row) else width
    return InputError(
        f"{path}, line {number}: expected {width or 'only'} numbers between commas, and found "
        f"{line[:80]!r}. Files in this layout have no header. Correct or remove the line."
    )
