"""The folder that layers are written to, which gets its name when all are there."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from ..._base import ExistsError, replacing, storage_error, try_lock

_LOCK = "graphspool.lock"


class WorkFolder:
    """Beside each finished layer is a note of its work, for a call that comes after a kill."""

    def __init__(self, path: Path, typed: bool) -> None:
        self.path, self._typed = path, typed
        self._kept = {_LOCK}

    def file(self, number: int, kind: str) -> Path:
        """Within the folder."""
        name = f"layer{number}/{quote(kind, safe=' ')}" if self._typed else f"layer{number}"
        return Path(f"{name}.npy")

    def finished(self, number: int, work: str | None) -> list[str] | None:
        """The types of a layer that an earlier call has finished, if it did the same work."""
        try:
            note = json.loads((self.path / f"layer{number}.json").read_text())
            kinds = list(note["files"])
            is_same = work is not None and note == self._note(number, work, kinds)
        except (OSError, ValueError, KeyError, TypeError):
            return None
        if is_same:
            self._keep(number)
        return kinds if is_same else None

    def finish(self, number: int, work: str | None, kinds: list[str]) -> None:
        self._keep(number)
        if work is not None:
            with replacing(self.path / f"layer{number}.json") as file:
                file.write(json.dumps(self._note(number, work, kinds)).encode())

    def clear(self, notes: bool = False) -> None:
        """Remove all but this call's finished layers, and with `notes` even their notes."""
        # NFS has such a name for each file that was removed and is still open.
        for path in (of for of in self.path.iterdir() if not of.name.startswith(".nfs")):
            if path.name not in self._kept or (notes and path.suffix == ".json"):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def _keep(self, number: int) -> None:
        self._kept |= {f"layer{number}{suffix}" for suffix in ("", ".npy", ".json")}

    def _note(self, number: int, work: str, kinds: list[str]) -> dict[str, object]:
        found = {kind: (self.path / self.file(number, kind)).stat() for kind in kinds}
        return {"work": work, "files": {k: [of.st_size, of.st_mtime_ns] for k, of in found.items()}}


@contextmanager
def work_folder(out: Path, typed: bool) -> Iterator[WorkFolder]:
    """It becomes `out` if the block ends well, and is removed if that raises.

    What a killed call has finished is kept even then.
    """
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExistsError(f"{out}: exists. Remove it, or choose a new folder.")
    path = out.absolute().with_name(f"{out.absolute().name}.partial")
    if path.exists() and not (path / _LOCK).exists() and (path.is_file() or any(path.iterdir())):
        raise ExistsError(f"{path}: is in the way. Move or remove it.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock = try_lock(path / _LOCK)
    except OSError as error:
        raise storage_error(out, "make it", error) from None
    if lock is None:
        raise ExistsError(f"{out}: another call is writing it. Wait, or choose a new folder.")
    with lock.file:
        is_resumed = any(path.glob("layer*.json"))
        try:
            yield (folder := WorkFolder(path, typed))
            folder.clear(notes=True)
            try:
                path.rename(out)
            except PermissionError:  # a Windows drive renames no folder that holds an open file
                lock.file.close()
                path.rename(out)
        except BaseException:
            if not is_resumed:
                shutil.rmtree(path, ignore_errors=True)
            lock.file.close()
            with suppress(OSError):  # on NFS, the open lock has kept the folder
                path.rmdir()
            raise
    (out / _LOCK).unlink()
