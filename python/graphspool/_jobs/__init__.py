"""Work over a whole store that needs no torch."""

from .derive import OPERATIONS, derive

__all__ = ["OPERATIONS", "derive"]
