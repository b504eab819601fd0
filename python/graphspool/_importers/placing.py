"""Putting a store in its place once several jobs have made it, perhaps in that of another."""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .. import _core
from .._base import Error, ExistsError, storage_error
from .._engine import is_store

_OWN_FILE = re.compile(
    r"manifest\.json(\.new)?|(derive|graphspool)\.lock|derived-.*|(nodes|edges)\d+\..*(bin|crc)"
    r"|\.DS_Store|\.nfs\w+"
)


@contextmanager
def placed(store: Path, overwrite: bool) -> Iterator[Path]:
    """A path at which the block makes a store. If the block ends well, that becomes `store`."""
    replaces = overwrite and os.path.lexists(store)
    try:
        if replaces:
            store = store.resolve()
            _check_replaceable(store)
        # The claim keeps other imports out, and its folder goes when it ends or is next made.
        with closing(_core.Import(_beside(store, "new") if replaces else store)) as claim:
            yield (made := claim.folder / store.name)
            if replaces:
                _check_replaceable(store)
                _swap(made, store)
                _beside(store, "old").rename(_beside(made, "old"))
            else:
                made.rename(store)
                _sync(store.parent)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise storage_error(store, "put it in place", error) from None


def _beside(store: Path, word: str) -> Path:
    return store.with_name(f"{store.name}.overwrite-{word}")


def _check_replaceable(store: Path) -> None:
    if not is_store(store):
        raise ExistsError(
            f"{store}: is no store, and --overwrite replaces nothing else. Choose another name."
        )
    for path in (path for path in store.iterdir() if not _OWN_FILE.fullmatch(path.name)):
        raise ExistsError(f"{path}: is no part of the store, and would be lost. Move it first.")
    if os.path.lexists(old := _beside(store, "old")):
        raise ExistsError(f"{old}: is an earlier store that was being replaced. Remove it.")
    try:
        with (store / "derive.lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        raise ExistsError(f"{store}: another process is changing it. Wait for that.") from None
    except OSError:  # There is no such job, or the file system has no locks.
        pass


def _swap(made: Path, store: Path) -> None:
    """Network file systems cannot exchange two names, so it takes two renames."""
    try:
        store.rename(_beside(store, "old"))
        made.rename(store)
    finally:
        if not store.exists():
            _beside(store, "old").rename(store)
    _sync(store.parent)


def _sync(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # Some network file systems cannot sync a folder.
        os.fsync(handle)
    os.close(handle)
