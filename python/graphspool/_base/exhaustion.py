"""Messages for a full disk, too little memory, and the limits that `ulimit` sets."""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .errors import BudgetError, Error, StorageError
from .sizes import show_size

_REMEDIES = {
    errno.ENOSPC: "Free some space, or choose another disk.",
    errno.EDQUOT: "Free some space, or choose another disk.",
    errno.EFBIG: "Raise `ulimit -f`, or choose a disk that takes larger files.",
    errno.EMFILE: "Raise `ulimit -n`.",
    errno.ENFILE: "Raise `ulimit -n`.",
    errno.EAGAIN: "Raise `ulimit -u`, or try again.",
}
#: torch, pyarrow and the loader of shared libraries report these in words only.
_NO_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "cannot allocate memory",
    "bad_alloc",
    "failed to map segment",
    "cannot map zero-fill pages",
)
_NO_THREAD = ("can't start new thread", "failed to launch worker thread")


def storage_error(path: object, action: str, error: OSError) -> StorageError:
    remedy = _REMEDIES.get(error.errno or 0, "Check the path and its disk.")
    return StorageError(f"{path}: cannot {action}: {error.strerror or error}. {remedy}")


class Limit(NamedTuple):
    bytes: int
    option: str


def memory_limit() -> Limit | None:
    """The lower of `ulimit -v` and `ulimit -d`."""
    kinds = {"-v": resource.RLIMIT_AS, "-d": resource.RLIMIT_DATA}
    limits = [Limit(resource.getrlimit(kind)[0], option) for option, kind in kinds.items()]
    return min((limit for limit in limits if limit.bytes != resource.RLIM_INFINITY), default=None)


def memory_remedy() -> str:
    """A sentence on that limit, or nothing if there is none."""
    if limit := memory_limit():
        return f"`ulimit {limit.option}` holds this process to {show_size(limit.bytes)}: raise it."
    return ""


@contextmanager
def explained(subject: object, less_memory: str = "Give a smaller budget.") -> Iterator[None]:
    """Turn what runs out in the block into an `Error`. `subject` is named if no file is."""
    try:
        yield
    except (Error, BrokenPipeError):
        raise
    except Exception as error:
        text = str(error).lower()
        if isinstance(error, MemoryError) or any(words in text for words in _NO_MEMORY):
            remedy = f"{less_memory} {memory_remedy()}".strip()
            raise BudgetError(f"{subject}: ran out of memory. {remedy}") from None
        if any(words in text for words in _NO_THREAD):
            remedy = "Raise `ulimit -u` or `ulimit -v`."
            raise StorageError(f"{subject}: cannot start a thread. {remedy}") from None
        for number in _REMEDIES:
            if os.strerror(number).lower() in text:
                path = getattr(error, "filename", None) or subject
                message = f"{path}: {os.strerror(number)}. {_REMEDIES[number]}"
                raise StorageError(message) from None
        raise
