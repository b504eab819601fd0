"""From what a user has to a graph: files become a store, and a PyG object is wrapped."""

from .build import engine_input, write, write_nodes
from .data_graph import DataGraph
from .importing import reader_of
from .opening import as_graph, open, open_source
from .placing import placed
from .pyg_data import source_of

__all__ = [
    "DataGraph",
    "as_graph",
    "engine_input",
    "open",
    "open_source",
    "placed",
    "reader_of",
    "source_of",
    "write",
    "write_nodes",
]
