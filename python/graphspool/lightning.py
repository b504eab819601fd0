"""A Lightning DataModule over graphspool's loaders."""

from ._training.datamodule import DataModule

__all__ = ["DataModule"]
