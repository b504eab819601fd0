"""Exact inference for every node of a graph, one layer at a time."""

from ._torch.inference import layerwise

__all__ = ["layerwise"]
