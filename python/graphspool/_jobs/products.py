"""`norm(A) @ X` over a whole graph, within its budget."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._arrays import bytes_of
from .._base import (
    InputError,
    RelationName,
    dtype_name,
    named_dtype,
    native,
    one_of,
    progress,
    to_numbers,
)
from .._engine import lasting_memory
from .._graph import Hiding, InnerColumn, InnerGraph
from .matrices import Matrix, is_on_disk, new_matrix
from .node_sets import NodeSet

NORMS = ("sym", "mean", "sum")
#: For tests, in place of the planner's choice: `slice_width`, `block_rows` and `copies`.
SHAPE: ContextVar[dict[str, Any] | None] = ContextVar("shape", default=None)

#: Beyond what its input takes, more memory makes a product no faster.
_BUFFER_BYTES = 96 << 20
#: What two sorts of an edge with its weight take.
_SORTED_EDGE_BYTES = 64
#: Larger chunks miss the caches.
_MOST_CHUNK_BYTES = 1 << 20
_CHUNK_COPIES = 8


@dataclass(frozen=True)
class Fed:
    """An input that is made while the product takes it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunks: Iterable[np.ndarray]


class Product:
    """One that is under way. Its rows are read in order."""

    def __init__(self, core: _core.Product, row_shape: tuple[int, ...], dtype: str) -> None:
        self._core, self._row_shape, self._dtype = core, row_shape, named_dtype(dtype)

    def read(self, count: int) -> np.ndarray:
        rows = np.empty((count, *self._row_shape), self._dtype)
        self._core.read(bytes_of(rows))
        return rows


def check_options(
    graph: InnerGraph, relation: RelationName, how: tuple[str, bool, int], weights: str | None
) -> None:
    """`how` is the norm, whether loops are added, and the number of hops."""
    norm, loops, hops = how
    if relation[0] != relation[2] and (norm == "sym" or loops or hops > 1):
        lacking = "symmetric norm" if norm == "sym" else "loops" if loops else "second hop"
        raise InputError(
            f"{relation} joins two node types, so it has no {lacking}. Choose a relation within "
            "one type."
        )
    column = None if weights is None else graph.column(weights, relation)
    if column is not None and math.prod(column.shape[1:]) != 1:
        raise InputError(f"{column.label}: has shape {column.shape}; a weight is one number.")


