"""Checks of single arguments."""

import math
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .errors import InputError, unknown, warn, wrong_form

PathLike = str | os.PathLike[str]


def whole_number(value: Any, name: str, least: int, most: int = 2**62) -> int:
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not least <= number <= most:
        limits = f"from {least} to {most}" if most < 2**62 else f"{least} or more"
        raise InputError(f"{name} must be a whole number, {limits}, not {value!r}.")
    return number


def one_of(value: Any, name: str, choices: Sequence[Any]) -> Any:
    """`value`, or the value of an enum member such as PyG's, if it is among `choices`."""
    value = getattr(value, "value", value)
    if not isinstance(value, str | None) or value not in choices:
        raise unknown(name, value, choices)
    return value


def flag(value: Any, name: str) -> bool:
    if isinstance(value, str) and value:
        warn(f"{name}={value!r} is a string, which counts as True. Give True or False.")
    if math.prod(getattr(value, "shape", ())) != 1:
        raise wrong_form(name, value, "Give True or False")
    return bool(value)


def column_name(value: Any, name: str) -> None:
    if not isinstance(value, str | None):
        raise wrong_form(name, value, f"Give one column's name, as in {name}={name[:-5]!r}")


def absolute(path: PathLike, name: str = "a path") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise wrong_form(name, path, "Give one str or pathlib.Path")
    return Path(path).expanduser().absolute()
