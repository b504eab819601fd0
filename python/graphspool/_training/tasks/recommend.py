"""Each source's best new destinations."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._base import Owner, RelationName, progress
from ..model_spec import named
from ..scores import Scoring, TopScores
from . import top
from .pairs import Ends, Pairs


class Recommendations(Pairs):
    main_metric, baseline_name, sharpness = "recall", "the most popular", 8.0
    device = torch.device("cpu")

    def goal(self) -> str:
        return f"--task recommend, the top {self.spec.top} of {named(self.spec.targets[0].of)}"

    def losses(self, links: Tensor, negatives: Tensor) -> Tensor:
        """A softmax over a link and its negatives."""
        return torch.logaddexp(links, negatives.logsumexp(1)) - links

    def trivial(self, sources: np.ndarray, destinations: np.ndarray) -> Ends:
        # Of destinations that are equally popular, the first is ahead.
        scores = destinations - np.arange(len(destinations)) / len(destinations)
        return np.broadcast_to(1.0, (len(sources), 1)), scores[:, None]

    def scores(self, owner: Owner, stage: str) -> TopScores:
        return TopScores()

    def score(self, network: Any, scorings: dict[str, Scoring]) -> None:
        self.device = network.bias.device
        super().score(network, scorings)

    def blocks(self, split: str | None, count: int) -> Iterator[top.Block]:
        (relation,) = self.spec.target_relations
        with progress.bar("ranking", self.graph.num_nodes(relation[0]), "node") as bar:
            for block in top.blocks(self.graph, relation, split, count, self.settings.hidden):
                yield block
                bar.update(block.stop - block.start)

    def ranks(self, asked: int | None = None) -> int:
        """No more than there are destinations."""
        (relation,) = self.spec.target_relations
        return min(asked or self.spec.top or 1, self.graph.num_nodes(relation[2]))

    def add_scores(
        self, relation: RelationName, stage: str, rivals: list[tuple[Ends, Any]], is_last: bool
    ) -> None:
        for block in self.blocks(self.split_names[stage], self.ranks()):
            wanted = block.wanted_counts()
            if (places := np.flatnonzero(wanted)).size:
                sources = block.start + places
                degrees = self.training_degrees[relation][0][sources] if is_last else None
                for ends, scores in rivals:
                    found, _ = block.best(ends, places, self.ranks(), self.device)
                    scores.add(block.hits(places, found), wanted[places], degrees)

    def pair_seconds(self, relation: RelationName, stage: str, ends: Ends) -> float:
        started = time.perf_counter()
        for block in self.blocks(self.split_names[stage], self.ranks()):
            ready, places = time.perf_counter(), np.flatnonzero(block.wanted_counts())
            block.best(ends, places, self.ranks(), self.device)
            share = self.graph.num_nodes(relation[0]) / (block.stop - block.start)
            return ready - started + (time.perf_counter() - ready) * share
        return 0.0
