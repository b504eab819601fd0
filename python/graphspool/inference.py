"""Exact inference for every node of a graph, one layer at a time."""

from ._inference.whole import layerwise

__all__ = ["layerwise"]
