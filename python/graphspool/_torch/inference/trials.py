"""Trying a layer on a small made-up graph, whole and in pieces.

A few of the user's own nodes can hide that a layer is not exact: their rows may be zero, or they
may have no edges. Here every node has rows that span the input's range, and most have edges.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..._base import progress, to_numbers
from .layers import Caller
from .rows import Rows, row_bytes
from .subgraphs import Csc, Relation, Subgraph, Topology

_LEAST_NODES, _MOST_NODES = 48, 256
_DEGREE = 3
#: The last nodes of each type, and the last edges, which are theirs, are in no piece. They hold
#: the least and the greatest values, so a statistic of a piece differs from that of the graph.
_APART = 2
#: Whole numbers below this may be indices.
_MOST_INDEX = 1 << 24
#: Rounding may tip a near tie in a row or two. A layer that is not exact changes most rows.
_DIFFERING_SHARE = 0.1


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
        with progress.bar("finding the input's range", count, "row") as bar:
            for start in range(0, count, step):
                rows = to_numbers(array[np.arange(start, min(start + step, count))]).real
                if rows.dtype.kind == "f":
                    # numpy has no vector instructions for float16.
                    rows = rows.astype(np.promote_types(rows.dtype, np.float32), copy=False)
                    rows = np.where(np.isfinite(rows), rows, 0)
                    if is_whole.any():
                        is_whole &= (rows == np.floor(rows)).all(0)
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
        self,
        caller: Caller,
        real: Topology,
        bounds: tuple[dict[str, Bounds], list[dict[Relation, Bounds]]],
        piece_size: int,
    ) -> None:
        self.caller, (self.x, self.edge_columns) = caller, bounds
        self.rng = np.random.default_rng(0)
        per_node = len(real.counts) + _DEGREE * len(real.relations)
        nodes = min(max(piece_size // max(per_node, 1), _LEAST_NODES), _MOST_NODES)
        counts = {kind: nodes if count else 0 for kind, count in real.counts.items()}
        relations = {
            relation: self._edges(counts[relation[2]], len(csc.sources) > 0)
            for relation, csc in real.relations.items()
        }
        self.topology = Topology(counts, relations, real.with_edge_ids)
        self.whole = self.topology.around({kind: np.arange(n) for kind, n in counts.items()})

    def warm_up(self) -> None:
        """Call the layer once with edges in every relation, so that it uses all its modules."""
        self._try_whole(*self._inputs("range"))

    def agree(self) -> bool:
        """Whether pieces give the rows that the whole graph gives."""
        # The input's own range, its ends, and two sizes that get past saturation and thresholds.
        return all(self._agree_on(*self._inputs(of)) for of in ("range", "ends", "unit", "large"))

    def _agree_on(self, x: Rows, columns: list[dict[Relation, Any]]) -> bool:
        eps = max(torch.finfo(self.caller.dtype).eps, torch.finfo(torch.float32).eps)
        nudged = {
            kind: rows * (1 + eps * self.rng.uniform(0, 4, rows.shape))
            for kind, rows in x.items()
            if rows.dtype.kind == "f"
        }
        whole, near = self._try_whole(x, columns), self._try_whole(x | nudged, columns)
        if whole is None or near is None:
            return True
        for piece in self._pieces():
            rows = {kind: x[kind][piece.n_id[kind]] for kind in x}
            for kind, found in self.caller(piece, rows, columns).items():
                expected = whole[kind][piece.n_id[kind][: len(found)]].real
                if found.shape != expected.shape:
                    return False
                tolerance = _tolerance(whole[kind].real, near[kind].real, eps)
                same = np.isclose(found.real, expected, 0, tolerance, equal_nan=True)
                if 1 - same.reshape(len(found), -1).all(1).mean() > _DIFFERING_SHARE:
                    return False
        return True

    def _try_whole(self, x: Rows, columns: list[dict[Relation, Any]]) -> Rows | None:
        """None if the layer rejects these values, as one that checks its input may."""
        try:
            # A layer may write into its input.
            return self.caller(self.whole, {kind: x[kind].copy() for kind in x}, columns)
        except Exception:
            # Whatever it raises for real rows reaches the user from the trial on those.
            return None

    def _inputs(self, spread: str) -> tuple[Rows, list[dict[Relation, Any]]]:
        def draw(bounds: Bounds, count: int) -> np.ndarray:
            return bounds.draw(max(count, _APART), spread, self.rng)[:count]

        counts, relations = self.topology.counts, self.topology.relations
        return {kind: draw(bounds, counts[kind]) for kind, bounds in self.x.items()}, [
            {r: draw(bounds, len(relations[r].sources)) for r, bounds in by.items()}
            for by in self.edge_columns
        ]

    def _pieces(self) -> Iterator[Subgraph]:
        counts = {kind: count for kind, count in self.topology.counts.items() if count}
        orders = {kind: self.rng.permutation(count - _APART) for kind, count in counts.items()}
        for first in range(2):
            yield self.topology.around({k: np.sort(ids[first::3]) for k, ids in orders.items()})

    def _edges(self, nodes: int, has_edges: bool) -> Csc:
        """Uneven degrees at both ends, with a few hubs, loops, repeats and isolated nodes."""
        if not has_edges:
            return Csc(np.zeros(nodes + 1, np.int64), np.empty(0, np.int64), None)
        joined = nodes - _APART
        ends = (joined * self.rng.random((2, _DEGREE * nodes)) ** 1.5).astype(np.int64)
        apart = np.arange(joined, nodes)
        sources, targets = np.concatenate([ends, [apart[::-1], apart]], axis=1)
        order = np.lexsort((sources, targets))
        return Csc(np.searchsorted(targets[order], np.arange(nodes + 1)), sources[order], None)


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
