"""Columns of numbers, dates or lists, and the choice between ways of reading them."""

import contextlib
import datetime
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..cells import Cells, first, is_list, is_numeric, is_text, typed_as_text
from ..schema import option
from . import dates
from .dialect import NUMBER
from .kinds import FALSE, TRUE, group_marks, nulled, number_pattern
from .stream import Stream

_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_EXCEL_EPOCH_DAYS = 25_569
#: A fraction, or a whole number with a point after its thousands.
_EITHER_POINT = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"


class Values:
    """Reads a column of numbers, dates or lists of numbers.

    `1,234` and `01/02/2024` can be read in two ways. Each cell rules out the ways that cannot read
    it. If those that are left disagree, the rest of the column is searched for a cell that decides.
    """

    def __init__(self, table: Stream, column: int, kind: str) -> None:
        self.table, self.column, self.kind = table, column, kind
        self.ways: dict[str | None, list[str]] = {}
        self.width: int | None = None
        self.is_whole = True

    def read(self, cells: Cells) -> pa.Array:
        """Integers or floats, null where empty. Dates are in seconds, and lists are flattened."""
        if self.kind == "list":
            return self._lists(cells)
        if self.kind != "date":
            return self._numbers(cells)
        micros = self._dates(cells)
        seconds = pc.divide(micros, 10**6)
        if pc.multiply(seconds, 10**6).equals(micros):
            return seconds
        return pc.divide(micros.cast(pa.float64(), safe=False), 1e6)

    def _numbers(self, cells: Cells) -> pa.Array:
        values = cells.values
        if not is_text(values):
            if not is_numeric(values.type):
                raise cells.error(0, f"is {values.type}, not a number. Leave the column out.")
            if pa.types.is_floating(values.type):
                return values
            if not getattr(values.type, "scale", 0):
                with contextlib.suppress(pa.ArrowInvalid):
                    return values.cast(pa.int64())
            return values.cast(pa.float64(), safe=False)
        given = self.table.reading.decimal
        ways = self.ways.setdefault(cells.delimiter, [given] if given else [".", ","])
        if self.is_whole and (numbers := _cast(values, pa.int64())) is not None:
            return numbers
        is_likely = ways == ["."] or ("." in ways and cells.delimiter != ";")
        numbers = _cast(values, pa.float64()) if is_likely else None
        if numbers is not None and (len(ways) == 1 or self._takes_points(cells, ways)):
            self.is_whole = False
            return numbers
        numbers, _ = self._decide(cells.holding(nulled(values)), ways, _read_numbers)
        if ways == [","]:
            self.table.note("decimal commas")
            self._marks(cells).add(",")
            if cells.delimiter in self.table.guesses:
                raise self.table.guesses[cells.delimiter]
        return numbers

    def _takes_points(self, cells: Cells, ways: list[str]) -> bool:
        """For cells that all read with a decimal point: whether that needs no look at the rest."""
        has_point = pc.match_substring(cells.values, ".")
        if (at := first(has_point)) < 0:
            return True
        pointed = cells.values.filter(has_point)
        for some in (pointed[:16], pointed):
            if not pc.all(pc.match_substring_regex(some, _EITHER_POINT)).as_py():
                ways[:] = ["."]
                return True
        if "," in self._marks(cells):
            return False
        self._guess_point(cells, at)
        ways[:] = ["."]
        return True

    def _guess_point(self, cells: Cells, at: int) -> None:
        if cells.delimiter not in self.table.guesses:
            value = float(cells.values[at].as_py().replace("\u2212", "-"))
            doubt = self._doubt({".": value, ",": round(value * 1000)})
            self.table.guesses[cells.delimiter] = cells.error(at, doubt)

    def _marks(self, cells: Cells) -> set[str]:
        """The decimal marks at the top of the table, and any commas that were found since."""
        table = self.table
        if cells.delimiter not in table.marks:
            width = min(len(table.names), 64) * (table.first.delimiter == cells.delimiter)
            top = [table.first.sample(column) for column in range(width)]
            text = nulled(pa.concat_arrays([*filter(is_text, top), cells.values[:0]]))
            table.marks[cells.delimiter] = {mark for mark in ".," if _shows(text, mark)}
        return table.marks[cells.delimiter]

    def _dates(self, cells: Cells) -> pa.Array:
        values = cells.values
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            zone = getattr(values.type, "tz", None)
            return values.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        values = typed_as_text(cells, "a date") if not is_text(values) else values
        if (micros := dates.read_iso(values)) is not None:
            return micros
        cells = cells.holding(nulled(values))
        if (micros := dates.read_iso(cells.values)) is not None:
            return micros
        if self.table.reading.dates == "excel" and NUMBER.fullmatch(
            str(cells.values.drop_null()[0])
        ):
            days = pc.subtract(self._numbers(cells).cast(pa.float64()), _EXCEL_EPOCH_DAYS)
            return pc.multiply(pc.round(pc.multiply(days, 86_400)).cast(pa.int64()), 10**6)
        if None not in self.ways:
            self.ways[None] = self._date_orders(cells.values)
        micros, way = self._decide(cells, self.ways[None], dates.read_dates)
        if len(self.ways[None]) == 1:
            self.table.note(f"dates in {cells.name} are {_ORDER_NAMES[way]}")
        return micros

    def _date_orders(self, text: pa.Array) -> list[str]:
        def has(pattern: str) -> bool:
            return first(pc.match_substring_regex(text, pattern)) >= 0

        if self.table.reading.dates in dates.ORDERS:
            return [str(self.table.reading.dates)]
        if has(r"^\d\d?\. ?\d\d?\. ?\d{4}"):  # No country writes the month first with dots.
            return ["dmy"]
        return ["dmy", "mdy"] + ["ymd"] * has(r"^([A-Za-z]+,? )?\d\d[-/. ]+\d\d?[-/. ]+\d\d?(\D|$)")

    def _decide(
        self, cells: Cells, ways: list[str], read: Callable[..., pa.Array]
    ) -> tuple[pa.Array, str]:
        results = _narrow(cells.values, ways, read)
        best = results[ways[0]]
        if best.null_count > cells.values.null_count:
            raise cells.error(
                first(pc.and_(best.is_null(), cells.values.is_valid())), self._why(ways)
            )
        if all(results[way].equals(best) for way in ways):
            return best, ways[0]
        for batch in self.table.batches([self.column], "looking ahead in"):
            other = batch[self.column]
            if is_text(other.values) and (
                read is dates.read_dates or other.delimiter == cells.delimiter
            ):
                _narrow(nulled(other.values), ways, read)
            if len(ways) == 1:
                break
        if len(ways) > 1:
            a, b = next((ways[0], way) for way in ways if not results[way].equals(results[ways[0]]))
            at = first(
                pc.not_equal(*(results[way].cast(pa.float64(), safe=False) for way in (a, b)))
            )
            default = self._usual_mark(cells, at) if read is _read_numbers else None
            if default is None:
                raise cells.error(
                    at, self._doubt({way: results[way][at].as_py() for way in (a, b)})
                )
            ways[:] = [default]
        return results[ways[0]], ways[0]

    def _usual_mark(self, cells: Cells, at: int) -> str | None:
        """The decimal mark of the other columns. Without one, `1.234` is a fraction."""
        marks = self._marks(cells)
        if marks == {","}:
            return ","
        if "," in marks:
            return None
        if "." not in cells.values[at].as_py():
            return "." if marks else None
        if not marks and cells.delimiter == ";":
            return None
        self._guess_point(cells, at)
        return "."

    def _why(self, ways: list[str]) -> str:
        if self.kind == "date":
            order = f" written {_ORDER_NAMES[ways[0]]}, as others are" if len(ways) == 1 else ""
            return f"is not a date{order}. Correct it, or write dates as 2024-01-31."
        mark = " with a decimal comma, as others are" if ways == [","] else ""
        return f"is not a number{mark}. Correct it, empty it, or leave the column out."

    def _doubt(self, meanings: dict[str, float]) -> str:
        name, epoch = "decimal", datetime.datetime(1970, 1, 1)
        shown = [f"{value:.15g}" for value in meanings.values()]
        if self.kind == "date":
            days = [epoch + datetime.timedelta(microseconds=us) for us in meanings.values()]
            name, shown = "dates", [f"{day.day} {day:%B %Y}" for day in days]
        one, other = meanings
        return (
            f"may be {shown[0]} or {shown[1]}, and no other cell tells. "
            f"Say which with {option(name, one)} or --{name} {other}"
        )

    def _lists(self, cells: Cells) -> pa.Array:
        lists = cells.values
        if is_text(lists):
            text = pc.utf8_trim(nulled(lists), "[](){} ")
            lists = pc.split_pattern_regex(pc.if_else(pc.equal(text, ""), None, text), r"[;|,\s]+")
        elif not is_list(lists):
            raise cells.error(0, "is not a list, as the first cells are. Correct it.")
        lengths = pc.list_value_length(lists)
        if self.width is None:
            self.width = self._list_width()
        width = self.width
        if (at := first(pc.not_equal(lengths, width))) >= 0:
            cause = f"has {lengths[at]} numbers, and the first has {width}. Make them equally long."
            raise cells.error(at, cause)
        rows = np.flatnonzero(lists.is_valid().to_numpy(zero_copy_only=False))
        items = Cells(
            lists.flatten(), cells.name, "", lambda at: cells.place(int(rows[at // width]))
        )
        self.ways[""] = ["."]
        numbers = self._numbers(items)
        if not lists.null_count:
            return numbers
        places = np.full((len(lists), width), -1)
        places[rows] = np.arange(len(numbers)).reshape(-1, width)
        return numbers.take(pa.array(places.ravel(), mask=places.ravel() < 0))

    def _list_width(self) -> int:
        sample = self.table.sample(self.column)
        cell = next(iter((nulled(sample) if is_text(sample) else sample).drop_null()), None)
        items = cell.as_py() if cell is not None else []
        items = re.findall(r"[^\[\](){};|,\s]+", items) if isinstance(items, str) else items
        return max(len(items) or getattr(sample.type, "list_size", 0), 1)


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        # A failing cast is slow, so a few cells go first.
        text[:16].cast(kind)
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _narrow(text: pa.Array, ways: list[str], read: Callable[..., pa.Array]) -> dict[str, pa.Array]:
    """Keeps the ways that read the most cells."""
    results = {way: read(text, way) for way in ways}
    fewest = min(result.null_count for result in results.values())
    ways[:] = [way for way in ways if results[way].null_count == fewest]
    return results


def _shows(text: pa.Array, decimal: str) -> bool:
    """Whether some cell has this decimal mark, where it cannot be a mark of thousands."""
    text = text.filter(pc.match_substring(text, decimal))
    points, commas = (pc.match_substring_regex(text, number_pattern(mark)) for mark in ".,")
    return first(pc.and_not(points, commas) if decimal == "." else pc.and_not(commas, points)) >= 0


def _read_numbers(text: pa.Array, decimal: str) -> pa.Array:
    """Null where a cell is no number, with this decimal mark."""
    groups, pattern = group_marks(decimal), number_pattern(decimal)
    text = pc.replace_substring(pc.ascii_lower(text), "\u2212", "-")
    for names, digit in ((TRUE, "1"), (FALSE, "0")):
        text = pc.if_else(pc.is_in(text, pa.array(names)), digit, text)
    text = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, rf"{groups}|^\+", ""), ",", ".")
    numbers = _cast(text, pa.int64())
    return text.cast(pa.float64()) if numbers is None else numbers
