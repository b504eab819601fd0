"""What the tasks that have a `ModelSpec` share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from ..._base import Owner, RelationName
from ..._graph import Graph, inner_graph, sharing_rows
from ..meanings import Meanings
from ..model_spec import ModelSpec, named
from ..settings import Settings
from . import edge_splits
from .base import Task
from .encoder import Encoder
from .sampling import Sampler
from .scaling import sample, spread_over


class Modelled(Task):
    """Its graph has the task's splits. It is made for `predict` too, and then has no sizes."""

    spec: ModelSpec

    def __init__(
        self, graph: Graph, spec: ModelSpec, settings: Settings, sizes: dict[str, int]
    ) -> None:
        self.graph, self.spec, self.sizes, self.name = graph, spec, sizes, spec.task
        self.sampler = Sampler(graph, spec, settings)
        self.settings = replace(settings, fold=self.sampler.folds)
        self.split_by = spec.splitting.by if spec.target_relations else None
        #: The edge split behind each stage.
        self.split_names = edge_splits.split_names(graph, spec.target_relations)

    @abstractmethod
    def untrained(self) -> Any:
        """A network, with an `encoder`, that has seen nothing of the graph."""

    @abstractmethod
    def goal(self) -> str:
        """What is predicted, in words."""

    def network(self) -> nn.Module:
        network = self.untrained()
        if isinstance(network.encoder, Encoder):
            trained = self.trained_ids()
            for owner, names in self.spec.features.items():
                ids = trained.get(owner)
                if names and ids is None:
                    ids = spread_over(inner_graph(self.graph).count(owner))
                if names and ids is not None:
                    network.encoder.scaler(owner).fit(sample(self.graph, owner, names, ids))
        return network

    def trained_ids(self) -> dict[Owner, np.ndarray]:
        """Some of the training edges, and their ends. What is not named here has no split."""
        inner = inner_graph(self.graph)
        found: dict[Owner, np.ndarray] = {}
        ends: dict[Owner, list[np.ndarray]] = {}
        for relation in self.spec.target_relations:
            if "train" in self.split_names:
                rows = inner.split_ids("train", relation)
                ids = rows[spread_over(len(rows))].astype(np.int64)
            else:
                ids = spread_over(inner.count(relation))
            found |= dict.fromkeys(sharing_rows(inner, relation), ids)
            for kind, own in zip(relation[::2], self.graph.edge_index(ids, relation), strict=True):
                ends.setdefault(kind, []).append(own)
        nodes = {kind: np.unique(np.concatenate(parts)) for kind, parts in ends.items()}
        return {**self._earlier_edges(), **found, **nodes}

    def owners(self) -> list[Owner]:
        return [target.of for target in self.spec.targets]

    def meanings(self) -> Meanings:
        spec = self.spec
        columns = [(owner, name) for owner, names in spec.features.items() for name in names]
        columns += [(owner, spec.label) for owner in self.owners() if spec.label]
        return Meanings.of(self.graph, columns, spec.learnt_rows)

    def introduction(self, start: str) -> list[str]:
        spec, graph = self.spec, self.graph
        sizes = ", ".join(f"{size:,} {stage}" for stage, size in self.sizes.items())
        seeds = "edges" if spec.target_relations else "nodes"
        lines = [f"{start}: {self.goal()}; {sizes} {seeds}."]
        if spec.target_relations:
            lines.append(edge_splits.in_words(spec))
        shown = [of for of in spec.features if isinstance(of, str) or of in self._row_owners()]
        read = [f"{named(of)} {','.join(spec.features[of])}" for of in shown if spec.features[of]]
        if read:
            lines.append(f"Features: {'; '.join(read)}. --features names others.")
        if spec.learnt_rows:
            lines.append(f"Each node learns a row of its own, in: {', '.join(spec.learnt_rows)}.")
        if bare := [k for k in spec.node_types if not spec.widths[k] and k not in spec.learnt_rows]:
            lines.append(
                f"Known only by their edges, being many and featureless: {', '.join(bare)}."
            )
        followed = (of for of in self._row_owners() if of in spec.relations)
        if spec.splitting.time and (
            timeless := [
                named(of) for of in followed if spec.splitting.time not in graph.columns(of)
            ]
        ):
            lines.append(f"With no times, all the edges are seen of: {', '.join(timeless)}.")
        return lines

    def _row_owners(self) -> list[RelationName]:
        return inner_graph(self.graph).row_owners

    def _earlier_edges(self) -> dict[Owner, np.ndarray]:
        """Of each relation with times, some edges from before validation."""
        splitting = self.spec.splitting
        found: dict[Owner, np.ndarray] = {}
        for relation in self.spec.relations:
            if (
                splitting.time
                and splitting.starts
                and splitting.time in self.graph.columns(relation)
            ):
                ids = spread_over(self.graph.num_edges(relation))
                times = self.graph.column(splitting.time, relation)[ids].reshape(-1)
                found[relation] = ids[times < splitting.starts[0]]
        return found
