"""What links and recommendations share: a pair's score is the cosine of its ends' rows."""

from __future__ import annotations

import math
import time
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._base import Owner, RelationName, progress
from ..._graph import Graph, inner_graph
from ..._jobs import new_matrix
from ...pyg import NeighborLoader
from .. import degrees
from ..batches import store
from ..model_spec import ModelSpec
from ..scores import Scoring
from ..settings import Settings
from .base import Stages, Step
from .edge_splits import hidden_for
from .encoder import Encoder
from .lightgcn import LightGCN
from .modelled import Modelled

#: The rows of all sources and of all destinations. They are indexed as numpy's arrays are.
Ends = tuple[Any, Any]
#: Each link of a batch is compared with so many of the batch's negatives.
_SHARED_NEGATIVES = 1024
#: Rows are held in memory if they take no more than this part of the budget.
_HELD_SHARE = 1 / 16
_TIMED_BATCHES = 4


class Matcher(nn.Module):
    def __init__(self, spec: ModelSpec, settings: Settings, sharpness: float) -> None:
        super().__init__()
        is_light, hidden = settings.model == "lightgcn", settings.hidden
        self.encoder = LightGCN(spec, settings) if is_light else Encoder(spec, settings, {})
        self.relations, self.sharpness = spec.target_relations, sharpness
        #: A directed relation's sources get a map, or a link would score as its reverse does.
        self.maps = nn.ModuleList(
            nn.Identity() if is_light or target.symmetric else nn.Linear(hidden, hidden, bias=False)
            for target in spec.targets
        )
        for source_map in self.maps:
            if isinstance(source_map, nn.Linear):
                nn.init.eye_(source_map.weight)
        self.bias = nn.Parameter(torch.full([len(spec.targets)], -sharpness / 2))

    def end(self, rows: Tensor, relation: RelationName, is_source: bool) -> Tensor:
        rows = self.maps[self.relations.index(relation)](rows) if is_source else rows
        return nn.functional.normalize(rows, dim=1)

    def logits(self, cosines: Tensor, relation: RelationName) -> Tensor:
        return self.sharpness * cosines + self.bias[self.relations.index(relation)]


