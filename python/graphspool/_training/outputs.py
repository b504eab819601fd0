"""The files that `predict` writes. Rows arrive in the order of the ids, a batch at a time."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .._base import Error, ExistsError, InputError, npy_rows, replacing
from .._graph import Graph, inner_graph

KINDS = ("classes", "scores", "embeddings")
_COLUMNS = {"classes": "class", "scores": "scores", "embeddings": "embedding", "values": "value"}
_GROUP_BYTES = 16 << 20
_CHUNK_IDS = 1 << 18

#: The original ids of the rows from one position to another.
Names = Callable[[int, int], np.ndarray]


@dataclass(frozen=True)
class Written:
    rows: int
    in_words: str
    #: Where the rows have labels.
    metrics: dict[str, float]


def original_ids(graph: Graph, kind: str, ids: np.ndarray) -> np.ndarray:
    """Only tables give nodes other ids than their positions."""
    has_own = inner_graph(graph).node_entry(kind).id_kind is not None
    return graph.original_ids(ids, kind) if has_own else ids


def files(out: Path) -> list[Path]:
    return [out, out.with_suffix(".ids.npy")] if out.suffix == ".npy" else [out]


def check(out: Path, kind: str, overwrite: bool) -> None:
    """Refuse, before any work, what could not be written after it."""
    if out.suffix not in (".npy", ".parquet", ".npz"):
        raise InputError(f"{out}: the name must end in .npy, .parquet, or .npz for a submission.")
    if out.suffix == ".npz" and kind != "classes":
        raise InputError(f"{out}: a submission holds classes. Write {kind} to .npy or .parquet.")
    if out.suffix == ".parquet" and importlib.util.find_spec("pyarrow") is None:
        raise Error(f"{out}: writing Parquet needs pyarrow: pip install pyarrow")
    for path in files(out):
        if path.is_dir() or (path.exists() and not overwrite):
            raise ExistsError(
                f"{path}: exists. Choose another name, or replace a file with --overwrite."
            )


def write(
    out: Path,
    kind: str,
    dtype: np.dtype,
    shape: tuple[int, ...],
    batches: Iterable[np.ndarray],
    names: Names,
) -> None:
    if out.suffix == ".npz":
        write_submission(out, batches)
    elif out.suffix == ".parquet":
        _write_parquet(out, _COLUMNS[kind], _groups(batches, dtype, shape), names)
    else:
        with npy_rows(out, dtype, shape) as append:
            for rows in batches:
                append(rows)
            _write_ids(files(out)[1], shape[0], names)


def write_submission(out: Path, batches: Iterable[np.ndarray]) -> None:
    with replacing(out) as file:
        classes = np.concatenate([np.empty(0, np.int64), *batches])
        if classes.max(initial=0) > np.iinfo(np.int16).max:
            raise InputError(
                f"{out}: class {classes.max()} is too large for a submission. Use .npy."
            )
        np.savez_compressed(file, y_pred=classes.astype(np.int16))


def _write_ids(path: Path, count: int, names: Names) -> None:
    def chunks() -> Iterator[np.ndarray]:
        for start in range(0, max(count, 1), _CHUNK_IDS):
            ids = names(start, min(start + _CHUNK_IDS, count))
            yield ids if ids.dtype.kind in "iuU" else np.array(ids.tolist(), str)

    # Text has a fixed width in a .npy, so the longest id must be known first.
    dtype = next(chunks()).dtype
    if dtype.kind == "U":
        dtype = max((ids.dtype for ids in chunks()), key=lambda each: each.itemsize)
    with npy_rows(path, dtype, (count,)) as append:
        for ids in chunks():
            append(ids)


def _groups(
    batches: Iterable[np.ndarray], dtype: np.dtype, shape: tuple[int, ...]
) -> Iterator[np.ndarray]:
    """At least one array, each large enough to be a row group."""
    none = np.empty((0, *shape[1:]), dtype)
    held, size = [none], 0
    for rows in batches:
        if size >= _GROUP_BYTES:
            yield np.concatenate(held)
            held, size = [none], 0
        held.append(rows.astype(dtype, copy=False))
        size += held[-1].nbytes
    yield np.concatenate(held)


def _write_parquet(out: Path, column: str, groups: Iterable[np.ndarray], names: Names) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(out) as file:
        writer, start = None, 0
        try:
            for rows in groups:
                values = pa.array(rows.reshape(-1))
                if rows.ndim == 2:
                    values = pa.FixedSizeListArray.from_arrays(values, rows.shape[1])
                ids = names(start, start + len(rows))
                if ids.dtype.kind not in "iu":
                    ids = pa.array(ids.tolist(), pa.string())
                table = pa.table({"id": ids, column: values})
                writer = writer or pq.ParquetWriter(file, table.schema, use_dictionary=False)
                writer.write_table(table)
                start += len(rows)
        finally:
            if writer is not None:
                writer.close()
