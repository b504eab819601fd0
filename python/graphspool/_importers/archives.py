"""Compressed files and archives, unpacked as streams."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from .._arrays import FileArray, describe
from .._base import DamagedError, Error, InputError, bar
from .spec import Context
from .work import new_path

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


@contextmanager
def unpacking(path: object) -> Iterator[None]:
    """Turns what the decompressors raise into one error."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile,
            tarfile.TarError, NotImplementedError) as error:  # fmt: skip
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        raise DamagedError(
            f"{path}: cannot unpack it ({str(error).splitlines()[0]}). Copy or download it again."
        ) from None


def _copy(source: IO[bytes], target: Path, progress: Any) -> None:
    with source, target.open("wb") as out:
        while block := source.read(1 << 20):
            out.write(block)
            progress.update(len(block))


def extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, context: Context) -> Path:
    name = Path(member.filename).name
    target = new_path(context, f"-{name[-100:]}")
    with bar(f"unpacking {name}", member.file_size, "B") as progress:
        _copy(archive.open(member), target, progress)
    return target


def read_npz(path: Path, context: Context) -> dict[str, FileArray]:
    with unpacking(path), zipfile.ZipFile(path) as archive:
        return {
            member.filename.removesuffix(".npy"): describe(extract(archive, member, context))
            for member in archive.infolist()
        }


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_ARCHIVES) and path.is_file()


def unpack(path: Path, context: Context) -> Path:
    """A folder with the archive's regular files. Links are left out."""
    folder = new_path(context, "").with_suffix(".d") / path.name
    folder.mkdir(parents=True)
    with unpacking(path), bar(f"unpacking {path.name}", 0, "B") as progress:
        for name, source in _members(path):
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise InputError(f"{path}: {name!r} leads out of the archive. Unpack it yourself.")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            _copy(source, folder / name, progress)
    return folder


def _members(path: Path) -> Iterator[tuple[str, Any]]:
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for info in archive.infolist():
                if info.flag_bits & 1:
                    raise InputError(f"{path}: it has a password. Unpack it yourself.")
                if not info.is_dir() and not info.filename.startswith("__MACOSX/"):
                    yield info.filename, archive.open(info)
    else:
        with tarfile.open(path) as tar:
            yield from ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
