"""Standard output that says so when it cannot be written."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from .._base import storage_error


class _Stdout:
    """Holds back a failure until the command has ended, since argparse would pass over one."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            self.failure = error
            # Python would try the buffered text again as it exits.
            with open(os.devnull, "w") as nothing:
                os.dup2(nothing.fileno(), self._stream.fileno())
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def checked_stdout() -> Iterator[None]:
    stdout: Any = sys.stdout and _Stdout(sys.stdout)  # None if it was closed
    try:
        with redirect_stdout(stdout):
            yield
    finally:
        if failure := stdout and stdout.failure:
            if isinstance(failure, BrokenPipeError):
                raise failure
            raise storage_error("standard output", "write it", failure)
