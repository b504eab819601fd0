"""A Lightning DataModule over graphspool's loaders."""

from ._training.either_lightning import DataModule

__all__ = ["DataModule"]
