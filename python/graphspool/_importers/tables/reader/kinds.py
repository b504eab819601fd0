"""What kind of cells a column has, judged from the first of them."""

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from ..cells import first, is_list, is_numeric, is_text
from ..schema import option
from . import dates
from .dialect import BLANKS, DATE, NUMBER, is_blank
from .stream import Stream

TRUE, FALSE = ("true", "yes"), ("false", "no")
_LIST = re.compile(r"[\[({].*[\])}]|\S+([;|, ]+\S+)+", re.DOTALL)
SPACES = " \t\xa0\u202f\u200b\ufeff"


def trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim(text, SPACES)
    # After `, ` a quote is not at the start of its cell, and has been kept as text.
    if first(pc.starts_with(text, '"')) >= 0:
        text = pc.replace_substring_regex(text, r'^"([^"]*)"$', r"\1")
    return text


def nulled(text: pa.Array, blanks: tuple[str, ...] = BLANKS) -> pa.Array:
    text = trimmed(text)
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


def kind_of(table: Stream, column: int, is_time: bool = False) -> str:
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
