"""The files of a table, and what their paths say."""

import datetime
import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from ..._base import InputError, MissingError
from .schema import Files, Frame, TableSource

_TABLE_NAME = re.compile(r".*\.(csv|tsv|tab|parquet|pq)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
#: Hive and Athena give their files no suffix. The others are Spark's and Impala's.
_PART_SUFFIX = re.compile(r"|\.c\d+|\.parq")
#: These keep the files of deleted and rewritten rows beside the live ones.
_LOGGED = {"_delta_log": "Delta Lake", "metadata/*.metadata.json*": "Iceberg", ".hoodie": "Hudi"}
_DIRECTIVES = {"%Y": r"\d{4}", "%j": r"\d{3}", "%b": "[A-Za-z]{3}", "%B": "[A-Za-z]{3,9}"}
_DIRECTIVES |= {f"%{letter}": r"\d\d?" for letter in "ymdHMS"}


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def _is_hidden(name: str) -> bool:
    """Such as Jupyter's checkpoints, and Spark's `_temporary` and `_SUCCESS`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def tables_under(folder: Path) -> Iterator[Path]:
    for path in folder.rglob("*"):
        if not any(map(_is_hidden, path.relative_to(folder).parts)) and path.is_file():
            may_be_parquet = _PART_SUFFIX.fullmatch(path.suffix) and os.access(path, os.R_OK)
            if _TABLE_NAME.fullmatch(path.name) or (may_be_parquet and is_parquet(path)):
                yield path


def published_table(folder: Path) -> Path | None:
    """The graph among the files of a download from KONECT or the SuiteSparse collection."""
    found = [*folder.glob("out.*"), *folder.glob("*.mtx")]
    found = found if len(found) < 2 else [path for path in found if path.stem == folder.name]
    return found[0] if found else None


def date_in(path: Path | Frame, form: str) -> str:
    """The last date of this form in the path, as ISO 8601."""
    parts = re.split("(%.)", form)
    pattern = "".join(_DIRECTIVES.get(part, re.escape(part)) for part in parts)
    text = str(path) if "/" in form else path.name
    try:
        found = re.findall(rf"(?<!\d){pattern}(?!\d)" if parts[0] == "" else pattern, text)
        return datetime.datetime.strptime("".join(found[-1:]), form).isoformat()
    except (ValueError, re.error):
        raise InputError(
            f"{path}: its name has no date like {str(form)!r}. Rename it, or correct `file_name`, "
            f"which may use {', '.join(sorted(_DIRECTIVES))}."
        ) from None


def find_files(source: TableSource) -> dict[Any, dict[str, str]]:
    """The files of a table in order, each with the Hive partition columns in its path."""
    if isinstance(source, Frame):
        return {source: {}}
    found = [_files_of(path) for path in (source.paths if isinstance(source, Files) else [source])]
    root = Path(os.path.commonpath([base for base, _ in found]))
    paths = Counter(path for _, own in found for path in own)
    for path, times in paths.items():
        if times > 1:
            raise InputError(f"{path}: is named twice, and would be read twice. Name it once.")
        if path.suffix and path.with_suffix("") in paths:
            raise InputError(f"{path}: is there unpacked too, and would be read twice. Name one.")
    return {path: _partitions(path.parts[len(root.parts) : -1]) for path in paths}


def _partitions(folders: tuple[str, ...]) -> dict[str, str]:
    pairs = (name.partition("=") for name in folders)
    return {
        unquote(key): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, mark, value in pairs
        if key and mark
    }


def _files_of(source: Path) -> tuple[Path, list[Path]]:
    """The folder in which they are looked for, and the files. day-2 comes before day-10."""
    if source.is_file():
        return source.parent, [source]
    if source.is_dir():
        base, found = source, list(tables_under(source))
    else:
        base = next(parent for parent in source.parents if parent.is_dir())
        matches = list(_matches(base, source.relative_to(base)))
        found = list(filter(Path.is_file, matches))
        # Such as `day=2024-01-*`. With `**`, a folder may be inside another.
        found = found or list({path for folder in matches for path in tables_under(folder)})
    if not found:
        raise MissingError(f"{source}: no such table. Check the path.")
    _refuse_logged(base, found)

    def natural(path: Path) -> tuple[list[Any], Path]:
        parts = re.split("([0-9]+)", str(path))
        return [int(part) if at % 2 else part for at, part in enumerate(parts)], path

    return base, sorted(found, key=natural)


def _matches(base: Path, pattern: Path) -> Iterator[Path]:
    """Hidden ones only if the pattern asks for such, or if they are named as tables."""
    wants_hidden = any(map(_is_hidden, pattern.parts))
    for match in map(Path, glob.glob(str(pattern), root_dir=base, recursive=True)):
        parts = match.parent.parts if _TABLE_NAME.fullmatch(match.name) else match.parts
        if wants_hidden or not any(map(_is_hidden, parts)):
            yield base / match


def _refuse_logged(base: Path, files: list[Path]) -> None:
    while "=" in base.name or base.name == "data":
        base = base.parent
    examples = {path.parent: path for path in files}.values()
    folders = {of for path in filter(is_parquet, examples) for of in path.parents}
    for folder in sorted(of for of in folders if of.is_relative_to(base)):
        for name in (name for mark, name in _LOGGED.items() if next(folder.glob(mark), None)):
            raise InputError(
                f"{folder}: is a table of {name}, whose files also hold rows that were deleted. "
                f"Read it with a library for {name}, and give that Arrow table or dataset to "
                "graphspool.import_graph."
            )
