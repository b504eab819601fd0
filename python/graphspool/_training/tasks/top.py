"""Each source's best destinations, exactly, a block of sources and destinations at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._base import RelationName, storage_error
from ..._engine import lasting_memory
from ..._graph import Graph, inner_graph
from .. import degrees

#: A larger block of scores is no faster.
_USEFUL_BYTES = 64 << 20
#: What one score takes in all its copies, and one edge of a block while it is sorted.
_SCORE_BYTES, _EDGE_BYTES = 16, 96
_MOST_SOURCES = 1024


@dataclass(frozen=True)
class Block:
    """Consecutive sources and their edges, each as `source's place * destinations + its end`."""

    start: int
    stop: int
    destinations: int
    #: Those that are not recommended again, and the held-out ones that are new. Both are sorted.
    known: np.ndarray
    wanted: np.ndarray
    #: How many destinations are scored at a time.
    step: int

    def wanted_counts(self) -> np.ndarray:
        return np.bincount(self.wanted // self.destinations, minlength=self.stop - self.start)

    def best(
        self, ends: tuple[Any, Any], places: np.ndarray, top: int, device: torch.device
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best destinations of the sources at `places`, and their scores.

        A source with too few to choose from has the destination -1 in its last ranks.
        """
        sources = _tensor(ends[0][self.start : self.stop][places], device)
        row_of = np.full(self.stop - self.start, -1)
        row_of[places] = np.arange(len(places))
        rows, columns = row_of[self.known // self.destinations], self.known % self.destinations
        order = np.flatnonzero(rows >= 0)
        order = order[np.argsort(columns[order], kind="stable")]
        rows, columns = rows[order], columns[order]
        scores = sources.new_full((len(places), top), -math.inf)
        found = torch.full(scores.shape, -1, device=device)
        for first in range(0, self.destinations, self.step):
            block = sources @ _tensor(ends[1][first : first + self.step], device).T
            part = slice(*np.searchsorted(columns, [first, first + self.step]))
            block[_tensor(rows[part], device), _tensor(columns[part] - first, device)] = -math.inf
            own, at = block.topk(min(top, block.shape[1]), sorted=False)
            scores, kept = torch.cat([scores, own], 1).topk(top)
            found = torch.cat([found, at + first], 1).gather(1, kept)
        return found.masked_fill(scores.isinf(), -1).cpu().numpy(), scores.cpu().numpy()

    def hits(self, places: np.ndarray, found: np.ndarray) -> np.ndarray:
        return np.isin(places[:, None] * self.destinations + found, self.wanted) & (found >= 0)


def blocks(
    graph: Graph, relation: RelationName, split: str | None, top: int, width: int
) -> Iterator[Block]:
    """All sources. Those of a node's edges that are in `split` are wanted, and the others known."""
    engine, destinations = inner_graph(graph).store.engine, graph.num_nodes(relation[2])
    folder = engine.temporary_folder()
    counts = degrees.of_ends(graph, relation, [])[0]
    with lasting_memory(engine, min(_USEFUL_BYTES, engine.memory_bytes // 4)) as size:
        scores = max(size // _SCORE_BYTES // 2, 1 << 12)
        sources = max(1, min(_MOST_SOURCES, math.isqrt(scores), scores // (4 * top)))
        step = max(1, scores // (sources + width))
        starts = _cuts(counts, sources, max(size // _EDGE_BYTES // 2, 1 << 10))
        every, held_out = (
            _Grouped(folder.path / name, starts, destinations) for name in ("all", "held-out")
        )
        every.fill(graph, relation, None)
        if split is not None:
            held_out.fill(graph, relation, split)
        for at, (start, stop) in enumerate(pairwise(starts.tolist())):
            keys, times = np.unique(every.read(at), return_counts=True)
            wanted, own = np.unique(held_out.read(at), return_counts=True)
            times[np.searchsorted(keys, wanted)] -= own
            known = keys[times > 0]
            if relation[0] == relation[2]:  # no node is recommended to itself
                known = np.union1d(known, np.arange(stop - start) * (destinations + 1) + start)
            yield Block(start, stop, destinations, known, np.setdiff1d(wanted, known), step)


def _cuts(counts: np.ndarray, most_sources: int, most_edges: int) -> np.ndarray:
    """Where each block starts, and the end. A hub has a block to itself."""
    starts = [0]
    while (start := starts[-1]) < len(counts):
        edges = counts[start : start + most_sources].cumsum(dtype=np.int64)
        starts.append(start + max(1, int(np.searchsorted(edges, most_edges, "right"))))
    return np.array(starts)


class _Grouped:
    """Edges in a file, block after block. They are counted in one pass and placed in a second."""

    def __init__(self, path: Path, starts: np.ndarray, destinations: int) -> None:
        self._path, self._starts, self._destinations = path, starts, destinations
        self._offsets = np.zeros(len(starts), np.int64)

    def fill(self, graph: Graph, relation: RelationName, split: str | None) -> None:
        for sources, _ in degrees.links(graph, relation, split):
            self._offsets += np.bincount(self._block_of(sources) + 1, minlength=len(self._starts))
        self._offsets = self._offsets.cumsum()
        written = self._offsets.copy()
        try:
            with self._path.open("wb") as file:
                for sources, ends in degrees.links(graph, relation, split):
                    order = np.argsort(sources)
                    sources, of = sources[order], self._block_of(sources[order])
                    keys = (sources - self._starts[of]) * self._destinations + ends[order]
                    met, firsts = np.unique(of, return_index=True)
                    for at, part in zip(met, np.split(keys, firsts[1:]), strict=False):
                        file.seek(8 * written[at])
                        file.write(part.data)
                        written[at] += len(part)
        except OSError as error:
            raise storage_error(self._path, "write it", error) from None

    def read(self, at: int) -> np.ndarray:
        start, stop = self._offsets[at : at + 2].tolist()
        if start == stop:
            return np.empty(0, np.int64)
        return np.fromfile(self._path, np.int64, stop - start, offset=8 * start)

    def _block_of(self, sources: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, sources, "right") - 1


def _tensor(rows: np.ndarray, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(np.require(rows, requirements=["C", "W"])).to(device)
