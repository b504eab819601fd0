"""LightGCN on sampled neighbours."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import RelationName
from ..model_spec import ModelSpec
from ..models import LearntRows
from ..settings import Settings
from .encoder import Rows, weighted_sums
from .sampling import Subgraph


class LightGCN(nn.Module):
    """The mean of a node's learnt row and of its hops under the symmetric norm.

    A sample of a node's edges stands for all of them.
    """

    def __init__(self, spec: ModelSpec, settings: Settings) -> None:
        super().__init__()
        self.kinds, self.targets = list(spec.learnt_rows), spec.target_relations
        self.rows = nn.ModuleList(LearntRows(n, settings.hidden) for n in spec.learnt_rows.values())
        for weight in self.rows.parameters():
            nn.init.normal_(weight, std=0.1)
        #: The visible edges of each source and each destination of the target relation.
        self.degrees: tuple[np.ndarray, np.ndarray]

    def forward(self, subgraph: Subgraph) -> Rows:
        x = {kind: own(subgraph.ids[kind]) for kind, own in zip(self.kinds, self.rows, strict=True)}
        seeds = subgraph.hops[-1].targets
        total = {kind: rows[: seeds[kind]] for kind, rows in x.items()}
        for hop in subgraph.hops:
            out = {kind: torch.zeros_like(rows[: hop.targets[kind]]) for kind, rows in x.items()}
            for relation, edges in hop.edges.items():
                source, _, target = relation
                if edges.index.shape[1]:
                    weights = self._weights(relation, edges.index, subgraph)
                    sums = weighted_sums(x[source], edges.index, weights, hop.targets[target])
                    out[target] = out[target] + sums
            x, total = out, {kind: rows + out[kind][: seeds[kind]] for kind, rows in total.items()}
        return {kind: rows / (len(subgraph.hops) + 1) for kind, rows in total.items()}

    def _weights(self, relation: RelationName, edges: Tensor, subgraph: Subgraph) -> Tensor:
        counts = self.degrees if relation in self.targets else self.degrees[::-1]
        of_sources, of_targets = (
            torch.from_numpy(own[subgraph.ids[kind].cpu().numpy()]).to(edges.device).clamp(min=1)
            for own, kind in zip(counts, relation[::2], strict=True)
        )
        starts, ends = edges
        return (of_targets[ends] / of_sources[starts]).sqrt() / ends.bincount()[ends]
