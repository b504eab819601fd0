"""A run's `report.html`: one file, with no scripts and nothing to fetch."""

from .page import Run, write

__all__ = ["Run", "write"]
