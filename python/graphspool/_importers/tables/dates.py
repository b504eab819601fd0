"""Dates and times in any common spelling, as microseconds since 1970. Without a zone, in UTC."""

import functools
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

ORDERS = ("dmy", "mdy", "ymd")

_CLOCK = (
    r"(?:^|t|\s|\sat\s)(\d{1,2}):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d):?(\d\d)?)?(?:\s|$)"
)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_TWO = r"\d\d?"


def _formats(order: str) -> dict[str, str]:
    """The format for each shape of date, once its parts have single spaces between them."""
    pair = {"dmy": "%d %m", "mdy": "%m %d"}.get(order)
    formats = {
        rf"\d{{4}} {_TWO} {_TWO}": "%Y %m %d",
        r"\d{8}": "%Y%m%d",
        rf"{_TWO} [a-z]+ \d{{4}}": "%d %b %Y",
        rf"{_TWO} [a-z]+ \d\d": "%d %b %y",
        rf"[a-z]+ {_TWO} \d{{4}}": "%b %d %Y",
        rf"[a-z]+ {_TWO} \d\d": "%b %d %y",
        rf"\d{{4}} [a-z]+ {_TWO}": "%Y %b %d",
    }
    if not pair:
        return formats | {rf"\d\d {_TWO} {_TWO}": "%y %m %d"}
    return formats | {rf"{_TWO} {_TWO} \d\d": f"{pair} %y", rf"{_TWO} {_TWO} \d{{4}}": f"{pair} %Y"}


def _query(order: str) -> str:
    cases = " ".join(
        f"WHEN regexp_full_match(day, '{shape}') THEN try_strptime(day, '{form}')"
        for shape, form in _formats(order).items()
    )
    return rf"""
        WITH parts AS (
            SELECT
                regexp_extract(lower(text), '{_CLOCK}', ['h', 'm', 's', 'p', 'sign', 'zh', 'zm']) c,
                regexp_replace(lower(text), '{_CLOCK}', ' ') AS day
            FROM cells
        ), numbers AS (
            SELECT
                c,
                coalesce(try_cast(c.h AS INTEGER), 0) AS h,
                coalesce(try_cast(c.m AS INTEGER), 0) AS m,
                coalesce(try_cast(replace(c.s, ',', '.') AS DOUBLE), 0) AS s,
                coalesce(try_cast(c.zh AS INTEGER), 0) * 60
                    + coalesce(try_cast(c.zm AS INTEGER), 0) AS shift,
                trim(regexp_replace(regexp_replace(regexp_replace(
                    day, '({_MONTH})[a-z]*', '\1'),
                    '^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(?:st|nd|rd|th)', '\1', 'g'),
                    '[-/.,\s]+', ' ', 'g')) AS day
            FROM parts
        )
        SELECT CASE WHEN h < if(c.p = '', 24, 13) AND m < 60 AND s < 61 THEN
            epoch_us(CASE {cases} END)
            + (CASE c.p WHEN '' THEN h WHEN 'a' THEN h % 12 ELSE h % 12 + 12 END * 60 + m
                + if(c.sign = '-', shift, -shift))::BIGINT * 60000000
            + round(s * 1e6)::BIGINT
        END FROM numbers
    """


@functools.cache
def _database() -> Any:
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    return duckdb.connect(config={"threads": 1, "temp_directory": "", **offline})


def read_iso(text: pa.Array) -> pa.Array | None:
    """The quick way, for ISO 8601 only."""
    for zone in (None, "UTC"):
        try:
            # A failing cast is slow, so one cell goes first.
            text.drop_null()[:1].cast(pa.timestamp("us", zone))
            return text.cast(pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    return None


def read_dates(text: pa.Array, order: str) -> pa.Array:
    """Null where a cell is no date, with day, month and year in this order."""
    encoded = pc.dictionary_encode(pc.replace_substring_regex(text, "[\xa0\u202f]", " "))
    with _database().cursor() as cursor:
        cursor.register("cells", pa.table({"text": encoded.dictionary}))
        found = pa.table(cursor.sql(_query(order)))
    return found.column(0).combine_chunks().cast(pa.int64()).take(encoded.indices)
