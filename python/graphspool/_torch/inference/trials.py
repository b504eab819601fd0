"""Trying a layer on a small made-up graph, whole and in pieces.

A few of the user's own nodes can hide that a layer is not exact: their rows may be zero, or they
may have no edges. Here every node has rows that span the input's range, and most have edges.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._base import native, progress, to_numbers
from ..tensors import to_tensor
from .gcn import degree_rows
from .layers import Caller
from .linear import LinearLayer, Term
from .rows import parts_of, row_bytes
from .scope import Piece, Relation, Scope

Rows = dict[str, np.ndarray]
Columns = list[dict[Relation, np.ndarray]]

_LEAST_NODES, _MOST_NODES = 48, 256
_DEGREE = 3
#: The last nodes of each type, and the last edges, which are theirs, are in no piece. They hold
#: the least and the greatest values, so a statistic of a piece differs from that of the graph.
_APART = 2
#: Whole numbers below this may be indices.
_MOST_INDEX = 1 << 24
#: Rounding may tip a near tie in a row or two. A layer that is not exact changes most rows.
_DIFFERING_SHARE = 0.1
#: The input's own range, its ends, and two sizes that get past saturation and thresholds.
_SPREADS = ("range", "ends", "unit", "large")


@dataclass(frozen=True)
class Bounds:
    """For each place in an input's rows, over all of them. Zero lies between the bounds."""

    low: np.ndarray
    high: np.ndarray
    is_index: np.ndarray
    dtype: np.dtype

    @classmethod
    def of(cls, array: Any, chunk_bytes: int) -> "Bounds":
        count, shape = array.shape[0], array.shape[1:]
        low, high, is_whole = np.zeros(shape), np.zeros(shape), np.ones(shape, bool)
        step = max(1, chunk_bytes // (row_bytes(array) + 8))
        with (
            closing(parts_of(array, step)) as parts,
            progress.bar("finding the input's range", count, "row") as bar,
        ):
            for part in parts:
                if to_numbers(part[:0]).real.dtype.kind == "f":
                    # numpy has no vector instructions for float16.
                    floats = to_tensor(np.ascontiguousarray(part.real, native(part.real.dtype)))
                    floats = floats.to(torch.promote_types(floats.dtype, torch.float32))
                    rows = floats.nan_to_num(0, 0, 0).numpy()
                    if is_whole.any():
                        is_whole &= (rows == np.floor(rows)).all(0)
                else:
                    rows = part
                low, high = np.minimum(low, rows.min(0)), np.maximum(high, rows.max(0))
                bar.update(len(rows))
        is_float = to_numbers(np.empty(0, array.dtype)).dtype.kind == "f"
        if not is_float:
            return cls(low, high, is_whole, array.dtype)
        return cls(low, high, is_whole & (np.maximum(-low, high) < _MOST_INDEX), np.dtype(float))

    def draw(self, count: int, spread: str, rng: np.random.Generator) -> np.ndarray:
        """Rows for one trial. Indices stay in their range: a GPU does not recover from others."""
        low, high = self.low, self.high
        if spread in ("unit", "large"):
            size = 1e3 if spread == "large" else 1.0
            low = np.where(self.is_index, np.maximum(low, -size), np.sign(low) * size)
            high = np.where(self.is_index, np.minimum(high, size), np.sign(high) * size)
        shares: np.ndarray = rng.uniform(0.25, 0.75, (count, *low.shape))
        if spread == "ends":
            shares = np.broadcast_to(rng.integers(2, size=count), shares.shape[::-1]).T + 0.0
        shares[-_APART:].T[...] = (0, 1)
        # A fraction leaves an index as it is, and makes an input of zeros vary.
        rows = low * (1 - shares) + (high + 0.99 * self.is_index) * shares
        return rows if self.dtype.kind == "f" else np.floor(rows).astype(self.dtype)


class Trials:
    def __init__(
        self, caller: Caller, scope: Scope, x: dict[str, Any], piece_size: int, chunk_bytes: int
    ) -> None:
        def bounds(arrays: dict[Any, Any]) -> dict[Any, Bounds]:
            return {name: Bounds.of(array, chunk_bytes) for name, array in arrays.items()}

        self.caller, self.rng = caller, np.random.default_rng(0)
        self.x, self.edge_columns = bounds(x), [bounds(by) for _, by in scope.edge_columns]
        per_node = len(scope.counts) + _DEGREE * len(scope.relations)
        nodes = min(max(piece_size // max(per_node, 1), _LEAST_NODES), _MOST_NODES)
        self.counts = {kind: nodes if count else 0 for kind, count in scope.counts.items()}
        self.edges = {r: self._edges(nodes if scope.has_edges(r) else 0) for r in scope.relations}

    def warm_up(self) -> None:
        """Call the layer once with edges in every relation, so that it uses all its modules."""
        self._try_whole(*self._inputs("range"))

    def agree_in_pieces(self) -> bool:
        """Whether pieces give the rows that the whole graph gives."""

        def found(x: Rows, columns: Columns) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
            for targets in self._thirds()[:2]:
                for kind, rows in self.caller(self._piece(targets, x, columns)).items():
                    yield kind, targets[kind], rows

        return False not in (self._agree(spread, found) for spread in _SPREADS)

    def agree_as_products(self, layer: LinearLayer, kinds: list[str]) -> bool:
        """Whether chunks of nodes and products give them. That must be seen at least once."""

        def found(x: Rows, columns: Columns) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
            chunks, place = self._thirds(), self.caller.place
            chunks.append({kind: np.arange(n)[-_APART:] for kind, n in self.counts.items() if n})
            products = {}
            for key, term in layer.terms.items():
                source = key[0][0]
                rows = np.zeros((self.counts[source], term.width))
                for ids in (chunk[source] for chunk in chunks if source in chunk):
                    part = x[source][ids]
                    rows[ids] = part if term.is_input else layer.collect(key, place(part))
                products[key] = self._product(key[0], term, columns, rows)
            for kind, ids in ((kind, chunk[kind]) for chunk in chunks[:2] for kind in kinds):
                own = {key: rows[ids] for key, rows in products.items() if key[0][2] == kind}
                given = place(x[kind][ids]) if kind in x else None
                yield kind, ids, layer.output(kind, len(ids), given, own)

        verdicts = [self._agree(spread, found) for spread in _SPREADS]
        return True in verdicts and False not in verdicts

    def _agree(
        self,
        spread: str,
        find: Callable[[Rows, Columns], Iterator[tuple[str, np.ndarray, np.ndarray]]],
    ) -> bool | None:
        """None if the layer rejects the values. `find` gives a type, some ids and their output."""
        x, columns = self._inputs(spread)
        eps = max(torch.finfo(self.caller.dtype).eps, torch.finfo(torch.float32).eps)
        nudged = {
            kind: rows * (1 + eps * self.rng.uniform(0, 4, rows.shape))
            for kind, rows in x.items()
            if rows.dtype.kind == "f"
        }
        whole, near = self._try_whole(x, columns), self._try_whole(x | nudged, columns)
        if whole is None or near is None:
            return None
        for kind, ids, found in find(x, columns):
            expected = whole[kind][ids].real
            if found.shape != expected.shape:
                return False
            tolerance = _tolerance(whole[kind].real, near[kind].real, eps)
            same = np.isclose(found.real, expected, 0, tolerance, equal_nan=True)
            if 1 - same.reshape(len(found), -1).all(1).mean() > _DIFFERING_SHARE:
                return False
        return True

    def _try_whole(self, x: Rows, columns: Columns) -> Rows | None:
        """None if the layer rejects these values, as one that checks its input may."""
        try:
            return self.caller(self._piece(self._all(), x, columns))
        except Exception:
            # Whatever it raises for real rows reaches the user from the trial on those.
            return None

    def _inputs(self, spread: str) -> tuple[Rows, Columns]:
        def draw(bounds: Bounds, count: int) -> np.ndarray:
            return bounds.draw(max(count, _APART), spread, self.rng)[:count]

        return {kind: draw(bounds, self.counts[kind]) for kind, bounds in self.x.items()}, [
            {r: draw(bounds, self.edges[r].shape[1]) for r, bounds in by.items()}
            for by in self.edge_columns
        ]

    def _all(self) -> Rows:
        return {kind: np.arange(count) for kind, count in self.counts.items()}

    def _thirds(self) -> list[Rows]:
        """The nodes of each type that are not apart, in three parts."""
        orders = {kind: self.rng.permutation(n - _APART) for kind, n in self.counts.items() if n}
        return [{kind: np.sort(ids[at::3]) for kind, ids in orders.items()} for at in range(3)]

    def _piece(self, targets: Rows, x: Rows, columns: Columns) -> Piece:
        own = {kind: targets.get(kind, np.empty(0, np.int64)) for kind in self.counts}
        kept = {r: np.isin(edges[1], own[r[2]]) for r, edges in self.edges.items()}
        n_id, places = {}, {}
        for kind, first in own.items():
            sources = (edges[0, kept[r]] for r, edges in self.edges.items() if r[0] == kind)
            others = np.setdiff1d(np.concatenate([first, *sources]), first)
            n_id[kind], places[kind] = np.concatenate([first, others]), np.arange(self.counts[kind])
            places[kind][n_id[kind]] = np.arange(len(n_id[kind]))
        return Piece(
            n_id,
            {kind: len(ids) for kind, ids in own.items()},
            {
                r: np.stack([places[r[0]][edges[0, kept[r]]], places[r[2]][edges[1, kept[r]]]])
                for r, edges in self.edges.items()
            },
            {kind: rows[n_id[kind]] for kind, rows in x.items()},
            [{r: rows[kept[r]] for r, rows in by.items()} for by in columns],
            lambda *which: degree_rows(self._piece(self._all(), {}, columns), *which),
        )

    def _product(
        self, relation: Relation, term: Term, columns: Columns, rows: np.ndarray
    ) -> np.ndarray:
        """What the engine would give."""
        (sources, ends), how = self.edges[relation], term.weighing
        weights = np.ones(len(ends)) if how.weights is None else columns[how.weights][relation]
        matrix = np.zeros((self.counts[relation[2]], len(rows)))
        np.add.at(matrix, (ends, sources), weights.ravel())
        if how.loops is not None:
            np.fill_diagonal(matrix, how.loops)
            is_loop = sources == ends
            matrix[ends[is_loop], ends[is_loop]] = weights.ravel()[is_loop]
        with np.errstate(all="ignore"):
            if how.norm == "count":
                matrix /= np.bincount(ends, minlength=len(matrix)).clip(1)[:, None]
            if how.norm == "sym":
                roots = np.where((degrees := matrix.sum(1)) == 0, 0, degrees**-0.5)
                matrix = np.where(matrix == 0, 0, matrix * np.outer(roots, roots))
            return (
                np.linalg.matrix_power(matrix, term.hops) @ rows if term.hops > 1 else matrix @ rows
            )

    def _edges(self, nodes: int) -> np.ndarray:
        """Uneven degrees at both ends, with a few hubs, loops, repeats and isolated nodes."""
        if not nodes:
            return np.empty((2, 0), np.int64)
        joined = nodes - _APART
        ends = (joined * self.rng.random((2, _DEGREE * nodes)) ** 1.5).astype(np.int64)
        apart = np.arange(joined, nodes)
        edges = np.concatenate([ends, [apart[::-1], apart]], axis=1)
        return edges[:, np.lexsort(edges)]


def _tolerance(rows: np.ndarray, near: np.ndarray, eps: float) -> np.ndarray:
    """For each place in a row, so that neither a large place nor a large bias hides a small one.

    `near` comes from inputs that differ by a rounding, and shows how much the layer magnifies one.
    """
    if rows.dtype.kind != "f":
        return np.zeros(())
    finite = np.isfinite(rows) & np.isfinite(near)
    values: Any = np.ma.array(rows, float, mask=~finite)[:-_APART]
    spread, noise = values.max(0) - values.min(0), abs(values - near[:-_APART]).max(0)
    eps = max(eps, float(np.finfo(rows.dtype).eps))
    # A random layer has much noise, and must not be excused by it.
    total = 1e-4 * spread + 8 * eps * abs(values).max(0) + np.ma.minimum(8 * noise, spread / 20)
    return np.ma.filled(total, 0)
