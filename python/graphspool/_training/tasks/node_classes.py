"""One class for each node."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import nn

from ..._base import Owner
from ..._graph import Graph
from .. import degrees
from ..batches import inputs, loader_arguments, store
from ..classifier_spec import ClassifierSpec
from ..labels import Labelled
from ..meanings import Meanings
from ..scores import ClassScores, Scoring, commonest
from ..settings import SPREADING, UNSAMPLED, Settings, UnsampledSettings
from ..unsampled import kept
from ..unsampled.answers import Trained
from ..unsampled.networks import network_for
from ..unsampled.spreading import Known
from .base import Stages, Step, Task

#: With more scores, AUC is too slow for every epoch.
_EPOCH_AUC_SCORES = 1 << 21


class NodeClasses(Task):
    spec: ClassifierSpec
    name, main_metric, baseline_name = "classify", "acc", "the commonest class"
    counts_right = True

    def __init__(
        self, graph: Graph, spec: ClassifierSpec, settings: Settings, splits: dict[str, Labelled]
    ) -> None:
        self.graph, self.spec, self.settings, self.splits = graph, spec, settings, splits
        self.sizes = {stage: len(nodes) for stage, nodes in splits.items()}
        # The last layer leaves out the relations into other types, and a batch may miss a type.
        self.has_unused_weights = len(spec.features) > 1
        self.scores_alone = settings.model in SPREADING
        self._shares = np.bincount(splits["train"].classes, minlength=spec.classes)
        self._shares = self._shares / self._shares.sum()
        #: The store of hop features that the batches come from, and `spec` in its terms.
        self._kept: kept.Kept | None = None
        self._read = spec
        if settings.model == "mlp-cs":
            Known.of(graph, spec, splits)  # its refusal comes before the training

    def introduction(self, start: str) -> list[str]:
        spec, model = self.spec, self.settings.model
        sizes = ", ".join(f"{size:,} {stage}" for stage, size in self.sizes.items())
        lines = [f"{start}: {spec.classes} classes of {spec.label!r}; {sizes} nodes."]
        if model in UNSAMPLED:
            if 0 < len(spec.routes) < len(spec.relations):
                others = ", ".join(dict.fromkeys(route[0][2] for route in spec.routes))
                lines.append(f"A hop goes from each {spec.node_type} to others through: {others}.")
            if spec.features and spec.learns_rows:
                lines.append("There are no features, so each node gets a fixed random row.")
            return lines
        if spec.relations and len(spec.relations) < len(self.graph.relations):
            within = f"the relations within {spec.node_type}"
            lines.append(f"{model} follows only {within}; r{model} follows all.")
        if spec.learns_rows:
            lines.append("There are no features, so each node learns a row of its own.")
        elif bare := ", ".join(kind for kind, width in spec.widths.items() if not width):
            lines.append(f"No features, so zeros, for: {bare}. `graphspool derive` can add some.")
        return lines

    def meanings(self) -> Meanings:
        spec = self.spec
        read = [(kind, name) for kind, names in spec.features.items() for name in names]
        learnt = spec.counts if spec.learns_rows else ()
        return Meanings.of(self.graph, [(spec.node_type, spec.label), *read], learnt)

    def network(self) -> nn.Module:
        return network_for(self.spec, self.settings)

    def read_hops(self, features: kept.Kept, hops: list[int]) -> None:
        self._kept, self._read = features, kept.as_read(self.spec, hops)

    def stages(self) -> tuple[Graph, Stages]:
        settings = self.settings
        if isinstance(settings, UnsampledSettings) and self._kept is None:
            nodes = kept.nodes_to_keep(self.graph, self.spec, self.splits)
            features = kept.obtain(self.graph, self.spec, settings.hops_read[-1], nodes)
            self.read_hops(features, settings.hops_read)
        source, stages = self._kept.graph if self._kept else self.graph, {}
        for stage, labelled in self.splits.items():
            ids = self._kept.nodes.places(labelled.ids) if self._kept else labelled.ids
            stages[stage] = loader_arguments(source, self._read, settings, ids, stage == "train")
        return source, stages

    def step(self, network: Any, batch: Any, stage: str, scoring: Scoring | None) -> Step:
        logits = network(*inputs(batch, self._read))
        # Found by `input_id`, so that no batch has to read labels for all its neighbours.
        seeds = self.splits[stage][store(batch, self.spec.node_type).input_id.cpu().numpy()]
        labels = torch.from_numpy(seeds.classes).to(logits.device)
        guess = logits.argmax(1)
        if scoring is not None:
            self._add(scoring, seeds, logits.softmax(1).cpu().numpy(), guess.cpu().numpy())
        loss = nn.functional.cross_entropy(logits, labels)
        return Step(loss, len(labels), int((guess == labels).sum()))

    def owners(self) -> list[Owner]:
        return [self.spec.node_type]

    def scores(self, owner: Owner, stage: str) -> ClassScores:
        return ClassScores(self._shares, self.sizes[stage])

    def scoring(self, stage: str, is_last: bool) -> Scoring:
        scoring = super().scoring(stage, is_last)
        if not is_last and self.sizes[stage] * self.spec.classes > _EPOCH_AUC_SCORES:
            scoring.model[self.spec.node_type].has_auc = False
        return scoring

    def score(self, network: Any, scorings: dict[str, Scoring]) -> None:
        assert isinstance(self.settings, UnsampledSettings)
        parts = [self.splits[stage] for stage in scorings]
        ids = np.concatenate([part.ids for part in parts])
        starts, done = np.cumsum([0, *map(len, parts)]), 0
        trained = Trained(self.graph, self.spec, self.settings, network)
        for rows in trained.spread_scores(self.splits, ids):
            for scoring, part, start in zip(scorings.values(), parts, starts, strict=False):
                places = np.arange(max(done, start), min(done + len(rows), start + len(part)))
                self._add(scoring, part[places - start], rows[places - done])
            done += len(rows)

    def last_stages(self) -> list[str]:
        if self.scores_alone:
            return [stage for stage in ("test", "val") if stage in self.sizes]
        return super().last_stages()

    def optimizer(self, weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(weights, self.settings.lr, weight_decay=self.settings.weight_decay)

    def learning_rate(self, epochs_done: float) -> float:
        return self.settings.learning_rate(int(epochs_done))

    def class_names(self, owner: Owner) -> list[str]:
        names = self.graph.column(self.spec.label, owner).names or []
        return names if len(names) >= self.spec.classes else [*map(str, range(self.spec.classes))]

    def _add(
        self, scoring: Scoring, seeds: Labelled, chances: np.ndarray, guess: Any = None
    ) -> None:
        kind, counts = self.spec.node_type, None
        if scoring.baseline:
            counts = degrees.incoming(self.graph, kind, seeds.ids)
            scoring.baseline[kind].add(commonest(self._shares, len(seeds)), seeds.classes, counts)
        scoring.model[kind].add(chances, seeds.classes, counts, guess)
