"""The limits that `docs/limits.md` states, for those that are checked in Python."""

import math

from .errors import InputError
from .sizes import show_size

MAX_HEADER_BYTES = 1 << 16
MAX_ROW_BYTES = 16 << 20
#: As in numpy 1.
MAX_DIMENSIONS = 32
MAX_HOPS = 64
#: Every other node comes by an edge, so with these two a batch's local ids fit in 32 bits.
MAX_BATCH_SEEDS = 1 << 30
MAX_BATCH_EDGES = 1 << 31
MAX_SPOOL_EXTENTS = 2_000_000


def check_row(label: str, shape: tuple[int, ...], itemsize: int) -> None:
    """Refuse a column whose rows no batch could hold many of."""
    if len(shape) > MAX_DIMENSIONS:
        raise InputError(
            f"{label}: has {len(shape)} dimensions, and the limit is {MAX_DIMENSIONS}. Reshape it."
        )
    if (size := math.prod(shape[1:]) * itemsize) > MAX_ROW_BYTES:
        raise InputError(
            f"{label}: a row of shape {tuple(shape[1:])} has {size:,} bytes, and the limit is "
            f"{show_size(MAX_ROW_BYTES)}. Check that the rows come first, or split the column."
        )


def check_batch(seeds: int, fanout_with_replacement: int) -> None:
    """`seeds` counts both ends of a link, and those of its negatives."""
    if seeds > MAX_BATCH_SEEDS:
        raise InputError(
            f"a batch would have {seeds:,} seed nodes, negatives included, and the limit is "
            f"{MAX_BATCH_SEEDS:,}. Lower batch_size, or the amount of negatives."
        )
    if (edges := seeds * fanout_with_replacement) > MAX_BATCH_EDGES:
        raise InputError(
            f"a batch could draw {edges:,} edges in one hop, and the limit is "
            f"{MAX_BATCH_EDGES:,}. Lower batch_size or the fan-out, or leave replace out."
        )
