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

from .. import Array, _progress
from .._dtypes import to_numbers
from .._output import npy_rows
from .layers import Caller
from .rows import Inputs
from .subgraphs import Relation, Topology

_PIECE_EDGES = 1 << 17


def normalises_by_degree(module: torch.nn.Module) -> bool:
    pyg = sys.modules.get("torch_geometric.nn")
    return pyg is not None and isinstance(module, pyg.GCNConv) and module.normalize


class Degrees:
    """For each node, the weight of its edges from others and of its loops, and a count of loops."""

    def __init__(self, topology: Topology, work: Path, memory_bytes: int) -> None:
        self.topology, self.work, self.memory_bytes = topology, work, memory_bytes
        self._known: dict[tuple[Relation, int], Any] = {}

    def correct(self, conv: Any, caller: Caller, stack: ExitStack) -> None:
        """Until `stack` closes, have `conv` see the degrees of the whole graph."""
        improved = conv.improved
        settings = {"cached": False, "_cached_edge_index": None, "improved": improved}
        for name, value in settings.items():
            stack.callback(setattr, conv, name, getattr(conv, name))
            setattr(conv, name, value)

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
            pairs = zip(caller.edge_columns, caller.edge_rows, strict=True)
            same = [by for by, rows in pairs if _is_view(weights, rows.get(relation))]
            if not same:
                return {}
            column = same[0][relation]
        n_id, targets = caller.piece.n_id[relation[2]], caller.piece.targets[relation[2]]
        others, loops, count = caller.place(self._of(relation, column)[n_id[targets:]]).T
        sources = torch.arange(targets, len(n_id), device=edges.device)
        if weights is None:
            weights = others.new_ones(edges.shape[1])
            if conv.add_self_loops:  # it replaces a node's loops with one
                loops = loops.clamp(max=1)
        looped = sources[count > 0]
        added = [torch.stack([torch.zeros_like(sources), sources]), torch.stack([looped, looped])]
        return {
            "edge_index": torch.cat([edges, *added], dim=1),
            "edge_weight": torch.cat([weights.flatten(), others, loops[count > 0]]),
        }

    def _of(self, relation: Relation, column: Any) -> Any:
        key = (relation, id(column))
        if key not in self._known:
            path = self.work / f"degrees{len(self._known)}.npy"
            self._write(relation, column, path)
            self._known[key] = Inputs({"": Array(path)}, self.memory_bytes).arrays[""]
        return self._known[key]

    def _write(self, relation: Relation, column: Any, path: Path) -> None:
        kind = relation[2]
        count = self.topology.counts[kind]
        csc = self.topology.relations[relation]
        alone = Topology({kind: count}, {relation: csc}, with_edge_ids=column is not None)
        with (
            npy_rows(path, np.dtype(np.float32), (count, 3)) as append,
            _progress.bar("counting degrees", count, "node") as bar,
        ):
            for piece in alone.pieces(kind, _PIECE_EDGES):
                (sources, ends), targets = piece.edge_index[relation], piece.targets[kind]
                weights = (
                    1.0 if column is None else to_numbers(column[piece.e_id[relation]]).ravel()
                )
                is_loop = sources == ends
                parts = (weights * ~is_loop, weights * is_loop, is_loop)
                append(np.stack([np.bincount(ends, part, targets) for part in parts], axis=1))
                bar.update(targets)


def _is_view(weights: Tensor, rows: Tensor | None) -> bool:
    return rows is not None and (weights.data_ptr(), weights.numel()) == (
        rows.data_ptr(),
        rows.numel(),
    )
