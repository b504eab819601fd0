"""What a trained model says of some nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from ..._jobs import Matrix, NodeSet
from ..classifier_spec import ClassifierSpec
from ..labels import Labelled
from ..settings import UnsampledSettings
from . import kept
from .hops import Reader
from .networks import AnyNetwork
from .spreading import Known, Spreading

if TYPE_CHECKING:
    from ..._graph import Graph

_BATCH_ROWS = 4096


@dataclass(frozen=True)
class Trained:
    graph: Graph
    task: ClassifierSpec
    settings: UnsampledSettings
    #: On its device, and not training. Label propagation has none.
    network: AnyNetwork | None
    held_out: list[str] | None = None

    def embeddings(self, ids: np.ndarray) -> Iterator[Tensor]:
        yield from self._embed(self.reader(self.node_set(ids)), ids)

    def spread_scores(self, splits: dict[str, Labelled], ids: np.ndarray) -> Iterator[np.ndarray]:
        """Rows that sum to 1. Where no label has come, all classes are equal."""
        scores = self._spread(splits, ids)
        for part in _batches(ids):
            rows = scores.take(part).astype(np.float32)
            rows[~rows.any(axis=1)] = 1
            yield rows / rows.sum(axis=1, keepdims=True)

    def node_set(self, ids: np.ndarray) -> NodeSet:
        return NodeSet.of(ids, self.graph.num_nodes(self.task.node_type))

    def spreading(self, splits: dict[str, Labelled], ids: np.ndarray) -> Spreading:
        known, wanted = Known.of(self.graph, self.task, splits), self.node_set(ids)
        return Spreading(self.graph, self.task, self.settings, known, wanted, self.held_out)

    def reader(self, nodes: NodeSet) -> Reader:
        return kept.reader(self.graph, self.task, self.settings, nodes, self.held_out)

    def probabilities(self, read: Reader, ids: np.ndarray) -> np.ndarray:
        assert self.network is not None
        with torch.no_grad():
            logits = map(self.network.head, self._embed(read, ids))
            return np.concatenate([rows.softmax(1).cpu().numpy() for rows in logits])

    def _spread(self, splits: dict[str, Labelled], ids: np.ndarray) -> Matrix:
        spreading = self.spreading(splits, ids)
        if self.network is None:
            return spreading.propagate_labels()
        read = self.reader(spreading.score_rows[0] | spreading.known.nodes)
        return spreading.correct_and_smooth(partial(self.probabilities, read))

    def _embed(self, read: Reader, ids: np.ndarray) -> Iterator[Tensor]:
        assert self.network is not None
        device = next(self.network.parameters()).device
        for part in _batches(ids):
            rows = torch.from_numpy(read(part)).to(device)
            yield self.network.embed({self.task.node_type: rows}, [])


def _batches(ids: np.ndarray) -> Iterator[np.ndarray]:
    return (ids[start : start + _BATCH_ROWS] for start in range(0, len(ids), _BATCH_ROWS))
