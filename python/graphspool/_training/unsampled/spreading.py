"""Label propagation and Correct & Smooth, as PyG defines them, for some nodes alone."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._base import InputError, progress
from ..._graph import inner_graph
from ..._jobs import Matrix, NodeSet, new_matrix
from ..classifier_spec import ClassifierSpec
from ..labels import Labelled
from ..settings import UnsampledSettings
from .spreader import Spreader, id_chunks

if TYPE_CHECKING:
    from ..._graph import Graph

#: Gives rows for ascending node ids, with a number for each class.
Scorer = Callable[[np.ndarray], np.ndarray]
#: An error that has faded to less than this part of the usual one is not scaled up.
_MOST_SCALE = 1000
#: What the rows of a node take while they are combined.
_WORK_BYTES_A_CLASS = 32


@dataclass(frozen=True)
class Known:
    """The labels that are spread."""

    nodes: NodeSet
    #: In the order of the nodes' ids.
    classes: np.ndarray

    @classmethod
    def of(cls, graph: Graph, task: ClassifierSpec, splits: dict[str, Labelled]) -> Known:
        """The training nodes, but for any that is a validation node too."""
        train = splits["train"]
        if "val" in splits:
            train = train[~np.isin(train.ids, splits["val"].ids)]
        if not train:
            raise InputError(
                "every training node is a validation node too, and validation labels are never "
                "spread. Import the graph with splits that differ."
            )
        if train.classes.max() >= task.classes:
            raise InputError(
                f"the model knows {task.classes} classes; the store has more. Train anew."
            )
        ids, first = np.unique(train.ids, return_index=True)
        return cls(NodeSet.of(ids, graph.num_nodes(task.node_type)), train.classes[first])

    def put_in(self, rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """`rows`, in which those of known nodes have become one-hot."""
        places = self.nodes.places(ids)
        (at,) = np.nonzero(places >= 0)
        rows[at] = 0
        rows[at, self.classes[places[at]]] = 1
        return rows


class Spreading:
    """The scores of `wanted`. It knows which rows each hop computes before it computes any."""

    def __init__(
        self,
        graph: Graph,
        task: ClassifierSpec,
        settings: UnsampledSettings,
        known: Known,
        wanted: NodeSet,
        held_out: list[str] | None,
    ) -> None:
        self.graph, self.task, self.settings, self.known = graph, task, settings, known
        corrects = settings.model == "mlp-cs"
        self.spreader = Spreader(graph, task, corrects, held_out)
        #: The rows at the start and after each hop: of the errors, and then of the scores.
        self.error_rows: list[NodeSet] = []
        if corrects:
            self.score_rows = self.spreader.needed(wanted, settings.hops)
            self.error_rows = self._from_known(self.score_rows[0], settings.correct_hops)
        else:
            self.score_rows = self._from_known(wanted, settings.hops)

    def propagate_labels(self) -> Matrix:
        def one_hot(ids: np.ndarray) -> np.ndarray:
            return self.known.put_in(np.zeros((len(ids), self.task.classes), np.uint8), ids)

        start = self._matrix(self.score_rows[0], one_hot, "uint8", "reading labels")
        return self._spread(start, self.score_rows, self.settings.alpha, 0, "propagating labels")

    def correct_and_smooth(self, probabilities: Scorer) -> Matrix:
        start = self._corrected(probabilities)
        return self._spread(start, self.score_rows, self.settings.alpha, 0, "smoothing")

    def _corrected(self, probabilities: Scorer) -> Matrix:
        known, sizes = self.known, []

        def errors_of(ids: np.ndarray) -> np.ndarray:
            guesses = probabilities(ids)
            errors = known.put_in(np.empty_like(guesses), ids) - guesses
            sizes.append(np.abs(errors).sum(dtype=np.float64))
            return errors

        errors = self._matrix(known.nodes, errors_of, "float32", "finding errors")
        usual = np.float32(sum(sizes) / len(known.nodes))
        errors = self._spread(
            errors, self.error_rows, self.settings.correct_alpha, -1, "correcting"
        )

        def corrected(ids: np.ndarray) -> np.ndarray:
            rows = errors.take(ids)
            size = np.abs(rows).sum(axis=1, keepdims=True)
            is_scaled = (size > 0) & (usual <= _MOST_SCALE * size)
            rows = rows * np.divide(usual, size, out=np.ones_like(size), where=is_scaled)
            return known.put_in(probabilities(ids) + rows, ids)

        return self._matrix(self.score_rows[0], corrected, "float32", "scoring neighbours")

    def _from_known(self, wanted: NodeSet, hops: int) -> list[NodeSet]:
        """A row that no known node has reached is zero, and one that leads nowhere is not read."""
        needed = self.spreader.needed(wanted, hops)
        reached = self.spreader.reached(self.known.nodes, hops)
        # Once the sets stop growing they are the same objects, and so is what they share.
        pairs = list(zip(needed, reached, strict=True))
        shared = {(one, other): one & other for one, other in dict.fromkeys(pairs)}
        return [shared[pair] for pair in pairs]

    def _spread(
        self, start: Matrix, rows: list[NodeSet], alpha: float, least: float, task: str
    ) -> Matrix:
        x = start
        for hop, only in enumerate(rows[1:], 1):
            label = f"{task}, hop {hop} of {len(rows) - 1}"
            x = self.spreader.hop(x, only, label, alpha=alpha, start=start, clamp=(least, 1))
        return x

    def _matrix(self, nodes: NodeSet, rows_of: Scorer, dtype: str, label: str) -> Matrix:
        shape = (len(nodes), self.task.classes)
        with (
            new_matrix(inner_graph(self.graph), shape, dtype, nodes) as out,
            progress.bar(label, len(nodes), "node") as bar,
        ):
            for ids in id_chunks(self.graph, nodes, _WORK_BYTES_A_CLASS * shape[1]):
                out.append(rows_of(ids))
                bar.update(len(ids))
        return out.matrix
