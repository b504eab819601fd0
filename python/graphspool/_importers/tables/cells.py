"""What kind of cells a column has, and reading those of ids and of categories."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base import InputError
from . import dates
from .dialect import BLANKS, DATE, NUMBER, is_blank
from .schema import option
from .table import SAMPLE_ROWS, Cells, Table

MAX_ID_BYTES = 65_535
TRUE, FALSE = ("true", "yes"), ("false", "no")
_LIST = re.compile(r"[\[({].*[\])}]|\S+([;|, ]+\S+)+", re.DOTALL)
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
_SPACES = " \t\xa0\u202f\u200b\ufeff"


def is_text(values: pa.Array) -> bool:
    return bool(pa.types.is_string(values.type))


def is_list(values: pa.Array) -> bool:
    return hasattr(values.type, "value_type")


def buffers(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of an array of text, and all the bytes that they point into."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32)[text.offset : text.offset + len(text) + 1]
    return bounds, np.frombuffer(data or b"", np.uint8)[: bounds[-1]]


def first(mask: pa.Array) -> int:
    """The first place where `mask` is true, or -1."""
    return int(pc.index(mask, True).as_py())


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim(text, _SPACES)
    # After `, ` a quote is not at the start of its cell, and has been kept as text.
    if first(pc.starts_with(text, '"')) >= 0:
        text = pc.replace_substring_regex(text, r'^"([^"]*)"$', r"\1")
    return text


def nulled(text: pa.Array, blanks: tuple[str, ...] = BLANKS) -> pa.Array:
    text = _trimmed(text)
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(blanks)), None, text)


def group_marks(decimal: str) -> str:
    return f"[{',' if decimal == '.' else '.'} '\u2019\xa0\u202f]"


def number_pattern(decimal: str) -> str:
    """For lower case. India groups digits by twos, before the last three."""
    point, group = f"[{decimal}]", group_marks(decimal)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d)*({group}\d{{3}})+)"
    return rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)$"


def _is_number(cell: str) -> bool:
    """Amounts with a currency or in brackets count, so that they are refused and not left out."""
    cell = cell.lower().strip("$€£¥%() \u2212\xa0")
    return cell in TRUE + FALSE or any(re.match(number_pattern(mark), cell) for mark in ".,")


def _is_number_list(cell: str) -> bool:
    items = [item for item in re.split(r"[\[\](){};|,\s]+", cell) if item]
    numbers = all(NUMBER.fullmatch(item) or is_blank(item) for item in items)
    return bool(_LIST.fullmatch(cell) and items and numbers)


def is_timelike(name: str) -> bool:
    return bool(re.search("date|time|datum|^day$", name.casefold()))


def _are_dates(cells: list[str], is_time: bool) -> bool:
    """Versions (1.10.12) and codes (123-45-6789) only look like dates."""
    unlike = r"\d+(\.\d{3})+" + r"|(?!\d\d\.\d\d\.\d\d$)\d\d?\.\d\d?\.\d\d?" * (not is_time)
    alike = [cell for cell in cells if DATE.fullmatch(cell) and not re.fullmatch(unlike, cell)]
    if 2 * len(alike) <= len(cells):
        return False
    text = pa.array(alike)
    return dates.read_iso(text) is not None or any(
        2 * dates.read_dates(text, order).null_count <= len(alike) for order in dates.ORDERS
    )


def kind_of(table: Table, column: int, is_time: bool = False) -> str:
    """One of number, date, list, empty and text, by what most of the first cells are."""
    sample = table.sample(column)
    must_be_time, is_time = is_time, is_time or is_timelike(table.names[column])
    if is_list(sample):
        return "list" if is_numeric(sample.type.value_type) else "text"
    if pa.types.is_timestamp(sample.type) or pa.types.is_date(sample.type):
        return "date"
    if not is_text(sample):
        return "number" if is_numeric(sample.type) else "text"
    cells = nulled(sample, (*BLANKS, "[]")).drop_null().to_pylist()
    if not cells:
        return "empty"
    if is_time and all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[012])[0-3]\d", c) for c in cells):
        return "date"
    if is_time and all(re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", cell) for cell in cells):
        if table.reading.dates == "excel":
            return "date"
        table.note(
            f"{table.names[column]!r} stays numbers. If they are a spreadsheet's dates, pass "
            + option("dates", "excel")
        )
    if _are_dates(cells, is_time):
        return "date"
    tests: dict[str, Callable[[str], object]] = {"number": _is_number, "list": _is_number_list}
    if must_be_time:
        tests["date"] = DATE.fullmatch
    fits = (
        kind for kind, test in tests.items() if 2 * sum(map(bool, map(test, cells))) > len(cells)
    )
    return next(fits, "text")


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


class Ids:
    """Ids as text, without the spaces around them. A missing one is empty."""

    def __init__(self, table: Table, column: int) -> None:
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
            text = _trimmed(text)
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
    if cells.delimiter and cells.values[at].as_py().strip(_SPACES):
        remedy += f" If it is an id after all, pass {option('verbatim', 'true')}."
    return cells.error(at, f"is no id. {remedy}")


def typed_as_text(cells: Cells, what: str) -> pa.Array:
    values = cells.values
    if pa.types.is_floating(values.type):
        exact = 2.0 ** {16: 11, 32: 24, 64: 53}[values.type.bit_width]
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
        is_bad = ~np.isnan(numbers) & ((np.floor(numbers) != numbers) | (abs(numbers) >= exact))
        if is_bad.any():
            cause = (
                f"is a float that cannot be {what} exactly. Save the column as integers or text."
            )
            raise cells.error(int(is_bad.argmax()), cause)
        values = pa.array(numbers, from_pandas=True).cast(pa.int64())
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        cause = f"is {values.type}, which cannot be {what}. Save the column as integers or text."
        raise cells.error(0, cause) from None


def names_in(cells: Cells, separator: str | None) -> tuple[np.ndarray, pa.Array]:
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
    values = pc.utf8_normalize(nulled(values, _NO_NAME if cells.delimiter else ("",)), "NFC")
    return rows[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null()
