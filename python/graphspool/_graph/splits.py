"""Edge splits by time or at random. Their ids go to scratch, so they need not fit in memory."""

import math
import numbers
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._arrays import FileArray
from .._base import (
    InputError,
    RelationName,
    StorageError,
    bar,
    column_name,
    flag,
    is_tensor,
    to_numbers,
    to_numpy,
    whole_number,
)
from .store import Column, Source

NAMES = ("train", "val", "test")
CHUNK = 1 << 20
#: Split times are read off this many edges at most.
TIME_SAMPLE = 1 << 22


@dataclass(frozen=True)
class SplitIds(FileArray):
    """Ids that `split_edges` chose, in a temporary folder."""

    #: Keeps the temporary folder alive.
    folder: object = field(default=None, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # The folder lasts only as long as this process, and the pickle may last longer.
        return (np.asarray, (np.fromfile(self.path, self.dtype),))


def split_edges(
    graph: Any,
    relations: list[RelationName],
    shares: tuple[float, float],
    time_attr: str | None,
    at: tuple[float, float] | None,
    aligned: bool,
    seed: int,
) -> dict[int, dict[str, Source]]:
    """The splits of each relation that owns its rows."""
    val, test = shares
    if not (all(isinstance(of, numbers.Real) and of >= 0 for of in shares) and val + test <= 1):
        raise InputError(f"val={val!r} and test={test!r} must be shares that add up to 1 or less.")
    column_name(time_attr, "time_attr")
    if at is not None and (time_attr is None or (at := _two_times(at)) is None):
        raise InputError(
            "at= takes the times at which val and test start, as two rising numbers in the "
            "column's unit, and needs time_attr=."
        )
    if not relations:
        raise InputError(f"name at least one relation to split. There are: {graph.relations}.")
    counts = {relation: graph.num_edges(relation) for relation in relations}
    if flag(aligned, "aligned") and len(set(counts.values())) > 1:
        raise InputError(f"aligned relations have equally many edges, but these have: {counts}.")
    deciders = relations[:1] if aligned else relations
    part_of: Callable[[RelationName, int, int], np.ndarray]
    if time_attr is None:
        key = whole_number(seed, "seed", 0, 2**64 - 1)

        def part_of(relation: RelationName, start: int, stop: int) -> np.ndarray:
            draws = _draws(graph, relation, np.arange(start, stop), key)
            return np.searchsorted([1 - val - test, 1 - test], draws, side="right")
    else:
        times = {relation: graph.column(time_attr, relation) for relation in deciders}
        starts = _split_times(list(times.values()), val, test) if at is None else at

        def part_of(relation: RelationName, start: int, stop: int) -> np.ndarray:
            chunk = _times(times[relation], slice(start, stop))
            return (chunk >= starts[0]).astype(np.uint8) + (chunk >= starts[1])

    def parts(relation: RelationName) -> Iterator[tuple[int, np.ndarray]]:
        for start in range(0, counts[relation], CHUNK):
            yield start, part_of(relation, start, min(start + CHUNK, counts[relation]))

    made = {relation: _write(graph, parts(relation), counts[relation]) for relation in deciders}
    return {graph._row_owner(of): made[deciders[0] if aligned else of] for of in relations}


def _two_times(at: Any) -> tuple[Any, Any] | None:
    if not (isinstance(at, Sequence) or getattr(at, "ndim", 0) == 1) or len(at) != 2:
        return None
    val, test = (to_numpy(time)[()] if is_tensor(time) else time for time in at)
    are_numbers = all(isinstance(time, numbers.Number) for time in (val, test))
    return (val, test) if are_numbers and val <= test else None


def mix(keys: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


def _draws(graph: Any, relation: RelationName, rows: np.ndarray, seed: int) -> np.ndarray:
    """A number in [0, 1) for each edge. Within one node type, an edge's reverse gets the same."""
    keys = rows.astype(np.uint64)
    if relation[0] == relation[2]:
        low, high = np.sort(graph.edge_index(rows, relation), axis=0).astype(np.uint64)
        keys = high << np.uint64(32) | low
    salt = mix(np.array([seed], np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return (mix(mix(keys) ^ salt) >> np.uint64(11)) / 2.0**53


def _times(column: Column, rows: slice) -> np.ndarray:
    if column.size != len(column):
        raise InputError(f"{column._label}: has shape {column.shape}, but a time is one number.")
    times = to_numbers(column[rows]).reshape(-1)
    if times.dtype.kind == "f" and np.isnan(times).any():
        raise InputError(f"{column._label}: a time is NaN. Give every edge a time.")
    return times


def _split_times(columns: list[Column], val: float, test: float) -> tuple[Any, Any]:
    step = max(1, math.ceil(sum(map(len, columns)) / TIME_SAMPLE))
    times = np.sort(np.concatenate([_times(of, slice(None, None, step)) for of in columns]))
    places = [len(times) - round(share * len(times)) for share in (val + test, test)]
    val_start, test_start = (times[at] if at < len(times) else math.inf for at in places)
    return val_start, test_start


def _write(graph: Any, parts: Iterator[tuple[int, np.ndarray]], rows: int) -> dict[str, Source]:
    folder = graph._store.core.engine.temporary_folder()
    paths = [folder.path / f"{name}.bin" for name in NAMES]
    try:
        with ExitStack() as stack:
            progress = stack.enter_context(bar("splitting edges", rows, "edges"))
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for start, part in parts:
                for number, file in enumerate(files):
                    file.write((start + np.flatnonzero(part == number)).data)
                progress.update(len(part))
    except StorageError:
        raise
    except OSError as error:
        remedy = "Free some space, or point scratch= at another disk"
        raise StorageError(f"{folder.path}: cannot write: {error.strerror}. {remedy}.") from None
    return {
        name: SplitIds(path, 0, np.dtype(np.int64), (os.path.getsize(path) // 8,), folder=folder)
        for name, path in zip(NAMES, paths, strict=True)
    }
