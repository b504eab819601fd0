"""Edge splits by time or at random. Their ids go to scratch, so they need not fit in memory."""

import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._base import (
    InputError,
    RelationName,
    bar,
    column_name,
    flag,
    is_tensor,
    to_numbers,
    to_numpy,
    whole_number,
)
from .._engine import chunks
from .column import InnerColumn
from .ids import IdFile, writing_in
from .inner import EDGE_WORK_BYTES, InnerGraph
from .quantiles import VALUE_WORK_BYTES, value_at
from .store import Source

NAMES = ("train", "val", "test")
#: Split times are read off this many edges at most.
TIME_SAMPLE = 1 << 22


def split_edges(
    graph: InnerGraph,
    relations: list[RelationName],
    shares: tuple[float, float],
    time_attr: str | None,
    at: tuple[float, float] | None,
    aligned: bool,
    seed: int,
    by_pair: bool = False,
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
    counts = {relation: graph.count(relation) for relation in relations}
    if flag(aligned, "aligned") and len(set(counts.values())) > 1:
        raise InputError(f"aligned relations have equally many edges, but these have: {counts}.")
    deciders = relations[:1] if aligned else relations
    part_of: Callable[[RelationName, slice], np.ndarray]
    folder = graph.store.engine.temporary_folder()
    if time_attr is None:
        key = whole_number(seed, "seed", 0, 2**64 - 1)

        def part_of(relation: RelationName, rows: slice) -> np.ndarray:
            draws = _draws(graph, relation, rows, key, by_pair)
            return np.searchsorted([1 - val - test, 1 - test], draws, side="right")
    else:
        times = {relation: _time_column(graph, time_attr, relation) for relation in deciders}
        starts = _split_times(list(times.values()), val, test, folder.path) if at is None else at

        def part_of(relation: RelationName, rows: slice) -> np.ndarray:
            chunk = _times(times[relation], rows)
            return (chunk >= starts[0]).astype(np.uint8) + (chunk >= starts[1])

    files = {name: IdFile(folder, name) for name in NAMES}
    made: dict[RelationName, dict[str, Source]] = {}
    with bar("splitting edges", sum(counts[of] for of in deciders), "edges") as progress:
        for relation in deciders:
            for rows in graph.edge_chunks(relation):
                part = part_of(relation, rows)
                for number, file in enumerate(files.values()):
                    file.append(rows.start + np.flatnonzero(part == number))
                progress.update(len(part))
            made[relation] = {name: file.end_list() for name, file in files.items()}
    return {graph.row_owner(of): made[deciders[0] if aligned else of] for of in relations}


def split_by_pair(
    graph: InnerGraph, relations: list[RelationName], shares: tuple[float, float], aligned: bool
) -> dict[int, dict[str, Source]]:
    """At random, with all the edges between two nodes together."""
    return split_edges(graph, relations, shares, None, None, aligned, 0, by_pair=True)


def split_times(
    graph: InnerGraph, relations: list[RelationName], time_attr: str, shares: tuple[float, float]
) -> tuple[float, float]:
    """When "val" and "test" start, in a split of these relations by time."""
    folder = graph.store.engine.temporary_folder()
    columns = [_time_column(graph, time_attr, relation) for relation in relations]
    val, test = (np.asarray(start).item() for start in _split_times(columns, *shares, folder.path))
    return val, test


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


def _draws(
    graph: InnerGraph, relation: RelationName, rows: slice, seed: int, by_pair: bool
) -> np.ndarray:
    """A number in [0, 1) for each edge. Within one node type, an edge's reverse gets the same."""
    if relation[0] == relation[2]:
        src, dst = graph.ends(relation, rows)
        keys = np.maximum(src, dst).astype(np.uint64) << np.uint64(32) | np.minimum(src, dst)
    elif by_pair:
        src, dst = graph.ends(relation, rows)
        keys = src.astype(np.uint64) << np.uint64(32) | dst
    else:
        keys = np.arange(rows.start, rows.stop, dtype=np.uint64)
    salt = mix(np.array([seed], np.uint64) + np.uint64(0x9E3779B97F4A7C15))
    return (mix(mix(keys) ^ salt) >> np.uint64(11)) / 2.0**53


def _time_column(graph: InnerGraph, name: str, relation: RelationName) -> InnerColumn:
    column = graph.column(name, relation)
    if column.size != len(column):
        raise InputError(f"{column.label}: has shape {column.shape}, but a time is one number.")
    return column


def _times(column: InnerColumn, rows: slice) -> np.ndarray:
    times = to_numbers(column[rows]).reshape(-1)
    if times.dtype.kind == "f" and np.isnan(times).any():
        raise InputError(f"{column.label}: a time is NaN. Give every edge a time.")
    return times


def _split_times(columns: list[InnerColumn], val: float, test: float, work: Path) -> list[Any]:
    """When "val" and "test" start. The sample is read several times, so it is copied to `work`."""
    engine, path, count = columns[0].store.engine, work / "times.bin", 0
    step = max(1, math.ceil(sum(map(len, columns)) / TIME_SAMPLE))
    dtype = np.result_type(*{to_numbers(np.empty(0, of.dtype)).dtype for of in columns})
    with writing_in(work), path.open("wb") as file:
        for column in columns:
            for part in chunks(engine, -(-len(column) // step), EDGE_WORK_BYTES):
                times = _times(column, slice(part.start * step, part.stop * step, step))
                file.write(times.astype(dtype).data)
                count += len(times)

    def read() -> Iterator[np.ndarray]:
        for part in chunks(engine, count, VALUE_WORK_BYTES):
            yield np.fromfile(
                path, dtype, part.stop - part.start, offset=part.start * dtype.itemsize
            )

    places = [count - round(share * count) for share in (val + test, test)]
    starts = [value_at(at, dtype, read) if at < count else math.inf for at in places]
    path.unlink()
    return starts
