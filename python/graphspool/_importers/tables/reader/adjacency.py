"""Adjacency lists, as a table of pairs. A node with no neighbours has an empty target."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...._base import InputError
from ..cells import SAMPLE_ROWS, first
from ..decoding import blocks
from ..schema import Reading, option

_WRAPPING = (r"""(^|[\s,;|:])["'\[{]+""", r"""["'\]}]+($|[\s,;|:])""")
_COLON = r"^(?:([^\s:]+):(?:\s+|$)|(\d+):([^:]*)$)"


class AdjacencyFile:
    width, delimiter, comment_lines = 2, " ", 0

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.reading, self.names = path, reading, ["source", "target"]
        self.notes: dict[str, None] = {"read as adjacency lists": None}

    def sample(self, column: int) -> pa.Array:
        for arrays, *_ in self.read([column], 1 << 16):
            return arrays[column][:SAMPLE_ROWS]
        return pa.array([], pa.string())

    def read(self, columns: list[int], block_bytes: int) -> Iterator[tuple[Any, Any, int]]:
        done, skip = 0, bool(self.reading.header)
        # An id of two bytes becomes a pair of cells.
        for block, position in blocks(
            self.path, self.reading.encoding, block_bytes // 4, self.notes
        ):
            lines = pc.ascii_trim_whitespace(pa.array(block[:-1].split(b"\n"), pa.string()))
            is_row = pc.not_equal(lines, "")
            if self.reading.comments is not False:
                is_row = pc.and_not(is_row, pc.match_substring_regex(lines, "^[#%]"))
            rows = np.flatnonzero(is_row.to_numpy(zero_copy_only=False))
            rows, skip = rows[int(skip) :], skip and not len(rows)
            if len(rows):
                arrays, numbers = self._pairs(lines.take(rows), done + 1 + rows)
                place = lambda at, numbers=numbers: f"{self.path}, line {numbers[at]}"  # noqa: E731
                yield arrays, place, position
            done += len(lines)

    def _pairs(self, lines: pa.Array, numbers: np.ndarray) -> tuple[list[pa.Array], np.ndarray]:
        """The sources and targets, and the number of each pair's line."""
        mark = self.reading.delimiter
        between = r"[\s,;|]+" if mark is None else r"\s+" if mark == " " else re.escape(mark)
        if mark is None:
            spaced = pc.match_substring_regex(lines, r"\pL \pL.*[,;|\t]|[,;|\t].*\pL \pL")
            if (at := first(spaced)) >= 0:
                raise InputError(
                    f"{self.path}, line {numbers[at]}: a space may part ids here, or be in one. "
                    f"Say what parts them, as with {option('delimiter', ',')}."
                )
            # Python and pandas write the neighbours as a list, or as one quoted cell.
            for wrapping in _WRAPPING:
                lines = pc.replace_substring_regex(lines, wrapping, r"\1")
        lines = pc.replace_substring_regex(lines, _COLON, rf"\1\2{mark or ' '}\3")
        lists = pc.split_pattern_regex(lines, between)
        cells, bounds = pc.ascii_trim_whitespace(lists.flatten()), lists.offsets.to_numpy()
        rows = np.repeat(np.arange(len(lists)), np.diff(bounds))
        is_target = pc.binary_length(cells).to_numpy() > 0
        is_target[bounds[:-1]] = False
        is_pair = is_target.copy()
        is_pair[bounds[:-1]] = np.bincount(rows[is_target], minlength=len(lists)) == 0
        targets = pc.if_else(pa.array(is_target), cells, "").filter(pa.array(is_pair))
        return [cells.take(bounds[rows[is_pair]]), targets], numbers[rows[is_pair]]
