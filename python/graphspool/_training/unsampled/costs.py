"""What the passes over the graph would take, without making them.

The rows and edges of each hop are counted by real passes over the edges alone, whose time is part
of the cost. The rest is the planner's arithmetic, with the measured speeds of the disks.
"""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ... import _core
from ..._engine import ArrayEntry
from ..._graph import inner_graph
from ..._jobs import Matrix, NodeSet, Propagator
from ..classifier_spec import ClassifierSpec
from ..labels import Labelled
from ..settings import UnsampledSettings
from . import kept
from .answers import Trained
from .hops import stored_dtype
from .networks import AnyNetwork
from .spreader import Spreader

if TYPE_CHECKING:
    from ..._graph import Graph

_PROBE_S = 0.1
_PROBE_BYTES = 64 << 20
#: The network is timed on so many nodes that lie together.
_SAMPLE_NODES = 4096


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    scratch_bytes: int = 0
    memory_bytes: int = 0

    def __add__(self, later: Cost) -> Cost:
        """One after the other."""
        scratch_bytes = max(self.scratch_bytes, later.scratch_bytes)
        memory_bytes = max(self.memory_bytes, later.memory_bytes)
        return Cost(self.seconds + later.seconds, scratch_bytes, memory_bytes)

    def beside(self, scratch_bytes: int) -> Cost:
        return Cost(self.seconds, self.scratch_bytes + scratch_bytes, self.memory_bytes)


def of_features(
    graph: Graph, task: ClassifierSpec, settings: UnsampledSettings, splits: dict[str, Labelled]
) -> tuple[kept.Kept, list[int], Cost]:
    """Rows to time the network on, the hops of them to read, and what the real ones will cost."""
    nodes, hops = kept.nodes_to_keep(graph, task, splits), settings.hops_read[-1]
    size_bytes = kept.size_bytes(graph, task, hops, nodes)
    if found := kept.find(graph, task, hops, nodes):
        return found, settings.hops_read, Cost(0.0, size_bytes)
    started = time.perf_counter()
    plain = kept.obtain(graph, task, 0, nodes)
    # Each hop's rows are copied as these were, and then once more into their store.
    cost = Cost((hops + 1) * (time.perf_counter() - started), 2 * size_bytes)
    if hops:
        started, spreader = time.perf_counter(), Spreader(graph, task, True, None)
        rows = [None, *spreader.needed(nodes, hops - 1)]
        cost += Cost(time.perf_counter() - started)
        row = (task.row_width, np.dtype(stored_dtype(graph, task)).itemsize)
        cost += _of_hops(graph, task, rows, row).beside(size_bytes)
    return plain, [0] * len(settings.hops_read), cost


def of_spreading(
    graph: Graph,
    task: ClassifierSpec,
    settings: UnsampledSettings,
    network: AnyNetwork | None,
    splits: dict[str, Labelled],
) -> Cost:
    scored = [nodes.ids for stage, nodes in splits.items() if stage != "train"]
    if not scored:
        return Cost()
    started, trained = time.perf_counter(), Trained(graph, task, settings, network)
    spreading = trained.spreading(splits, np.concatenate(scored))
    cost, first = Cost(time.perf_counter() - started), spreading.score_rows[0]
    if network is not None:
        read, sample = trained.reader(first), first.ids(0, _SAMPLE_NODES)
        started = time.perf_counter()
        trained.probabilities(read, sample)
        nodes = len(first) + len(spreading.known.nodes)
        cost += Cost((time.perf_counter() - started) * nodes / len(sample))
    for rows in filter(None, (spreading.error_rows, spreading.score_rows)):
        hops = _of_hops(graph, task, [*rows], (task.classes, 4))
        cost += hops.beside(len(rows[0]) * task.classes * 4)
    return cost


def _of_hops(
    graph: Graph, task: ClassifierSpec, rows: list[NodeSet | None], row: tuple[int, int]
) -> Cost:
    """`rows` are those at the start, where None is the store's column, and after each hop.

    `row` is the number of places in one, and the bytes of each.
    """
    engine, count = inner_graph(graph).store.engine, graph.num_nodes(task.node_type)
    (width, item_bytes), speeds = row, _speeds(graph, task)
    inner, total, known = inner_graph(graph), Cost(), dict[tuple[int, int], Cost]()
    counters = [[Propagator(inner, of, norm="sum") for of in route] for route in task.routes]
    for given, only in pairwise(rows):
        assert only is not None
        sizes = (count if given is None else len(given), len(only))
        if sizes not in known:
            started = time.perf_counter()
            edges = _count_edges(counters, sizes[0], given, only)
            known[sizes] = Cost(time.perf_counter() - started)
            outline = {
                **{"columns": sizes[0], "rows": max(1, sizes[1]), "edges": edges, "width": width},
                **{"item_bytes": item_bytes, "result_item_bytes": item_bytes},
                "speeds": speeds if given is None else [speeds[1], *speeds[1:]],
            }
            found = json.loads(_core.product_cost(engine, json.dumps(outline)))
            cost = Cost(found["seconds"], found["temporary_bytes"], found["memory_bytes"])
            known[sizes] += cost.beside(0 if given is None else sizes[0] * width * item_bytes)
        total += known[sizes]
    return total


def _count_edges(
    routes: list[list[Propagator]], count: int, given: NodeSet | None, only: NodeSet
) -> int:
    """By a hop of ones, of which there are `count`."""
    edges = 0.0
    for *outward, last in routes:
        sources, length = given, count
        for leg, ends in [*((of, last.sources_of(only)) for of in outward), (last, only)]:
            ones = Matrix(np.broadcast_to(np.float32(1), (length, 1)), sources)
            for sums in leg.multiply(ones, only=ends, label="counting edges").rows.chunks():
                edges += sums.sum(dtype=np.float64)
            sources, length = ends, len(ends)
    return int(edges)


def _speeds(graph: Graph, task: ClassifierSpec) -> list[float]:
    """In bytes a second: of reading the features, and of reading and writing in scratch."""
    inner = inner_graph(graph)
    engine = inner.store.engine
    folder = engine.temporary_folder()

    def reading(path: Path) -> float:
        return json.loads(engine.measure_reads(path, _PROBE_S))["rates"]["bytes_per_s"]

    written = engine.measure_writes(folder.path / "probe", _PROBE_S, _PROBE_BYTES)
    back = reading(folder.path / "probe")
    columns = (
        inner.columns(task.node_type)[name] for name in task.features.get(task.node_type, ())
    )
    large = (of for of in columns if isinstance(of, ArrayEntry) and of.file_bytes > _PROBE_BYTES)
    column = next(large, None)
    return [reading(inner.store.path / column.path) if column else back, back, written]
