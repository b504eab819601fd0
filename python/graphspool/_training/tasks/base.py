"""What the trainer asks of a task."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..._base import Owner
from ..._graph import Graph
from ..meanings import Meanings
from ..scores import Scoring
from ..settings import Settings

#: A loader's arguments, for each of "train", "val" and "test" that is sampled in batches.
Stages = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Step:
    #: The mean over the seeds that have a label.
    loss: Tensor
    seeds: int
    #: How many got their class, if the task counts that.
    right: int = 0


class Task(ABC):
    """A task on one graph, with its settings."""

    graph: Graph
    spec: Any
    settings: Settings
    #: One of `TASKS`.
    name: str
    #: The seeds of each of "train", "val" and "test" that has some with a label.
    sizes: dict[str, int]
    #: The metric on an epoch's line.
    main_metric: str
    #: The trivial baseline, in words.
    baseline_name: str
    #: How its edges are split, if it predicts for edges.
    split_by: str | None = None
    #: Whether its steps count right answers.
    counts_right = False
    #: Whether a step may leave some weights out.
    has_unused_weights = True
    #: Whether the best weights are scored by `score`, on rank 0, in place of a loader's steps.
    scores_alone = False

    @abstractmethod
    def introduction(self, start: str) -> list[str]:
        """What the user is told at the start."""

    @abstractmethod
    def meanings(self) -> Meanings: ...

    @abstractmethod
    def network(self) -> nn.Module:
        """A new one."""

    @abstractmethod
    def stages(self) -> tuple[Graph, Stages]:
        """The graph that the batches come from, and its loaders."""

    @abstractmethod
    def step(self, network: Any, batch: Any, stage: str, scoring: Scoring | None) -> Step: ...

    @abstractmethod
    def scores(self, owner: Owner, stage: str) -> Any:
        """Empty ones."""

    @abstractmethod
    def owners(self) -> list[Owner]:
        """The node type or the relations that it predicts for."""

    def scoring(self, stage: str, is_last: bool) -> Scoring:
        both = ({of: self.scores(of, stage) for of in self.owners()} for _ in range(1 + is_last))
        return Scoring(*both)

    def score(self, network: Any, scorings: dict[str, Scoring]) -> None:
        """Score these stages without a loader of their seeds."""
        raise NotImplementedError

    def scoring_seconds(self, network: Any, stage: str) -> float:
        """How long `score` would take, if it scores every epoch."""
        raise NotImplementedError

    def last_stages(self) -> list[str]:
        """Those on which the best weights are scored at the end."""
        there: list[str] = [stage for stage in ("test", "val") if stage in self.sizes]
        return there[:1]

    def merit(self, loss: float | None, metrics: dict[str, float]) -> float:
        """Of an epoch, given its validation. The weights with the highest are kept."""
        return metrics.get(self.main_metric, 0.0)

    def optimizer(self, weights: Iterable[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(weights, self.settings.lr, weight_decay=self.settings.weight_decay)

    def learning_rate(self, epochs_done: float) -> float:
        return self.settings.lr * (1 + math.cos(math.pi * epochs_done / self.settings.epochs)) / 2

    def class_names(self, owner: Owner) -> list[str]:
        return []
