"""A Lightning DataModule over graphspool's loaders."""

from ._lightning import DataModule

__all__ = ["DataModule"]
