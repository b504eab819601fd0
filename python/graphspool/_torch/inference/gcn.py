"""Keeping `GCNConv` exact where it gets pieces, as it does beside a layer that is not linear.

It scales a message by the degree of its source, and a piece has no edges into its sources. So
each source is given one made-up edge that weighs as much as all the missing ones, and its loop.
"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._base import progress, to_numbers
from ..._jobs import new_matrix
from .layers import Caller
from .pieces import Pieces
from .scope import Piece, Relation, Scope

_PIECE_EDGES = 1 << 17
#: Degrees stay in memory if they take no more than this part of the budget.
_KEPT_PART = 16


def normalises_by_degree(module: torch.nn.Module) -> bool:
    pyg = sys.modules.get("torch_geometric.nn")
    return pyg is not None and isinstance(module, pyg.GCNConv) and module.normalize


def degree_rows(piece: Piece, relation: Relation, column: int | None) -> np.ndarray:
    """For each target, the weights of its edges from others, of its loops and of its last loop.

    The last is NaN where there is no loop.
    """
    (sources, ends), targets = piece.edge_index[relation], piece.targets[relation[2]]
    weights = np.ones(len(ends))
    if column is not None:
        weights = to_numbers(piece.edge_rows[column][relation]).ravel()
    is_loop = sources == ends
    sums = [np.bincount(ends, weights * of, targets) for of in (~is_loop, is_loop)]
    last = np.full(targets, np.nan)
    last[ends[is_loop]] = weights[is_loop]
    return np.stack([*sums, last], axis=1).astype(np.float32)


class Degrees:
    """The `degree_rows` of all nodes, each counted when it is first asked for."""

    def __init__(self, scope: Scope, scratch: Path) -> None:
        self.scope, self.scratch = scope, scratch
        self._known: dict[tuple[Relation, int | None], Any] = {}

    def of(self, memory_bytes: int, relation: Relation, column: int | None) -> Any:
        if (relation, column) not in self._known:
            rows = self._count(memory_bytes, relation, column)
            fits = rows.nbytes <= memory_bytes // _KEPT_PART
            self._known[relation, column] = rows[:] if fits else rows
        return self._known[relation, column]

    def _count(self, memory_bytes: int, relation: Relation, column: int | None) -> Any:
        kind, named = relation[2], [] if column is None else [self.scope.edge_columns[column]]
        weights = [(name, {relation: by[relation]}) for name, by in named]
        alone = replace(self.scope, relations=[relation], edge_columns=weights)
        pieces = Pieces(alone, {}, lambda *_: None, self.scratch, memory_bytes)
        with (
            new_matrix(alone.graph, (alone.counts[kind], 3), "float32") as out,
            progress.bar("counting degrees", alone.counts[kind], "node") as bar,
        ):
            for piece in pieces.of_type(kind, _PIECE_EDGES):
                out.append(degree_rows(piece, relation, 0 if weights else None))
                bar.update(piece.targets[kind])
        return out.matrix.rows


def correct(conv: Any, caller: Caller, stack: ExitStack) -> None:
    """Until `stack` closes, have `conv` see the degrees of the whole graph."""
    improved = conv.improved
    stack.callback(setattr, conv, "improved", improved)

    def hook(conv: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = dict(zip(("x", "edge_index", "edge_weight"), args, strict=False)) | kwargs
        # PyG doubles the loops only where the caller gave weights, which this hook adds.
        conv.improved = improved and given.get("edge_weight") is not None
        return (), given | _completed(conv, caller, given)

    stack.enter_context(conv.register_forward_pre_hook(hook, with_kwargs=True))


def _completed(conv: Any, caller: Caller, given: dict[str, Any]) -> dict[str, Tensor]:
    """Nothing if the layer has changed the edges or weights: the check of exactness says so."""
    edges, weights, piece = given["edge_index"], given.get("edge_weight"), caller.piece
    relation = next((r for r, own in caller.edge_index.items() if own is edges), None)
    if piece is None or relation is None or not piece.targets[relation[2]]:
        return {}
    column = None
    if weights is not None:
        same = [at for at, by in enumerate(caller.edge_rows) if _is_view(weights, by.get(relation))]
        if not same:
            return {}
        column = same[0]
    n_id, targets = piece.n_id[relation[2]], piece.targets[relation[2]]
    others, loops, last = caller.place(piece.degrees(relation, column)[n_id[targets:]]).T
    has_loop = ~last.isnan()
    sources = torch.arange(targets, len(n_id), device=edges.device)
    if weights is None:
        weights = others.new_ones(edges.shape[1])
    if conv.add_self_loops:  # it keeps only a node's last loop
        loops = last
    looped = sources[has_loop]
    added = [torch.stack([torch.zeros_like(sources), sources]), torch.stack([looped, looped])]
    return {
        "edge_index": torch.cat([edges, *added], dim=1),
        "edge_weight": torch.cat([weights.flatten(), others, loops[has_loop]]),
    }


def _is_view(weights: Tensor, rows: Tensor | None) -> bool:
    return rows is not None and (weights.data_ptr(), weights.numel()) == (
        rows.data_ptr(),
        rows.numel(),
    )
