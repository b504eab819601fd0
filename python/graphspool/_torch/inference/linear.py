"""Running a layer whose only use for edges is sparse products.

It is called on chunks of nodes, with an `AllEdges` in place of each `edge_index`, which the layers
of `convs` ask for their products. Any other use of one fails, and the layer then gets pieces.

One round of calls is stopped at a product, to collect its input. A later round is given its rows.
"""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from .layers import Caller
from .rows import part_of, row_bytes
from .scope import Relation, Scope

#: A relation, and how many products over it the layer has asked for before.
Key = tuple[Relation, int]


class NotLinearError(Exception):
    pass


class _Collected(BaseException):
    """It ends a call, and no `except Exception` of the layer's stops it."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows


@dataclass(frozen=True)
class AllWeights:
    """Stands for an edge column of a relation."""

    relation: Relation
    column: int


@dataclass(frozen=True)
class Weighing:
    """What, with a relation, makes a matrix: see `Propagator`."""

    norm: str
    #: The number of an edge column.
    weights: int | None = None
    #: The weight of the loops that are added, if any are.
    loops: float | None = None


@dataclass(frozen=True)
class Term:
    """A product that a layer asks for."""

    weighing: Weighing
    hops: int
    #: Of the rows that are multiplied.
    width: int
    #: Whether those have been through the linear map that follows the product.
    is_mapped: bool
    #: Whether they are the layer's input as it is, so that no call has to collect them.
    is_input: bool
    dtype: str


class AllEdges:
    """Stands for the `edge_index` of a relation."""

    def __init__(self, layer: "LinearLayer", relation: Relation) -> None:
        self._layer, self._relation = layer, relation

    def multiply(
        self,
        rows: Tensor,
        norm: str,
        *,
        weights: Any = None,
        loops: float | None = None,
        hops: int = 1,
        before: Callable[[Tensor], Tensor] | None = None,
        times: Tensor | None = None,
    ) -> Tensor:
        """The destinations' rows of `norm(A) ** hops @ before(rows) @ times.T`."""
        is_own = isinstance(weights, AllWeights) and weights.relation == self._relation
        if not (weights is None or is_own):
            raise NotLinearError
        weighing = Weighing(norm, weights and weights.column, loops)
        return self._layer.multiply(self._relation, rows, (weighing, hops), before, times)

    def own(self, rows: Tensor, times: Tensor) -> Tensor:
        """`rows @ times.T`, for the destinations' own rows."""
        return self._layer.own(rows, times)


