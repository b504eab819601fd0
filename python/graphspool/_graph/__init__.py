"""An open store: its names, columns and splits, and which edges stand for the same link."""

from .graph import Cutter, Graph, open_with
from .hiding import (
    HeldOut,
    aligned_with,
    held_out_of_job,
    held_out_splits,
    matches,
    reverses,
    shares_rows,
)
from .original_ids import KIND, OFFSETS, ORDER, TEXT
from .store import Column, Source, Store, TemporaryArray

__all__ = [
    "KIND",
    "OFFSETS",
    "ORDER",
    "TEXT",
    "Column",
    "Cutter",
    "Graph",
    "HeldOut",
    "Source",
    "Store",
    "TemporaryArray",
    "aligned_with",
    "held_out_of_job",
    "held_out_splits",
    "matches",
    "open_with",
    "reverses",
    "shares_rows",
]