class Pairs(Modelled):
    """A split is scored from one row for each node, so a negative costs a look-up and no sample."""

    scores_alone = True
    #: What a cosine is multiplied by, in the loss.
    sharpness: float

    @abstractmethod
    def losses(self, links: Tensor, negatives: Tensor) -> Tensor:
        """From the logits of each link, and a row of logits of its negatives."""

    @abstractmethod
    def trivial(self, sources: np.ndarray, destinations: np.ndarray) -> Ends:
        """The baseline's rows, given the training degrees."""

    @abstractmethod
    def add_scores(
        self, relation: RelationName, stage: str, rivals: list[tuple[Ends, Any]], is_last: bool
    ) -> None:
        """`rivals` are the model, and perhaps the baseline, each with its `Scores`."""

    @abstractmethod
    def pair_seconds(self, relation: RelationName, stage: str, ends: Ends) -> float:
        """How long `add_scores` would take for one rival."""

    def untrained(self) -> Matcher:
        return Matcher(self.spec, self.settings, self.sharpness)

    def stages(self) -> tuple[Graph, Stages]:
        split = None if self.spec.splitting.by == "pairs" else "train"
        arguments = self.sampler.link_arguments(split, True, hidden_for(self.graph, "train"))
        arguments |= {"neg_sampling": "triplet", "batch_size": self.settings.batch_size}
        return self.sampler.graph, {"train": arguments}

    @cached_property
    def training_degrees(self) -> dict[Owner, tuple[np.ndarray, np.ndarray]]:
        hidden = hidden_for(self.graph, "train")
        return {of: degrees.of_ends(self.graph, of, hidden) for of in self.spec.target_relations}

    def step(self, network: Any, batch: Any, stage: str, scoring: Scoring | None) -> Step:
        if isinstance(network.encoder, LightGCN):
            network.encoder.degrees = self.training_degrees[self.spec.targets[0].of]
        x, losses = network.encoder(self.sampler.subgraph(batch)), []
        for relation in self.spec.target_relations:
            places = zip(relation[:1] + relation[2:] * 2, _triplets(batch, relation), strict=True)
            sources, links, negatives = (
                network.end(x[kind][at.reshape(-1)], relation, is_source=not end)
                for end, (kind, at) in enumerate(places)
            )
            if self.sampler.is_temporal:  # another link's negative has seen another past
                against = (sources * negatives).sum(1, keepdim=True)
            else:
                against = sources @ negatives[:_SHARED_NEGATIVES].T
            both = (network.logits(of, relation) for of in ((sources * links).sum(1), against))
            losses.append(self.losses(*both))
        each = torch.cat(losses)
        return Step(each.mean(), len(each))

    def score(self, network: Any, scorings: dict[str, Scoring]) -> None:
        for stage, scoring in scorings.items():
            split = self.split_names.get(stage, stage)
            ends = self.embed(network, hidden_for(self.graph, split), self.start_of(split))
            for relation in self.spec.target_relations:
                rivals = [(ends[relation], scoring.model[relation])]
                if scoring.baseline:
                    trivial = self.trivial(*self.training_degrees[relation])
                    rivals.append((trivial, scoring.baseline[relation]))
                self.add_scores(relation, stage, rivals, bool(scoring.baseline))

    def start_of(self, split: str | None) -> float | None:
        """The time from which a split's nodes may see nothing."""
        starts = dict(zip(("val", "test"), self.spec.splitting.starts or (), strict=False))
        found = [starts.get(stage) for stage, name in self.split_names.items() if name == split]
        return found[0] if found and found[0] != math.inf else None

    @torch.no_grad()
    def embed(
        self, network: Matcher, hidden: list[str], before: float | None
    ) -> dict[RelationName, Ends]:
        """A row for each node, at each end of each target relation."""
        inner, relations = inner_graph(self.graph), self.spec.target_relations
        if isinstance(network.encoder, LightGCN):
            network.encoder.degrees = degrees.of_ends(self.graph, relations[0], hidden)
        found: dict[tuple[RelationName, bool], Any] = {}
        for kind in dict.fromkeys(kind for of in relations for kind in of[::2]):
            shape = (self.graph.num_nodes(kind), self.settings.hidden)
            uses = [(of, not end) for of in relations for end in (0, 2) if of[end] == kind]
            with ExitStack() as files, progress.bar(f"embedding {kind}", shape[0], "node") as bar:
                writers = [files.enter_context(new_matrix(inner, shape, "float32")) for _ in uses]
                for rows in self._rows(network, kind, hidden, before):
                    for writer, use in zip(writers, uses, strict=True):
                        writer.append(network.end(rows, *use).cpu().numpy())
                    bar.update(len(rows))
            for writer, use in zip(writers, uses, strict=True):
                found[use] = writer.matrix.rows
        if sum(rows.nbytes for rows in found.values()) <= self._held_bytes():
            found = {use: rows[:] for use, rows in found.items()}
        return {of: (found[of, True], found[of, False]) for of in relations}

    @torch.no_grad()
    def scoring_seconds(self, network: Any, stage: str) -> float:
        split, relations = self.split_names.get(stage, stage), self.spec.target_relations
        seconds, width = 0.0, self.settings.hidden
        for kind in dict.fromkeys(kind for of in relations for kind in of[::2]):
            batches = self._rows(network, kind, hidden_for(self.graph, split), self.start_of(split))
            started, first = time.perf_counter(), len(next(batches))
            ready = time.perf_counter()
            later = sum(map(len, islice(batches, _TIMED_BATCHES)))
            left = self.graph.num_nodes(kind) - first
            seconds += ready - started + (time.perf_counter() - ready) * left / max(later, 1)
        for relation in relations:
            row = np.linspace(0, 1, width, dtype=np.float32)
            ends = (np.broadcast_to(row, (self.graph.num_nodes(of), width)) for of in relation[::2])
            seconds += self.pair_seconds(relation, stage, (next(ends), next(ends)))
        return seconds

    def _held_bytes(self) -> float:
        return _HELD_SHARE * inner_graph(self.graph).store.engine.memory_bytes

    def _rows(
        self, network: Matcher, kind: str, hidden: list[str], before: float | None
    ) -> Iterator[Tensor]:
        arguments = self.sampler.arguments(False, hidden, by_time=before is not None)
        if "time_attr" in arguments:
            arguments["input_time"] = np.full(self.graph.num_nodes(kind), before)
        size, device = self.settings.eval_batch_size, network.bias.device
        arguments |= {"input_nodes": (kind, None), "batch_size": size, "epochs": 1}
        for batch in NeighborLoader(self.sampler.graph, **arguments):
            yield network.encoder(self.sampler.subgraph(batch.to(device)))[kind]


def _triplets(batch: Any, relation: RelationName) -> tuple[Tensor, Tensor, Tensor]:
    """The places of the sources, of their destinations, and of the negatives."""
    sources = destinations = store(batch, relation)
    if "src_index" not in sources:  # PyG keeps those of a lone relation with the nodes
        sources, destinations = (store(batch, kind) for kind in relation[::2])
    return sources.src_index, destinations.dst_pos_index, destinations.dst_neg_index


def products(ends: Ends, sources: np.ndarray, destinations: np.ndarray) -> np.ndarray:
    """Of each source's row with those of its row of destinations."""
    left, right = (
        np.array(rows[ids]) for rows, ids in ((ends[0], sources), (ends[1], destinations))
    )
    return np.einsum("ij,ikj->ik", left, right)
