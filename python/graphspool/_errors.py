"""The exceptions. Each derives from `Error` and from the fitting built-in."""

import os
import sys
import warnings
from collections.abc import Iterable


class Error(Exception):
    """The base of everything that graphspool raises."""


class InputError(Error, ValueError):
    """An argument, or the content of a file, is not valid."""


class OutOfRangeError(Error, IndexError, ValueError):
    """An id or an index lies outside what it refers to."""


class BudgetError(Error, ValueError):
    """The work does not fit in `memory=`."""


class StorageError(Error, OSError):
    """A file could not be read or written."""


class ExistsError(StorageError, FileExistsError):
    """The output is already there."""


class MissingError(StorageError, FileNotFoundError):
    """A file is not there."""


class DamagedError(StorageError, ValueError):
    """A file is truncated, or has changed since it was written."""


def unknown(what: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that is not among `known`."""
    listed = ", ".join(map(repr, known))
    there = f"There are: {listed}" if listed else "There are none"
    return InputError(f"unknown {what} {name!r}. {there}.")


def warn(message: str) -> None:
    """Warn at the caller's line, however deep in the package this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
