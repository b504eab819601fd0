"""Dates and times in any common spelling, as microseconds since 1970. Without a zone, in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ORDERS = ("dmy", "mdy", "ymd")

_CLOCK = (
    r"(?:^|t|\s|\sat\s)(?P<h>\d{1,2}):(?P<m>\d\d)(?::(?P<s>\d\d(?:[.,]\d+)?))?\s*"
    r"(?:(?P<p>[ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*"
    r"(?:(?P<sign>[-+])(?P<zh>\d\d):?(?P<zm>\d\d)?)?(?:\s|$)"
)
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_D, _M, _NAME = r"(?P<d>\d\d?)", r"(?P<m>\d\d?)", r"(?P<m>[a-z]+)"
_Y, _LONG_Y = r"(?P<y>\d\d|\d{4})", r"(?P<y>\d{4})"
#: Of a date, once its parts have single spaces between them. The first that fits is read.
_SHAPES = [
    f"{_LONG_Y} {_M} {_D}",
    rf"{_LONG_Y}(?P<m>\d\d)(?P<d>\d\d)",
    f"{_D} {_NAME} {_Y}",
    f"{_NAME} {_D} {_Y}",
    f"{_LONG_Y} {_NAME} {_D}",
]
_BY_ORDER = {"dmy": f"{_D} {_M} {_Y}", "mdy": f"{_M} {_D} {_Y}", "ymd": f"{_Y} {_M} {_D}"}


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
    encoded = pc.dictionary_encode(text)
    text = pc.replace_substring_regex(pc.ascii_lower(encoded.dictionary), "[\xa0\u202f]", " ")
    micros, is_time = _times(pc.extract_regex(text, _CLOCK))
    text = pc.replace_substring_regex(text, _CLOCK, " ", max_replacements=1)
    days, is_day = _days(pc.dictionary_encode(text), order)
    return pa.array(days * 86_400_000_000 + micros, mask=~(is_day & is_time)).take(encoded.indices)


def _numbers(text: pa.Array) -> np.ndarray:
    """0 where there is none."""
    text = pc.utf8_lpad(pc.replace_substring(text.fill_null(""), ",", "."), 1, "0")
    return text.cast(pa.float64()).to_numpy()


def _times(clock: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    parts = dict(zip((field.name for field in clock.type), clock.flatten(), strict=True))
    h, m, s, zh, zm = (_numbers(parts[name]) for name in ("h", "m", "s", "zh", "zm"))
    am, pm, west = (
        pc.equal(parts[name].fill_null(""), mark).to_numpy(zero_copy_only=False)
        for name, mark in (("p", "a"), ("p", "p"), ("sign", "-"))
    )
    minutes = 60 * np.where(am | pm, h % 12 + 12 * pm, h) + m + (60 * zh + zm) * (2 * west - 1)
    is_time = (h < np.where(am | pm, 13, 24)) & (m < 60) & (s < 61)
    return np.round((60 * minutes + s) * 1e6).astype(np.int64), is_time


def _days(encoded: pa.Array, order: str) -> tuple[np.ndarray, np.ndarray]:
    text = pc.replace_substring_regex(encoded.dictionary, f"({'|'.join(_MONTHS)})[a-z]*", r"\1")
    spare = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(\d)(?:st|nd|rd|th)"
    text = pc.replace_substring_regex(text, spare, r"\1")
    text = pc.ascii_trim(pc.replace_substring_regex(text, r"[-/.,\s]+", " "), " ")
    found = [pc.extract_regex(text, f"^{shape}$") for shape in (*_SHAPES, _BY_ORDER[order])]
    y, m, d = (pc.coalesce(*(pc.struct_field(of, [name]) for of in found)) for name in "ymd")
    named = pc.add(pc.index_in(m, pa.array(_MONTHS)), 1).cast(pa.string())
    year, month, day = (
        _numbers(of).astype(np.int64) for of in (y, pc.if_else(pc.ascii_is_alpha(m), named, m), d)
    )
    is_short = pc.binary_length(y).fill_null(0).to_numpy() == 2
    year += is_short * np.where(year < 69, 2000, 1900)
    start, end = (
        (12 * (year - 1970) + month + step).astype("M8[M]").astype("M8[D]").astype(np.int64)
        for step in (-1, 0)
    )
    is_day = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    rows = encoded.indices.to_numpy()
    return (start + day - 1)[rows], is_day[rows]
