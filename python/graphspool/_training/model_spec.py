"""What a model reads and predicts, in every task but that of one class for each node."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from .._base import Owner, RelationName

TASKS = ("classify", "regress", "link", "recommend")
#: They score pairs of nodes, and have no labels.
PAIR_TASKS = ("link", "recommend")
SPLIT_RULES = ("time", "random")


@dataclass(frozen=True)
class Target:
    """A node type or a relation for which something is predicted."""

    of: Owner
    #: How many numbers a label has.
    width: int = 0
    #: The number that stands for each class in the store, ascending. Empty if it has no classes.
    classes: tuple[int, ...] = ()
    #: Over the training part: each class's share, or each place's mean and standard deviation.
    mean: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    #: How many nodes or edges the store had.
    count: int = 0
    #: Whether a link is the same from both ends.
    symmetric: bool = False


@dataclass(frozen=True)
class Splitting:
    #: "time" or "random" for the run's own splits, "stored" for the store's, and "pairs" for
    #: held-out pairs that the store has beside its edges.
    by: str = "stored"
    #: The edge column of times, if an edge may see only earlier ones.
    time: str | None = None
    #: When validation and test start.
    starts: tuple[float, float] | None = None
    #: Whether the run's own splits took the place of stored ones.
    replaces_stored: bool = False
    aligned: bool = False


@dataclass(frozen=True)
class ModelSpec:
    """It is saved with the weights."""

    task: str
    label: str | None
    targets: tuple[Target, ...]
    splitting: Splitting
    #: The relations that the model follows.
    relations: tuple[RelationName, ...]
    #: The columns read, and their numbers in all, for each node type and relation that is read.
    features: dict[Owner, tuple[str, ...]]
    widths: dict[Owner, int]
    #: For the types whose nodes each learn a row: how many there are.
    learnt_rows: dict[str, int]
    #: How many destinations are recommended.
    top: int | None = None

    @classmethod
    def parse(cls, saved: dict[str, Any]) -> ModelSpec:
        targets = tuple(Target(**target) for target in saved["targets"])
        return replace(cls(**saved), targets=targets, splitting=Splitting(**saved["splitting"]))

    @property
    def node_types(self) -> list[str]:
        return [of for of in self.features if isinstance(of, str)]

    @property
    def target_relations(self) -> list[RelationName]:
        return [target.of for target in self.targets if not isinstance(target.of, str)]


def named(owner: Owner) -> str:
    """As the options take it."""
    return owner if isinstance(owner, str) else "___".join(owner)


def metric_name(key: str, top: int | None) -> str:
    """As people know it."""
    known = {"acc": "accuracy", "recall": f"recall@{top}", "ndcg": f"NDCG@{top}"}
    return known.get(key, key.upper())
