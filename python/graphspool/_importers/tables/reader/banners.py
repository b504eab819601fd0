"""Text files whose first line says what they are: Matrix Market, KONECT, Neo4j and Neptune."""

import dataclasses
import re
from pathlib import Path

from ...._base import InputError
from ..schema import BULK_KEY, Banner, Reading
from .dialect import Dialect, sniff, split_line

_MATRIX_MARKET = re.compile(r"%+ *MatrixMarket\b(.*)", re.IGNORECASE)
_KONECT = re.compile(r"% *(sym|asym|bip)(\s+\w+)?\s*$")
_SIZES = re.compile(r"%*\s*([0-9]{1,19})\s+([0-9]{1,19})\s+([0-9]{1,19})\s*")
_VALUES = {"pattern": [], "complex": ["real", "imaginary"]}
_MOST_NODES = 2**32 - 1


def declared(path: Path, lines: list[str], reading: Reading) -> Dialect | None:
    """`None` for a file that says nothing of itself."""
    top = next(filter(str.strip, lines), "")
    if found := _MATRIX_MARKET.match(top):
        return _matrix_market(path, lines, found[1].lower().split())
    if found := _KONECT.match(top):
        banner = Banner("KONECT", symmetric=found[1] == "sym", bipartite=found[1] == "bip")
        dialect = _below(lines, _first_row(lines), None, banner)
        if dialect.width < 2:  # Copies elsewhere have commas.
            dialect = sniff(path, lines, dataclasses.replace(reading, header=False), [])
        return dataclasses.replace(dialect, banner=banner)
    mark = reading.delimiter or next((mark for mark in ",\t;|" if mark in top), ",")
    names = split_line(top, mark) if "~" in top or ":" in top else []
    if reading.header is not False and any(map(BULK_KEY.fullmatch, names)):
        return sniff(path, lines, dataclasses.replace(reading, delimiter=mark), names)
    return None


def _first_row(lines: list[str]) -> int:
    return next((at for at, of in enumerate(lines) if of.strip()[:1] not in ("", "%")), len(lines))


def _below(lines: list[str], skip: int, names: list[str] | None, banner: Banner) -> Dialect:
    rows = [cells for line in lines[skip:] if (cells := line.split())]
    width = len(names or next(iter(rows), []))
    return Dialect(" ", names, width, skip, [row for row in rows if len(row) == width], [], banner)


def _matrix_market(path: Path, lines: list[str], words: list[str]) -> Dialect:
    if words[:2] != ["matrix", "coordinate"] or words[3:] not in ([], ["general"], ["symmetric"]):
        raise InputError(
            f"{path}: is Matrix Market's {' '.join(words)!r}, and only a general or symmetric "
            "matrix of coordinates is read. Read it with scipy.io.mmread, and save it as a "
            "scipy.sparse.coo_array with scipy.sparse.save_npz."
        )
    at = _first_row(lines)
    # Some collections have made the size line a comment.
    if not _SIZES.fullmatch("".join(lines[at : at + 1])) and _SIZES.fullmatch(lines[at - 1]):
        at -= 1
    if not (sizes := _SIZES.fullmatch("".join(lines[at : at + 1]))):
        raise InputError(
            f"{path}, line {at + 1}: Matrix Market has the numbers of rows, columns and entries "
            "here. Add them."
        )
    rows, columns, entries = map(int, sizes.groups())
    symmetric = words[3:] == ["symmetric"]
    if max(rows, columns) > _MOST_NODES or (symmetric and rows != columns):
        raise InputError(
            f"{path}, line {at + 1}: no graph has this Matrix Market size. A symmetric matrix is "
            f"square, and none has over {_MOST_NODES:,} rows or columns. Correct the line."
        )
    banner = Banner("Matrix Market", symmetric, rows != columns, (rows, columns), entries)
    names = ["row", "column", *_VALUES.get("".join(words[2:3]), ["weight"])]
    return _below(lines, at + 1, names, banner)
