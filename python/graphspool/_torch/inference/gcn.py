"""Keeping `GCNConv` exact.

It scales a message by the degree of its source, and a subgraph has no edges into its sources. So
each source is given one made-up edge that weighs as much as all the missing ones, and its loop.
"""

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._arrays import Array
from ..._base import npy_rows, progress, to_numbers
from .layers import Caller
from .rows import Inputs
from .subgraphs import Relation, Topology

_PIECE_EDGES = 1 << 17


def normalises_by_degree(module: torch.nn.Module) -> bool:
    pyg = sys.modules.get("torch_geometric.nn")
    return pyg is not None and isinstance(module, pyg.GCNConv) and module.normalize


class Degrees:
    """For each node, the weights of its edges from others, of its loops and of its last loop.

    The last is NaN where there is no loop.
    """

    def __init__(self, work: Path, memory_bytes: int) -> None:
        self.work, self.memory_bytes = work, memory_bytes
        #: Each keeps its column alive, so that no other gets the same id.
        self._known: dict[tuple[Topology, Relation, int], tuple[Any, Any]] = {}

    def correct(self, conv: Any, caller: Caller, stack: ExitStack) -> None:
        """Until `stack` closes, have `conv` see the degrees of the whole graph."""
        improved = conv.improved
        stack.callback(setattr, conv, "improved", improved)

        def hook(conv: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            given = dict(zip(("x", "edge_index", "edge_weight"), args, strict=False)) | kwargs
            # PyG doubles the loops only where the caller gave weights, which this hook adds.
            conv.improved = improved and given.get("edge_weight") is not None
            return (), given | self._completed(conv, caller, given)

        stack.enter_context(conv.register_forward_pre_hook(hook, with_kwargs=True))

    def _completed(self, conv: Any, caller: Caller, given: dict[str, Any]) -> dict[str, Tensor]:
        """Nothing if the layer has changed the edges or weights: the check of exactness says so."""
        edges, weights = given["edge_index"], given.get("edge_weight")
        relation = next((r for r, own in caller.edge_index.items() if own is edges), None)
        if relation is None or not caller.piece.targets[relation[2]]:
            return {}
        column = None
        if weights is not None:
            pairs = zip(caller.columns, caller.edge_rows, strict=True)
            same = [by for by, rows in pairs if _is_view(weights, rows.get(relation))]
            if not same:
                return {}
            column = same[0][relation]
        n_id, targets = caller.piece.n_id[relation[2]], caller.piece.targets[relation[2]]
        degrees = self._of(caller.piece.topology, relation, column)
        others, loops, last = caller.place(degrees[n_id[targets:]]).T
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

    def _of(self, topology: Topology, relation: Relation, column: Any) -> Any:
        key = (topology, relation, id(column))
        if key not in self._known:
            path = self.work / f"degrees{len(self._known)}.npy"
            self._write(topology, relation, column, path)
            self._known[key] = Inputs({"": Array(path)}, self.memory_bytes).arrays[""], column
        return self._known[key][0]

    def _write(self, topology: Topology, relation: Relation, column: Any, path: Path) -> None:
        kind = relation[2]
        count = topology.counts[kind]
        csc = topology.relations[relation]
        alone = Topology({kind: count}, {relation: csc}, with_edge_ids=column is not None)
        with (
            npy_rows(path, np.dtype(np.float32), (count, 3)) as append,
            progress.bar("counting degrees", count, "node") as bar,
        ):
            for piece in alone.pieces(kind, _PIECE_EDGES):
                (sources, ends), targets = piece.edge_index[relation], piece.targets[kind]
                weights = np.ones(len(ends))
                if column is not None:
                    weights = to_numbers(column[piece.e_id[relation]]).ravel()
                is_loop = sources == ends
                sums = [np.bincount(ends, weights * of, targets) for of in (~is_loop, is_loop)]
                last = np.full(targets, np.nan)
                last[ends[is_loop]] = weights[is_loop]
                append(np.stack([*sums, last], axis=1))
                bar.update(targets)


def _is_view(weights: Tensor, rows: Tensor | None) -> bool:
    return rows is not None and (weights.data_ptr(), weights.numel()) == (
        rows.data_ptr(),
        rows.numel(),
    )
