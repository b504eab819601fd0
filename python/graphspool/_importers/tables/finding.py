"""The tables in a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

_TABLE_NAME = re.compile(r".*\.(csv|tsv|tab|parquet|pq)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)


def tables_under(folder: Path) -> Iterator[Path]:
    """Not hidden ones, such as Jupyter's checkpoints and Spark's `_temporary`."""
    for path in folder.rglob("*"):
        hidden = any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
        if _TABLE_NAME.fullmatch(path.name) and not hidden and path.is_file():
            yield path
