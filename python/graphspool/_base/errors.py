"""The exceptions. Each derives from `Error` and from the fitting built-in."""

import os
import reprlib
import sys
import warnings
from collections.abc import Iterable

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class Error(Exception):
    """The base of everything that graphspool raises.

    Example:
        >>> try:
        ...     graphspool.open("absent.gs")
        ... except graphspool.Error as error:
        ...     print(isinstance(error, FileNotFoundError))
        True
    """


class InputError(Error, ValueError):
    """An argument, or the content of a file, is not valid."""


class FormError(InputError, TypeError):
    """An argument is in none of the forms that it takes."""


class OutOfRangeError(Error, IndexError, ValueError):
    """An id or an index lies outside what it refers to."""


class BudgetError(Error, ValueError):
    """The work does not fit in `memory=`. The message names a budget that works.

    Example:
        >>> try:
        ...     list(graphspool.Loader(graphspool.open("papers.gs", memory="1KiB"), [2]))
        ... except graphspool.BudgetError:
        ...     print("too small")
        too small
    """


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


def wrong_form(name: str, value: object, remedy: str) -> FormError:
    """The error for an argument in a form that it does not take. `remedy` shows one that works."""
    return FormError(f"{name} cannot be {_Brief().repr(value)}. {remedy}.")


class _Brief(reprlib.Repr):
    """Shows an array by its shape, also within a list or a dict."""

    def repr_instance(self, x: object, level: int) -> str:
        shape = getattr(x, "shape", None)
        if isinstance(shape, tuple) and shape:
            return f"<{type(x).__name__} of shape {list(shape)}>"
        return super().repr_instance(x, level)


def warn(message: str) -> None:
    """Warn at the caller's line, however deep in the package this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