class Propagator:
    """The matrix of one relation. Row `d` has the edges into `d`.

    A degree is the sum of the weights of a node's incoming edges. "mean" divides by that of the
    destination, "count" by the number of its edges, and "sym" by the roots of both ends' degrees.
    With `self_loops` each node has just one loop: its last, or else a new one of `loop_weight`.
    """

    def __init__(
        self,
        graph: InnerGraph,
        relation: RelationName,
        *,
        norm: str = "sym",
        self_loops: bool = False,
        loop_weight: float = 1.0,
        weights: str | None = None,
        held_out: Sequence[Hiding] = (),
    ) -> None:
        one_of(norm, "norm", [*NORMS, "count"])
        check_options(graph, relation, (norm, self_loops, 1), weights)
        self._graph, self._relation, self._engine = graph, relation, graph.store.engine
        request = {
            "store": str(graph.store.path),
            "relation": graph.number(relation),
            "norm": norm,
            "loops": loop_weight if self_loops else None,
            "held_out": [(split.of, split.by) for split in held_out],
        }
        weighing = None if weights is None else _on_disk(graph, graph.column(weights, relation))
        splits = [_on_disk(graph, split.rows) for split in held_out]
        edges = graph.relation_entry(relation).sources.shape[0] if weights or splits else 0
        self._folder = self._engine.temporary_folder()
        with lasting_memory(self._engine, _BUFFER_BYTES + edges * _SORTED_EDGE_BYTES) as size:
            self._core = _core.Adjacency(
                graph.store.core,
                json.dumps(request),
                None if weighing is None else weighing.table(),
                [split.table() for split in splits],
                (self._folder.path, size),
            )

    def sources_of(self, nodes: NodeSet) -> NodeSet:
        """`nodes`, and all that have an edge into them."""
        return self._neighbours(nodes, are_rows=False)

    def reached_from(self, nodes: NodeSet) -> NodeSet:
        """`nodes`, and all that have an edge from them."""
        return self._neighbours(nodes, are_rows=True)

    def _neighbours(self, nodes: NodeSet, are_rows: bool) -> NodeSet:
        given, wanted = self._relation[:: 2 if are_rows else -2]
        assert nodes.count == self._graph.count(given)
        with lasting_memory(self._engine, _BUFFER_BYTES) as size:
            words = self._core.neighbours(nodes.words, are_rows, (self._folder.path, size))
        found = NodeSet(words, self._graph.count(wanted))
        return found | nodes if given == wanted else found

    def multiply(
        self,
        x: Any,
        *,
        alpha: float = 1.0,
        plus: Any = None,
        beta: float = 1.0,
        clamp: tuple[float, float] | None = None,
        only: NodeSet | None = None,
        dtype: str = "float32",
        label: str = "propagating",
    ) -> Matrix:
        """`clamp(alpha * norm(A) @ x + beta * plus)`, for `only` these nodes, in a temporary file.

        `x` and `plus` are each a `Matrix`, or the rows of all nodes.
        """
        x, plus = Matrix.of(x), None if plus is None else Matrix.of(plus)
        count = self._graph.count(self._relation[2]) if only is None else len(only)
        is_fused = alpha != 1 or plus is not None or clamp is not None
        summed = "float32" if is_fused and dtype != "float64" else dtype
        with (
            self._chunk_rows(x.rows.shape) as step,
            new_matrix(self._graph, (count, *x.rows.shape[1:]), dtype, only) as out,
            self.start(x, summed, label, only, out.path) as product,
        ):
            for start in range(0, count, step):
                stop = min(start + step, count)
                rows = product.read(stop - start)
                if alpha != 1:
                    rows *= alpha
                if plus is not None:
                    added = to_numbers(_part(plus, only, start, stop))
                    rows += np.multiply(added, beta, dtype=rows.dtype)
                if clamp is not None:
                    np.clip(rows, *clamp, out=rows)
                out.append(rows)
        return out.matrix

    @contextmanager
    def start(
        self,
        x: Matrix,
        dtype: str,
        label: str,
        only: NodeSet | None = None,
        file: Path | None = None,
    ) -> Iterator[Product]:
        """`norm(A) @ x`, of which the block must read all rows. They are right if it ends well.

        Unfinished rows wait in `file`, if the block writes them there, no wider than they come.
        """
        rows, shape = x.rows, tuple(x.rows.shape)
        assert shape[0] == (
            self._graph.count(self._relation[0]) if x.nodes is None else len(x.nodes)
        )
        width = math.prod(shape[1:])
        request = {
            "fed": (dtype_name(rows.dtype, label), width),
            "dtype": dtype,
            "label": label,
            "named": (str(self._graph.store.path), "a sum over neighbours"),
            "file": file and str(file),
            "shape": SHAPE.get(),
        }
        table = rows.table() if is_on_disk(rows) else None
        kept, given = (None if of is None else of.words for of in (only, x.nodes))
        useful_bytes = _BUFFER_BYTES + shape[0] * (width * rows.dtype.itemsize + 8) * 5 // 4
        folder = self._engine.temporary_folder()
        with lasting_memory(self._engine, useful_bytes) as size:
            share = (folder.path, size)
            core = _core.Product(self._core, json.dumps(request), table, kept, given, share)
            with closing(core):
                if table is None:
                    _feed(core, rows, _rows_within(size // 64, shape), label)
                yield Product(core, shape[1:], dtype)
                core.finish()

    @contextmanager
    def _chunk_rows(self, shape: tuple[int, ...]) -> Iterator[int]:
        useful_bytes = min(_CHUNK_COPIES * _MOST_CHUNK_BYTES, self._engine.memory_bytes // 16)
        with lasting_memory(self._engine, useful_bytes) as size:
            yield _rows_within(size // _CHUNK_COPIES, shape)


def _feed(core: _core.Product, rows: Any, step: int, label: str) -> None:
    count = rows.shape[0]
    parts = (rows[start : start + step] for start in range(0, count, step))
    with progress.bar(f"{label}: reading", count, "row") as bar:
        for part in rows.chunks if isinstance(rows, Fed) else parts:
            core.feed(bytes_of(np.ascontiguousarray(part, native(rows.dtype))))
            bar.update(len(part))


def _rows_within(size: int, shape: tuple[int, ...]) -> int:
    return max(1, min(max(size, 64 << 10), _MOST_CHUNK_BYTES) // (4 * math.prod(shape[1:]) + 32))


def _on_disk(graph: InnerGraph, column: InnerColumn) -> InnerColumn:
    """The engine would copy all of one that is in memory."""
    if is_on_disk(column) or column.nbytes <= _MOST_CHUNK_BYTES:
        return column
    with new_matrix(graph, column.shape, column.dtype) as out:
        for chunk in column.chunks():
            out.append(chunk)
    return out.matrix.rows


def _part(matrix: Matrix, nodes: NodeSet | None, start: int, stop: int) -> np.ndarray:
    """Its rows for those of `nodes` at these places."""
    if matrix.nodes is nodes:
        return matrix.rows[start:stop]
    return matrix.take(np.arange(start, stop) if nodes is None else nodes.ids(start, stop))
