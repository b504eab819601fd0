"""Locks on files, also where the file system is a network's."""

import errno
import fcntl
import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

#: How mounts without locks answer. The last is the kernel's own ENOTSUPP, which NFS lets out.
_NO_LOCKS = {errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, 524}


@dataclass(frozen=True)
class Lock:
    #: Closing it ends the lock.
    file: BinaryIO
    #: False on a file system that has no locks, where everyone is given one.
    is_enforced: bool


def try_lock(path: Path) -> Lock | None:
    """None if another holds the file, or has just removed it. It is made if need be."""
    file, lock = path.open("ab"), None  # NFS locks only a file that is open for writing
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(file.fileno()), path.stat()):
            lock = Lock(file, is_enforced=True)
    except (BlockingIOError, FileNotFoundError):
        pass
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = Lock(file, is_enforced=False)
    finally:
        if lock is None:
            file.close()
    return lock
