"""An open store: its names, columns and splits, and which edges stand for the same link."""

from .column import Column, InnerColumn, inner_column
from .frames import columns_of, joined_frame
from .graph import Graph, inner_graph, open_with
from .hiding import Hiding, aligned_with, held_out_of_job, held_out_splits, matches
from .inner import Cutter, InnerGraph
from .original_ids import KIND, OFFSETS, ORDER, TEXT
from .renaming import with_edge_columns
from .reverses import reverses, sharing_rows
from .splits import split_by_pair, split_times
from .store import Source, Store, TemporaryArray, unpickled_source

__all__ = [
    "KIND",
    "OFFSETS",
    "ORDER",
    "TEXT",
    "Column",
    "Cutter",
    "Graph",
    "Hiding",
    "InnerColumn",
    "InnerGraph",
    "Source",
    "Store",
    "TemporaryArray",
    "aligned_with",
    "columns_of",
    "held_out_of_job",
    "held_out_splits",
    "inner_column",
    "inner_graph",
    "joined_frame",
    "matches",
    "open_with",
    "reverses",
    "sharing_rows",
    "split_by_pair",
    "split_times",
    "unpickled_source",
    "with_edge_columns",
]
