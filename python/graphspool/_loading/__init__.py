"""Loaders and spools: from arguments to a request, and from the engine's arrays to batches."""

from .batch import Batch, Block, Fields, Raw, fields_of
from .loader import Loader
from .options import Negatives, chosen_columns
from .ranks import close_group
from .seeds import Seeds, link_seeds, node_seeds, numbers_of
from .spool import Spool

__all__ = [
    "Batch",
    "Block",
    "Fields",
    "Loader",
    "Negatives",
    "Raw",
    "Seeds",
    "Spool",
    "chosen_columns",
    "close_group",
    "fields_of",
    "link_seeds",
    "node_seeds",
    "numbers_of",
]
