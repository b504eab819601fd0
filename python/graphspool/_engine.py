"""The settings of an engine, and objects that each process makes for itself."""

import json
import math
import numbers
import operator
import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from . import _core
from ._errors import BudgetError, InputError, unknown, warn, wrong_form
from ._exhaustion import memory_remedy
from ._sizes import Size, parse_size

T = TypeVar("T")
PathLike = str | os.PathLike[str]
#: Where a `ulimit` cuts the budget to less, even threads' stacks and small lists may not fit.
_LEAST_CAPPED_BYTES = 20 << 20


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


def default_scratch() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphspool"


@dataclass(frozen=True)
class Settings:
    memory_bytes: int | None
    scratch: str
    scratch_bytes: int | None
    threads: int | None
    io: str
    hot_fraction: float | None
    #: The rest are for tests and benchmarks.
    slow_disk: dict[str, Any] | None
    paged_topology: bool | None
    system_root: str | None

    @classmethod
    def of(
        cls,
        memory: Size | None = None,
        scratch: PathLike | None = None,
        scratch_size: Size | None = None,
        threads: int | None = None,
        io: str = "auto",
        hot_fraction: float | None = None,
        slow_disk: dict[str, Any] | None = None,
        paged_topology: bool | None = None,
        system_root: str | None = None,
    ) -> "Settings":
        share = 0 if hot_fraction is None else hot_fraction
        if not (isinstance(share, numbers.Real) and 0 <= float(share) <= 1):
            raise InputError(f"hot_fraction must lie from 0 to 1, not {hot_fraction!r}.")
        return cls(
            None if memory is None else parse_size(memory),
            str(absolute(default_scratch() if scratch is None else scratch, "scratch")),
            None if scratch_size is None else parse_size(scratch_size, "scratch_size"),
            None if threads is None else whole_number(threads, "threads", 1, 1024),
            one_of(io, "io", ["auto", "pread", "buffered"]),
            None if hot_fraction is None else float(hot_fraction),
            slow_disk,
            paged_topology,
            system_root,
        )

    def engine(self) -> _core.Engine:
        engine = _core.Engine(json.dumps(asdict(self)))
        wanted = _LEAST_CAPPED_BYTES if self.memory_bytes is None else self.memory_bytes
        if engine.memory_bytes < min(wanted, _LEAST_CAPPED_BYTES):
            raise BudgetError(f"there is too little memory left to work in. {memory_remedy()}")
        return engine


def absolute(path: PathLike, name: str = "a path") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise wrong_form(name, path, "Give one str or pathlib.Path")
    return Path(path).expanduser().absolute()


class PerProcess(Generic[T]):
    """Holds something of the engine's, which neither survives `fork` nor pickles."""

    def __init__(self) -> None:
        self._held: tuple[int, T] | None = None

    def get(self, make: Callable[[], T]) -> T:
        if self._held is None or self._held[0] != os.getpid():
            self._held = (os.getpid(), make())
        return self._held[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return (PerProcess, ())
