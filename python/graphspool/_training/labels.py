"""The nodes of each split that have a label. NaN means unlabelled, and a negative number hidden."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._base import InputError, to_numbers

if TYPE_CHECKING:
    from .._graph import Graph

SPLIT_NAMES = {"train": ("train",), "val": ("val", "valid", "validation"), "test": ("test",)}
#: Above this, a column is more likely ids or amounts than classes.
MAX_CLASSES = 1 << 20
_CHUNK_ROWS = 1 << 20
#: Gives those of some nodes that have a label.
Selection = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Labelled:
    ids: np.ndarray
    classes: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> Labelled:
        return Labelled(self.ids[rows], self.classes[rows])


def read_splits(graph: Graph, node_type: str, label: str) -> tuple[dict[str, Labelled], list[str]]:
    """The splits among train, val and test that have labelled nodes, and notes for the user."""
    nodes, notes = split_nodes(
        graph, node_type, label, lambda ids: labelled(graph, node_type, label, ids).ids
    )
    return {stage: labelled(graph, node_type, label, ids) for stage, ids in nodes.items()}, notes


def split_nodes(
    graph: Graph, node_type: str, label: str, with_labels: Selection
) -> tuple[dict[str, np.ndarray], list[str]]:
    """The same as ids, for labels of any form."""
    there, notes = graph.splits(node_type), []
    if there and "train" not in there:
        raise InputError(
            f"there is no split named 'train', only: {', '.join(there)}. Import the graph with one."
        )
    splits = {} if there else _random_splits(graph.num_nodes(node_type), with_labels)
    if not there:
        notes.append(
            "The store has no splits: using a fixed random 80/10/10 of the labelled nodes."
        )
    for stage, names in SPLIT_NAMES.items():
        if name := next((name for name in names if name in there), None):
            ids = np.asarray(graph.split(name, node_type), np.int64)
            splits[stage] = with_labels(ids)
            if skipped := len(ids) - len(splits[stage]):
                notes.append(f"{skipped:,} of {len(ids):,} {name} nodes have no label: left out.")
    if not len(splits["train"]):
        raise InputError(f"no training node has a label in {label!r}. Check --label and the split.")
    return {stage: ids for stage, ids in splits.items() if len(ids)}, notes


def labelled(graph: Graph, node_type: str, label: str, ids: np.ndarray) -> Labelled:
    column = graph.column(label, node_type)
    if any(length != 1 for length in column.shape[1:]):
        raise InputError(
            f"column {label!r} has shape {tuple(column.shape)}, but these models take one class "
            "number a node. Choose another column with --label."
        )
    values = to_numbers(column[ids]).reshape(len(ids)).astype(np.float64)
    known = values >= 0
    values = values[known]
    if (odd := values[(values != np.floor(values)) | (values >= MAX_CLASSES)]).size:
        raise InputError(
            f"column {label!r} holds {odd[0]:g}, which is no class number: those are whole and "
            f"count from 0, and the limit is {MAX_CLASSES:,} classes. Give --task regress, or "
            "another --label."
        )
    return Labelled(ids[known], values.astype(np.int64))


def _random_splits(count: int, with_labels: Selection) -> dict[str, np.ndarray]:
    starts = range(0, max(count, 1), _CHUNK_ROWS)
    every = np.concatenate(
        [with_labels(np.arange(at, min(at + _CHUNK_ROWS, count))) for at in starts]
    )
    # The legacy generator's stream is frozen, so a resumed run has the same split on any numpy.
    order, tenth = np.random.RandomState(0).permutation(len(every)), len(every) // 10
    val, test, train = (every[np.sort(of)] for of in np.split(order, [tenth, 2 * tenth]))
    return {"train": train, "val": val, "test": test}
