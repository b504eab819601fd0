"""Loaders and spools: from arguments to a request, and from the engine's arrays to batches."""

from .batch import Batch, Block, Fields, Raw, expands_every_node, fields_of
from .explain import Forecast
from .folding import Members, cannot_fold, check_foldable, is_float
from .loader import Loader
from .options import Negatives, chosen_columns
from .ranks import close_group
from .seeds import Seeds, link_seeds, node_seeds, numbers_of
from .spool import Spool

__all__ = [
    "Batch",
    "Block",
    "Fields",
    "Forecast",
    "Loader",
    "Members",
    "Negatives",
    "Raw",
    "Seeds",
    "Spool",
    "cannot_fold",
    "check_foldable",
    "chosen_columns",
    "close_group",
    "expands_every_node",
    "fields_of",
    "is_float",
    "link_seeds",
    "node_seeds",
    "numbers_of",
]
