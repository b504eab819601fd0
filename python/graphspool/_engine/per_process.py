"""Objects that each process makes for itself."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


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
