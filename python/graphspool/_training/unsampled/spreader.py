"""One hop among the nodes of the labelled type, and which rows each of several hops needs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import or_

import numpy as np

from ..._engine import chunks
from ..._graph import Graph, Hiding, held_out_of_job, held_out_splits, inner_graph
from ..._jobs import Matrix, NodeSet, Propagator
from ..classifier_spec import ClassifierSpec, Relation


def hidden_edges(
    graph: Graph, task: ClassifierSpec, held_out: list[str] | None
) -> dict[Relation, list[Hiding]]:
    """For None, those that a loader of nodes hides."""
    inner = inner_graph(graph)
    if held_out is None:
        held_out = [split.name for split in held_out_splits(inner, None, {None})]
    return held_out_of_job(inner, held_out, task.relations)


def id_chunks(graph: Graph, nodes: NodeSet, row_bytes: int) -> Iterator[np.ndarray]:
    """Ascending, in parts that fit the budget if each node takes `row_bytes`."""
    for places in chunks(inner_graph(graph).store.engine, len(nodes), row_bytes):
        yield nodes.ids(places.start, places.stop)


class Spreader:
    """A hop is the mean of the products along each route.

    A route is a relation within the type, under the symmetric norm. A type that has none goes to
    another type and back, with a mean each way, which leads to the node itself as well.
    """

    def __init__(
        self, graph: Graph, task: ClassifierSpec, self_loops: bool, held_out: list[str] | None
    ) -> None:
        inner, hidden = inner_graph(graph), hidden_edges(graph, task, held_out)

        def leg(relation: Relation) -> Propagator:
            within = relation[0] == relation[2]
            norm, loops = ("sym", self_loops) if within else ("mean", False)
            return Propagator(
                inner, relation, norm=norm, self_loops=loops, held_out=hidden.get(relation, [])
            )

        legs = {relation: leg(relation) for relation in dict.fromkeys(task.relations)}
        self.routes = [[legs[relation] for relation in route] for route in task.routes]

    def needed(self, nodes: NodeSet, hops: int) -> list[NodeSet]:
        """The rows that lead to `nodes` in the end: at the start, and after each hop."""
        routes = [[leg.sources_of for leg in reversed(route)] for route in self.routes]
        return _grown(nodes, routes, hops)[::-1]

    def reached(self, nodes: NodeSet, hops: int) -> list[NodeSet]:
        """The rows that what `nodes` hold can have come to: at the start, and after each hop."""
        return _grown(nodes, [[leg.reached_from for leg in route] for route in self.routes], hops)

    def hop(
        self,
        x: Matrix,
        only: NodeSet,
        label: str,
        *,
        alpha: float = 1.0,
        start: Matrix | None = None,
        clamp: tuple[float, float] | None = None,
        dtype: str = "float32",
    ) -> Matrix:
        """The rows `only` of `clamp(alpha * hop(x) + (1 - alpha) * start)`."""
        total, weight = (start if alpha != 1 else None), 1 - alpha
        for route in self.routes:
            *outward, last = route
            rows, is_final = x, route is self.routes[-1]
            for leg in outward:
                rows = leg.multiply(rows, only=last.sources_of(only), dtype=dtype, label=label)
            total = last.multiply(
                rows,
                alpha=alpha / len(self.routes),
                plus=total,
                beta=weight,
                clamp=clamp if is_final else None,
                only=only,
                dtype=dtype,
                label=label,
            )
            weight = 1.0
        assert total is not None
        return total


def _grown(
    nodes: NodeSet, routes: Sequence[Sequence[Callable[[NodeSet], NodeSet]]], hops: int
) -> list[NodeSet]:
    sets = [nodes]
    while len(sets) <= hops:
        ends = (reduce(lambda at, leg: leg(at), route, sets[-1]) for route in routes)
        wider = reduce(or_, ends, sets[-1])
        if len(wider) == len(sets[-1]):
            break
        sets.append(wider)
    return sets + sets[-1:] * (hops + 1 - len(sets))
