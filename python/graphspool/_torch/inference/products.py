"""A linear layer over the whole graph, on the engine's sparse product."""

from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..._jobs import Fed, Matrix, MatrixWriter, Propagator, is_on_disk, new_matrix
from .linear import Key, LinearLayer, Weighing
from .rows import parts_of, row_bytes
from .scope import Relation, Scope


class Propagators:
    """Each is made once, for all layers."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self._made: dict[tuple[Relation, Weighing], Propagator] = {}

    def of(self, relation: Relation, weighing: Weighing) -> Propagator:
        if (relation, weighing) not in self._made:
            scope, column = self.scope, weighing.weights
            self._made[relation, weighing] = Propagator(
                scope.graph,
                relation,
                norm=weighing.norm,
                self_loops=weighing.loops is not None,
                loop_weight=weighing.loops or 1.0,
                weights=None if column is None else scope.edge_columns[column][0],
                held_out=scope.held_out.get(relation, []),
            )
        return self._made[relation, weighing]


def _next(parts: Iterator[np.ndarray], count: int) -> np.ndarray:
    return next(parts)


@dataclass
class LinearPass:
    name: str
    layer: LinearLayer
    propagators: Propagators
    #: How many rows the layer is called on at a time.
    step: int
    #: If not, it uses a node's own input through `AllEdges.own` at most.
    reads_own_rows: bool

    def rows_of(self, kind: str) -> Generator[np.ndarray, None, None]:
        """The output for all nodes of a type, in order."""
        layer, count = self.layer, self.layer.scope.counts[kind]
        keys = [key for key in layer.terms if key[0][2] == kind]
        with ExitStack() as stack:
            # The last product is used as it comes. The others wait in files.
            done = [self._waiting(key, self._input(key)) for key in keys[:-1]]
            readers: list[Callable[[int], np.ndarray]]
            readers = [partial(_next, stack.enter_context(self._parts(of.rows))) for of in done]
            own = None
            if keys:
                with ExitStack() as writing:
                    own = self._own_writer(keys[-1], writing)
                    x, term = self._input(keys[-1], own), layer.terms[keys[-1]]
                    started = self._matrix(keys[-1]).start(x, term.dtype, self.name)
                    readers.append(stack.enter_context(started).read)
            kept = None if own is None else stack.enter_context(self._parts(own.matrix.rows))
            is_read = self.reads_own_rows or (layer.own_map is not None and own is None)
            array = layer.x.get(kind)
            read = stack.enter_context(self._parts(array)) if is_read and kind in layer.x else None
            for start in range(0, count, self.step):
                size, rows = min(self.step, count - start), None
                if read is not None:
                    rows = layer.caller.place(next(read))
                elif array is not None:
                    rows = layer.caller.place(np.zeros(1)).expand(size, *array.shape[1:])
                products = {key: reader(size) for key, reader in zip(keys, readers, strict=True)}
                yield layer.output(kind, size, rows, products, None if kept is None else next(kept))

    def _parts(self, array: Any) -> "closing[Any]":
        return closing(parts_of(array, self.step))

    def _matrix(self, key: Key) -> Propagator:
        return self.propagators.of(key[0], self.layer.terms[key].weighing)

    def _waiting(self, key: Key, x: Matrix) -> Matrix:
        return self._matrix(key).multiply(x, dtype=self.layer.terms[key].dtype, label=self.name)

    def _own_writer(self, key: Key, stack: ExitStack) -> MatrixWriter | None:
        """For the map of the nodes' own rows, if keeping that beats reading the input again."""
        layer, term = self.layer, self.layer.terms[key]
        if self.reads_own_rows or layer.own_map is None or term.is_input:
            return None
        x, width = layer.x[key[0][0]], len(layer.own_map)
        if 2 * width * np.dtype(term.dtype).itemsize >= row_bytes(x):
            return None
        return stack.enter_context(new_matrix(layer.scope.graph, (x.shape[0], width), term.dtype))

    def _input(self, key: Key, own: MatrixWriter | None = None) -> Matrix:
        """That of the term's last hop."""
        layer, term, kind = self.layer, self.layer.terms[key], key[0][0]

        def collect() -> Iterator[np.ndarray]:
            with self._parts(layer.x[kind]) as parts:
                for rows in map(layer.caller.place, parts):
                    if own is not None and layer.own_map is not None:
                        mapped = functional.linear(rows, layer.own_map)
                        own.append(mapped.to("cpu", getattr(torch, term.dtype)).numpy())
                    yield layer.collect(key, rows)

        given, shape = layer.x[kind], (layer.scope.counts[kind], term.width)
        if not term.is_input:
            given = Fed(shape, np.dtype(term.dtype), collect())
        elif not is_on_disk(given):
            given = Fed(shape, given.dtype, parts_of(given, self.step))
        x = Matrix(given)
        for _ in range(term.hops - 1):
            x = self._waiting(key, x)
        return x
