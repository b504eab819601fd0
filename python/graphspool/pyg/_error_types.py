"""Errors in the arguments of PyG's loaders, as the types that programs written for PyG catch."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._base import FormError, InputError


class ArgumentError(InputError, TypeError, KeyError, IndexError, AssertionError, RuntimeError):
    """PyG checks few arguments, so one mistake is any of these, by where its code first trips."""

    # KeyError would put the message in quotes.
    __str__ = Exception.__str__


class ArgumentFormError(ArgumentError, FormError, AttributeError):
    """PyG calls a tensor's methods on whatever it is given.

    No other error is an AttributeError, since a class's `__getattr__` hides those.
    """


@contextmanager
def as_pygs_types() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        kind = ArgumentFormError if isinstance(error, FormError) else ArgumentError
        raise kind(*error.args).with_traceback(error.__traceback__) from None
