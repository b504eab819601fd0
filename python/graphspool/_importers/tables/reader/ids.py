"""Cells that name something: ids, and categories."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...._base import InputError
from ..cells import SAMPLE_ROWS, Cells, buffers, first, is_list, is_numeric, is_text, typed_as_text
from ..schema import option
from .dialect import BLANKS
from .kinds import SPACES, nulled, trimmed
from .stream import Stream

MAX_ID_BYTES = 65_535
#: "None" and "-" are often names of their own.
_NO_NAME = tuple(blank for blank in BLANKS if blank not in ("none", "nat", "-", "?"))
#: How databases, pandas and spreadsheets export a missing value.
_NO_ID = ["NULL", "null", "\\N", "NaN", "nan", "<NA>", "#N/A", "N/A", "n/a"]
#: These may be missing values too, or Namibia and a word.
_DOUBTFUL_IDS = ["NA", "None", "none", "NONE", "Null", "NAN", "NaT", "-", "?"]
_FIRST_BYTES = np.isin(np.arange(256), [ord(word[0]) for word in _NO_ID + _DOUBTFUL_IDS])
_WHOLE_FLOAT = r"^(-?(?:0|[1-9]\d*))\.0$"
#: The first byte of the common combining accents, in UTF-8.
_COMBINING_LEAD = 0xCC


class Ids:
    """Ids as text, without the spaces around them. A missing one is empty."""

    def __init__(self, table: Stream, column: int) -> None:
        self.table, self.column, self.verbatim = table, column, table.reading.verbatim
        sample = table.sample(column)
        cells = nulled(sample).drop_null().to_pylist() if is_text(sample) else []
        others = [cell for cell in cells if not re.fullmatch(r"-?\d+(\.0)?", cell)]
        #: Among numbers, NA is a missing id. Among words, it may be Namibia.
        self.numeric = not others and (bool(cells) or is_numeric(sample.type))
        #: Beside 2.5, the id 2.0 is not 2.
        self.dotted = any(re.fullmatch(r"-?\d+\.\d+", cell) for cell in others)
        #: pandas turns a file's column of integers into floats once it has an empty cell.
        self.floats = self.has_cut = False

    def read(self, cells: Cells) -> pa.Array:
        text = self._from_text(cells) if cells.delimiter else typed_as_text(cells, "an id")
        if not self.verbatim:
            text = self._without_missing(cells, text)
        text = text.fill_null("") if text.null_count else text
        if len(buffers(text)[1]) > MAX_ID_BYTES:
            lengths = np.diff(buffers(text)[0])
            if lengths.max() > MAX_ID_BYTES:
                raise cells.error(int(lengths.argmax()), "is too long for an id. Check its quotes.")
        return text

    def _without_missing(self, cells: Cells, text: pa.Array) -> pa.Array:
        if self.numeric and (cells.delimiter or not is_text(cells.values)):
            return text
        bounds, data = buffers(text)
        starts = bounds[:-1][np.diff(bounds) <= 4]
        if not data.size or not _FIRST_BYTES[data.take(starts, mode="clip")].any():
            return text
        # Parquet has nulls of its own.
        doubtful = _DOUBTFUL_IDS + _NO_ID * (not cells.delimiter)
        for found in pc.value_counts(text.filter(pc.is_in(text, pa.array(doubtful)))).to_pylist():
            note = f"times {found['values']!r} in {cells.name} was read as an id, not as empty"
            self.table.counts[note] += found["counts"]
        return pc.if_else(pc.is_in(text, pa.array(_NO_ID)), None, text) if cells.delimiter else text

    def _from_text(self, cells: Cells) -> pa.Array:
        text = cells.values
        data = buffers(text)[1]
        # As signed bytes, all of UTF-8's other characters come before the space too.
        least = data.view(np.int8).min(initial=127)
        if least <= ord(" "):
            text = trimmed(text)
            if (at := first(pc.match_substring(text, "\n"))) >= 0:
                raise cells.error(at, "runs over several lines. Check its quotes.")
        if least < 0 and (data == _COMBINING_LEAD).any():
            self.table.note(
                f"ids in {cells.name} have combining accents, and differ from ids that look the "
                "same with composed ones"
            )
        if self.verbatim:
            return text
        if self.numeric and data.size and (data.max() > ord("9") or least < ord("0")):
            text = nulled(text)
        if cells.starts_file:
            self.floats = self.numeric or (least <= ord(".") and self._starts_with_floats(text))
        if least <= ord(".") and (data == ord("+")).any():
            _refuse_rounded(cells, text, r"^-?\d([.,]\d+)?[eE]\+\d+$")
        if self.floats and least <= ord(".") and (data == ord(".")).any():
            text = self._as_integers(cells, text)
        return text

    def _starts_with_floats(self, text: pa.Array) -> bool:
        top = text[:SAMPLE_ROWS]
        if self.dotted or first(pc.ends_with(top, ".0")) < 0:
            return False
        return bool(pc.all(pc.match_substring_regex(nulled(top), _WHOLE_FLOAT)).as_py())

    def _as_integers(self, cells: Cells, text: pa.Array) -> pa.Array:
        _refuse_rounded(cells, text, r"^-?\d{16,}\.0$")
        cut = pc.replace_substring_regex(text, _WHOLE_FLOAT, r"\1")
        if not cut.equals(text):
            self.has_cut = True
            self.table.note(f"read the ids in {cells.name} without their '.0' (see --verbatim)")
        if self.has_cut and (at := first(pc.match_substring_regex(cut, r"^-?\d+\.\d*[1-9]$"))) >= 0:
            raise cells.error(
                at, "is a fraction, among ids like 2.0 that were read as whole numbers. Correct "
                f"it, or take every id as it is written with {option('verbatim', 'true')}.",
            )  # fmt: skip
        return cut


def _refuse_rounded(cells: Cells, text: pa.Array, pattern: str) -> None:
    if (at := first(pc.match_substring_regex(text, pattern))) >= 0:
        raise cells.error(
            at, "is an id that was rounded as a number, so different ids may have become one. "
            "Export the table again with the ids as text.",
        )  # fmt: skip


def no_id(cells: Cells, at: int, remedy: str) -> InputError:
    if cells.delimiter and cells.values[at].as_py().strip(SPACES):
        remedy += f" If it is an id after all, pass {option('verbatim', 'true')}."
    return cells.error(at, f"is no id. {remedy}")


def names_in(cells: Cells, separator: str | None, verbatim: bool) -> tuple[np.ndarray, pa.Array]:
    """Every category in the cells, and the row of each."""
    values, rows = cells.values, np.arange(len(cells.values))
    if separator and is_text(values):
        values = pc.split_pattern(values, separator)
    if is_list(values):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        values, rows = values.flatten(), np.repeat(rows, lengths)
    if not is_text(values):
        items = Cells(values, cells.name, None, lambda at: cells.place(int(rows[at])))
        values = typed_as_text(items, "a category")
    blanks = _NO_NAME if cells.delimiter and not verbatim else ("",)
    values = pc.utf8_normalize(nulled(values, blanks), "NFC")
    return rows[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null()
