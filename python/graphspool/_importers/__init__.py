"""From what a user has to a graph: files become a store, and a PyG object is wrapped."""

from .build import write_nodes
from .data_graph import DataGraph
from .importing import import_graph
from .opening import as_graph, open, open_source

__all__ = ["DataGraph", "as_graph", "import_graph", "open", "open_source", "write_nodes"]
