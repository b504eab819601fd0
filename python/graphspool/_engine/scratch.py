"""Where scratch is, if the user does not say."""

import functools
import json
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .. import _core
from .._base import Error, warn

_SYSTEM_FOLDERS = ("/tmp", "/var/tmp")
#: Why each default that is not the user's cache folder was chosen.
_reasons: dict[Path, str] = {}


@dataclass(frozen=True)
class Volume:
    file_system: str = "unknown"
    network: bool = False
    in_memory: bool = False


def volume_of(path: Path) -> Volume:
    try:
        found = json.loads(_core.Engine.describe_volume(path))
    except Error:  # it is reported when scratch is used
        return Volume()
    return Volume(found["file_system"], found["network"], found["in_memory"])


def default_scratch() -> Path:
    """The user's cache folder, unless the job has a disk of its own or that folder will not do."""
    stated = os.environ.get("XDG_CACHE_HOME")
    cache = Path(stated or Path.home() / ".cache") / "graphspool"
    fault: str | None
    if (volume := volume_of(cache)).network:
        fault = f"{cache} is on {volume.file_system}"
    elif stated:
        return cache
    else:
        fault = None if _is_writable(cache) else f"{cache} cannot be written"
    for parent, reason in _alternatives(fault):
        volume = volume_of(parent)
        if not (volume.network or volume.in_memory) and (own := _private_folder(parent)):
            _reasons[own] = reason
            return own
    return cache


def _is_writable(path: Path) -> bool:
    nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    return os.access(nearest, os.W_OK)


def _alternatives(fault: str | None) -> Iterator[tuple[Path, str]]:
    if own := os.environ.get("SLURM_TMPDIR"):
        yield Path(own).absolute(), "it is the job's own disk"
    if fault is not None:
        for folder in filter(None, (os.environ.get("TMPDIR"), *_SYSTEM_FOLDERS)):
            yield Path(folder).absolute(), fault


def _private_folder(parent: Path) -> Path | None:
    """Others may write to `parent`, and scratch holds the user's data."""
    path = parent / f"graphspool-{os.getuid()}"
    try:
        with suppress(FileExistsError):
            path.mkdir(0o700)
        found = path.lstat()
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
            return None
        if found.st_mode & 0o077:
            path.chmod(0o700)
    except OSError:
        return None
    return path


@functools.cache
def announce_scratch(scratch: str) -> None:
    """Say once on each host what the user may not expect."""
    if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) != "0":
        return
    path = Path(scratch)
    for folder in (path, *path.parents):
        if reason := _reasons.get(folder):
            _say(f"graphspool: scratch is {folder}, since {reason}.\n")
    if (volume := volume_of(path)).network:
        warn(
            f"{path}: scratch is on {volume.file_system}, so each process keeps hot rows of its "
            "own and cannot give their memory back. Point scratch= at a local disk."
        )


@functools.cache
def _say(line: str) -> None:
    with suppress(OSError):
        print(line, end="", file=sys.stderr)
