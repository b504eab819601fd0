"""`graphspool.inference.layerwise` and its parts."""

from .whole import layerwise

__all__ = ["layerwise"]
