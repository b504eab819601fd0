"""Some rows of one column, as Arrow holds them."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._base import InputError

#: How many of a column's first cells show what it holds.
SAMPLE_ROWS = 200


@dataclass
class Cells:
    """Some rows of one column."""

    values: pa.Array
    name: str
    #: `None` in Parquet.
    delimiter: str | None
    place: Callable[[int], str]
    starts_file: bool = False

    def error(self, at: int, cause: str) -> InputError:
        value = self.values[at].as_py()
        shown = "an empty cell" if value in (None, "") else repr(str(value)[:80])
        return InputError(f"{self.place(at)}: {shown} in column {self.name} {cause}")

    def holding(self, values: pa.Array) -> "Cells":
        return dataclasses.replace(self, values=values)


Batch = dict[int, Cells]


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


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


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
    if pa.types.is_decimal(values.type):
        # Warehouses give whole numbers a scale, and Arrow writes their zero as 0E-10 or 0.E-10.
        return pc.replace_substring_regex(values.cast(pa.string()), r"\.0+$|^(0)\.?E-\d+$", r"\1")
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        cause = f"is {values.type}, which cannot be {what}. Save the column as integers or text."
        raise cells.error(0, cause) from None
