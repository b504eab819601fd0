"""Numbers or flags of nodes, and any labels of edges."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import Owner, RelationName, warn
from ..._graph import Graph, inner_graph
from .. import degrees
from ..batches import store
from ..model_spec import ModelSpec, named
from ..scores import Scoring
from ..settings import Settings
from .base import Stages, Step
from .edge_splits import hidden_for
from .encoder import Encoder, Rows
from .label_forms import Classes, Form, form_of, known_rows
from .modelled import Modelled
from .sampling import SeedEdges, label_sources
from .scaling import sample


class Predictor(nn.Module):
    """The encoder, and a perceptron for each target."""

    def __init__(self, encoder: Encoder, forms: dict[Owner, Form], settings: Settings) -> None:
        super().__init__()
        self.encoder, self.targets, hidden = encoder, list(forms), settings.hidden
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(
                    hidden if isinstance(of, str) else 3 * hidden + encoder.spec.widths[of], hidden
                ),
                nn.ReLU(),
                nn.Dropout(settings.dropout),
                nn.Linear(hidden, form.outputs),
            )
            for of, form in forms.items()
        )

    def of_nodes(self, rows: Tensor) -> Tensor:
        return self.heads[0](self.encoder.between(rows))

    def of_edges(self, x: Rows, relation: RelationName, seeds: SeedEdges) -> Tensor:
        sources, destinations = x[relation[0]][seeds.sources], x[relation[2]][seeds.destinations]
        own = self.encoder.scaler(relation)(seeds.features, len(sources))
        rows = torch.cat([sources, destinations, sources * destinations, own], 1)
        return self.heads[self.targets.index(relation)](rows)


class _Labelled(Modelled):
    def __init__(
        self, graph: Graph, spec: ModelSpec, settings: Settings, sizes: dict[str, int]
    ) -> None:
        super().__init__(graph, spec, settings, sizes)
        self.forms = {target.of: form_of(spec.task, target) for target in spec.targets}
        first = next(iter(self.forms.values()))
        self.main_metric, self.baseline_name = first.main_metric, first.baseline_name

    def untrained(self) -> Predictor:
        sources = label_sources(self.graph, self.spec)
        labels = {relation: self.forms[target] for relation, target in sources.items()}
        return Predictor(Encoder(self.spec, self.settings, labels), self.forms, self.settings)

    def goal(self) -> str:
        return f"--task {self.name}, for {self.spec.label!r} of {', '.join(map(named, self.forms))}"

    def scores(self, owner: Owner, stage: str) -> Any:
        return self.forms[owner].scores(self.sizes[stage])

    def merit(self, loss: float | None, metrics: dict[str, float]) -> float:
        """Accuracy hardly moves where one class is rare, and errors may be in several units."""
        assert loss is not None
        return -loss

    def class_names(self, owner: Owner) -> list[str]:
        form, columns = self.forms[owner], self.graph.columns(owner)
        if not isinstance(form, Classes):
            return []
        names = self.spec.label in columns and self.graph.column(str(self.spec.label), owner).names
        known = dict(enumerate(names or []))
        return [known.get(number, str(number)) for number in form.target.classes]

    def outcomes(
        self, network: Any, batch: Any, stage: str
    ) -> Iterator[tuple[Owner, Tensor, Tensor, Tensor]]:
        """For each target: the model's outputs, the truths, and a node to show the degree of."""
        raise NotImplementedError

    def degrees_of(self, owner: Owner, ids: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def step(self, network: Any, batch: Any, stage: str, scoring: Scoring | None) -> Step:
        losses = []
        for owner, out, truth, nodes in self.outcomes(network, batch, stage):
            form = self.forms[owner]
            known = form.is_known(truth)
            out, truth = out[known], truth[known]
            losses.append(form.losses(out, truth))
            if scoring is not None and len(truth):
                truths, counts = truth.cpu().numpy(), None
                if scoring.baseline:
                    counts = self.degrees_of(owner, nodes[known].cpu().numpy())
                    scoring.baseline[owner].add(form.trivial(len(truths)), truths, counts)
                scoring.model[owner].add(form.scored(out), truths, counts)
        each = torch.cat(losses)
        return Step(each.sum() / max(len(each), 1), len(each))

    def network(self) -> nn.Module:
        for owner, ids in self.trained_ids().items():
            if owner in self.forms and self.spec.features[owner]:
                self._warn_of_copies(owner, ids)
        return super().network()

    def _warn_of_copies(self, owner: Owner, ids: np.ndarray) -> None:
        names, target = self.spec.features[owner], self.forms[owner].target
        rows = sample(self.graph, owner, [*names, str(self.spec.label)], ids).astype(np.float32)
        rows, labels = np.split(rows, [-target.width], 1)
        for label in labels.T:
            known = np.isfinite(label)
            copies = np.flatnonzero((rows[known] == label[known, None]).all(0))
            if copies.size and known.sum() >= 50 and np.ptp(label[known]):
                warn(
                    f"feature {copies[0] + 1} of {named(owner)} equals the label, so the scores "
                    "will be too good. Import the graph without it, or name others with --features."
                )


class NodeLabels(_Labelled):
    def __init__(
        self, graph: Graph, spec: ModelSpec, settings: Settings, splits: dict[str, np.ndarray]
    ) -> None:
        """`splits` has the nodes of each stage that have a label."""
        super().__init__(graph, spec, settings, {stage: len(ids) for stage, ids in splits.items()})
        self.splits, self.node_type = splits, str(spec.targets[0].of)

    @cached_property
    def _truths(self) -> dict[str, Tensor]:
        """Held, so that no batch has to read labels for all its neighbours."""
        column = self.graph.column(str(self.spec.label), self.node_type)
        form = self.forms[self.node_type]
        return {stage: known_rows(form, column, ids)[1] for stage, ids in self.splits.items()}

    def trained_ids(self) -> dict[Owner, np.ndarray]:
        return {self.node_type: self.splits["train"]}

    def arguments(
        self, ids: np.ndarray, training: bool, hidden: list[str] | None
    ) -> dict[str, Any]:
        hidden = hidden_for(self.graph, "train") if hidden is None else hidden
        size = self.settings.batch_size if training else self.settings.eval_batch(len(ids))
        seeds = {"input_nodes": (self.node_type, ids), "batch_size": size}
        return self.sampler.arguments(training, hidden, by_time=False) | seeds

    def stages(self) -> tuple[Graph, Stages]:
        splits = self.splits.items()
        return self.sampler.graph, {s: self.arguments(ids, s == "train", None) for s, ids in splits}

    def embed(self, network: Predictor, batch: Any) -> Tensor:
        return network.encoder(self.sampler.subgraph(batch))[self.node_type]

    def outcomes(
        self, network: Any, batch: Any, stage: str
    ) -> Iterator[tuple[Owner, Tensor, Tensor, Tensor]]:
        out, fields = network.of_nodes(self.embed(network, batch)), store(batch, self.node_type)
        truth = self._truths[stage][fields.input_id.cpu()].to(out.device)
        yield self.node_type, out, truth, fields.n_id[: len(out)]

    def degrees_of(self, owner: Owner, ids: np.ndarray) -> np.ndarray:
        return degrees.incoming(self.graph, self.node_type, ids)


class EdgeLabels(_Labelled):
    def arguments(self, split: str | None, training: bool, hidden: list[str]) -> dict[str, Any]:
        arguments = self.sampler.link_arguments(split, training, hidden)
        size = self.settings.batch_size
        if not training:
            size = self.settings.eval_batch(self.count(split, self.spec.target_relations[0]))
        return arguments | {"batch_size": size}

    def count(self, split: str | None, relation: RelationName) -> int:
        if split is None:
            return self.graph.num_edges(relation)
        return inner_graph(self.graph).split_size(split, relation)

    def stages(self) -> tuple[Graph, Stages]:
        names = {stage: self.split_names[stage] for stage in self.sizes}
        return self.sampler.graph, {
            stage: self.arguments(name, stage == "train", hidden_for(self.graph, name))
            for stage, name in names.items()
        }

    def outcomes(
        self, network: Any, batch: Any, stage: str
    ) -> Iterator[tuple[Owner, Tensor, Tensor, Tensor]]:
        subgraph = self.sampler.subgraph(batch)
        x = network.encoder(subgraph)
        for relation in self.spec.target_relations:
            seeds = self.sampler.seed_edges(batch, relation)
            assert seeds.labels is not None
            out, truth = (
                network.of_edges(x, relation, seeds),
                self.forms[relation].truth(seeds.labels),
            )
            yield relation, out, truth, subgraph.ids[relation[0]][seeds.sources]

    @cached_property
    def _source_degrees(self) -> dict[Owner, np.ndarray]:
        hidden = hidden_for(self.graph, "train")
        return {of: degrees.of_ends(self.graph, of, hidden)[0] for of in self.spec.target_relations}

    def degrees_of(self, owner: Owner, ids: np.ndarray) -> np.ndarray:
        return self._source_degrees[owner][ids]