class LinearLayer:
    def __init__(self, caller: Caller, scope: Scope, x: dict[str, Any]) -> None:
        self.caller, self.scope, self.x = caller, scope, x
        self.terms: dict[Key, Term] = {}
        #: The map of the latest `own`, and rows that stand for its result.
        self.own_map: Tensor | None = None
        self._own_rows: Tensor | None = None
        #: In a call for one type every other has a row too, so that the layer skips no relation.
        self._first = {kind: part_of(rows, 0, min(1, rows.shape[0])) for kind, rows in x.items()}
        self._edges: list[dict[Relation, Any]] = [{r: AllEdges(self, r) for r in scope.relations}]
        for at, (_, by) in enumerate(scope.edge_columns):
            self._edges.append({relation: AllWeights(relation, at) for relation in by})
        self._asked: Counter[Relation] = Counter()
        self._counts: dict[str, int] = {}
        self._given: dict[str, Tensor] = {}
        self._answer: Callable[[Key, Callable[[], Tensor]], Tensor | float] | None = None

    def survey(self) -> dict[str, np.ndarray]:
        """Finds its terms, and gives a sample of its output."""
        out = self._call({}, {})
        return self.caller.finish(out, self._counts, self._counts)

    def collect(self, key: Key, rows: Tensor) -> np.ndarray:
        """What the product `key` takes of these rows of its sources."""

        def answer(asked: Key, make: Callable[[], Tensor]) -> float:
            if asked == key:
                raise _Collected(make())
            # If the input depends on another product, the trials will show it.
            return math.nan

        kind = key[0][0]
        try:
            self._call({kind: rows}, {kind: len(rows)}, answer)
        except _Collected as collected:
            return collected.rows.to("cpu", getattr(torch, self.terms[key].dtype)).numpy()
        raise NotLinearError

    def output(
        self,
        kind: str,
        count: int,
        rows: Tensor | None,
        products: dict[Key, np.ndarray],
        own_rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """For `count` nodes, given their input and their rows of the products into their type."""

        def answer(asked: Key, make: Callable[[], Tensor]) -> Tensor | float:
            return self.caller.place(products[asked]) if asked[0][2] == kind else 0.0

        self._own_rows = None if own_rows is None else self.caller.place(own_rows)
        try:
            out = self._call({} if rows is None else {kind: rows}, {kind: count}, answer)
        finally:
            self._own_rows = None
        return self.caller.finish({kind: out[kind]}, self._counts, self._counts)[kind]

    def _call(
        self,
        x: dict[str, Tensor],
        counts: dict[str, int],
        answer: Callable[[Key, Callable[[], Tensor]], Tensor | float] | None = None,
    ) -> dict[str, Any]:
        self._asked.clear()
        self._counts = {kind: min(1, count) for kind, count in self.scope.counts.items()} | counts
        self._answer = answer
        self._given = {
            kind: x[kind] if kind in x else self.caller.place(first.copy())
            for kind, first in self._first.items()
        }
        try:
            edges = [dict(by) for by in self._edges]
            return self.caller.through_edges(dict(self._given), edges, dict(self._counts))
        finally:
            self._given = {}

    def multiply(
        self,
        relation: Relation,
        rows: Tensor,
        how: tuple[Weighing, int],
        before: Callable[[Tensor], Tensor] | None,
        times: Tensor | None,
    ) -> Tensor:
        key = (relation, self._asked[relation])
        self._asked[relation] += 1
        fits = isinstance(rows, Tensor) and rows.ndim == 2 and rows.is_floating_point()
        if not (fits and len(rows) == self._counts[relation[0]]):
            raise NotLinearError
        if self._answer is None:
            self.terms[key] = self._term(relation, before(rows) if before else rows, how, times)
        if (term := self.terms.get(key)) is None or (term.weighing, term.hops) != how:
            raise NotLinearError

        def make() -> Tensor:
            sent = before(rows) if before else rows
            return sent if times is None or not term.is_mapped else functional.linear(sent, times)

        found = self._answer(key, make) if self._answer else 0.0
        if not isinstance(found, Tensor):
            found = rows.new_full((self._counts[relation[2]], term.width), found)
        found = found.to(rows.dtype)
        return found if times is None or term.is_mapped else functional.linear(found, times)

    def own(self, rows: Tensor, times: Tensor) -> Tensor:
        self.own_map = times
        return functional.linear(rows, times) if self._own_rows is None else self._own_rows

    def _term(
        self, relation: Relation, rows: Tensor, how: tuple[Weighing, int], times: Tensor | None
    ) -> Term:
        (source, _, target), (weighing, hops) = relation, how
        if source != target and (weighing.norm == "sym" or weighing.loops or hops > 1):
            raise NotLinearError
        if weighing.weights is not None:
            column = self.scope.edge_columns[weighing.weights][1][relation]
            if math.prod(column.shape[1:]) != 1:
                raise NotLinearError
        is_input = rows is self._given.get(source)
        dtype = np.dtype(np.float64 if rows.dtype == torch.float64 else np.float32)
        # The numbers that go into the product and come out of it, with and without the map.
        counts, width = (self.scope.counts[source], self.scope.counts[target]), rows.shape[1]
        sent = row_bytes(self.x[source]) / dtype.itemsize if is_input else width
        plain = counts[0] * sent + counts[1] * width * (2 * hops - 1)
        if times is not None and len(times) * (counts[0] + counts[1] * (2 * hops - 1)) < plain:
            return Term(weighing, hops, len(times), True, False, dtype.name)
        return Term(weighing, hops, width, False, is_input, dtype.name)
