"""`graphspool.inference.layerwise` and its parts."""

from .linear import AllEdges
from .whole import layerwise

__all__ = ["AllEdges", "layerwise"]
