"""Metrics, and the counts behind a report's pictures. All add up across batches and ranks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np
import torch

from .._base import Owner

#: AUC sorts all scores. With more of them than this, it is left out.
MAX_AUC_SCORES = 1 << 25
#: A confusion matrix shows the commonest classes, and takes all others as one.
SHOWN_CLASSES = 20
#: The edges of a histogram of residuals, in standard deviations of the training labels.
RESIDUAL_EDGES = np.linspace(-4, 4, 82)
#: Degrees are grouped as 0, 1, 2 to 3, 4 to 7, and so on.
DEGREE_GROUPS = 41
_ORDER = ("acc", "f1", "rmse", "mae", "auc", "mrr", "recall", "ndcg")


class Scores:
    """Of one node type or relation."""

    #: What the score by degree is the mean of.
    by_degree_name: str

    def __init__(self) -> None:
        #: For each metric that is a mean: the sum, and the number of its terms.
        self.means: dict[str, np.ndarray] = {}
        self.counts: dict[str, np.ndarray] = {}
        #: Scores and 0/1 truths for AUC, a column for each class. A truth of -1 is unknown.
        self.ranked: list[tuple[np.ndarray, np.ndarray]] = []

    def merge(self, other: Scores) -> None:
        for own, others in ((self.means, other.means), (self.counts, other.counts)):
            for name, values in others.items():
                own[name] = own.get(name, 0) + values
        self.ranked += other.ranked

    def others(self) -> dict[str, float]:
        """The metrics that are no means."""
        if not self.ranked:
            return {}
        scores, truths = (np.concatenate(of) for of in zip(*self.ranked, strict=True))
        each = [_auc(*column) for column in zip(scores.T, truths.T, strict=True)]
        defined = [value for value in each if value is not None]
        return {"auc": fmean(defined)} if defined else {}

    def _average(self, name: str, terms: np.ndarray) -> None:
        self.means[name] = self.means.get(name, 0) + np.array([terms.sum(dtype=float), terms.size])

    def _count(self, name: str, counts: np.ndarray) -> None:
        self.counts[name] = self.counts.get(name, 0) + counts

    def _by_degree(self, degrees: np.ndarray | None, terms: np.ndarray) -> None:
        if degrees is not None:
            groups = np.frexp(degrees.astype(float))[1]
            both = [np.bincount(groups, of, DEGREE_GROUPS) for of in (terms.astype(float), None)]
            self._count("by_degree", np.stack(both))


class ClassScores(Scores):
    """One class each. With two classes, F1 and AUC are the second's, and else means over all."""

    by_degree_name = "accuracy"

    def __init__(self, shares: np.ndarray, seeds: int) -> None:
        super().__init__()
        self.classes = len(shares)
        self.shown = np.sort(np.argsort(-shares, kind="stable")[:SHOWN_CLASSES])
        self._scored = slice(1 if self.classes == 2 else 0, None)
        self.has_auc = seeds * len(shares[self._scored]) <= MAX_AUC_SCORES

    def add(
        self,
        chances: np.ndarray,
        truth: np.ndarray,
        degrees: np.ndarray | None = None,
        guess: np.ndarray | None = None,
    ) -> None:
        """`guess` is by default the likeliest class."""
        guess = chances.argmax(1) if guess is None else guess
        right = guess == truth
        self._average("acc", right)
        self._by_degree(degrees, right)
        each = (truth[right], guess, truth)
        self._count("f1", np.stack([np.bincount(of, minlength=self.classes) for of in each]))
        side = min(self.classes, SHOWN_CLASSES + 1)
        cells = np.bincount(self._place(truth) * side + self._place(guess), minlength=side**2)
        self._count("confusion", cells.reshape(side, side))
        if self.has_auc:
            is_class = truth[:, None] == np.arange(self.classes)[self._scored]
            self.ranked.append((chances[:, self._scored].copy(), is_class.view(np.int8)))

    def others(self) -> dict[str, float]:
        if "f1" not in self.counts:
            return {}
        right, guessed, actual = self.counts["f1"][:, self._scored]
        met = guessed + actual > 0
        each = 2 * right[met] / (guessed + actual)[met]
        return {"f1": float(each.mean()) if met.any() else 0.0} | super().others()

    def _place(self, classes: np.ndarray) -> np.ndarray:
        at = np.searchsorted(self.shown, classes).clip(max=len(self.shown) - 1)
        return np.where(self.shown[at] == classes, at, len(self.shown))


class FlagScores(Scores):
    """Several 0/1 labels each. Accuracy and F1 are over all answers, and AUC a mean over labels."""

    by_degree_name = "accuracy"

    def __init__(self, width: int, seeds: int) -> None:
        super().__init__()
        self.has_auc = seeds * width <= MAX_AUC_SCORES

    def add(self, chances: np.ndarray, truth: np.ndarray, degrees: np.ndarray | None) -> None:
        known, guess = ~np.isnan(truth), chances > 0.5
        right = guess == truth
        self._average("acc", right[known])
        self._by_degree(degrees, right.sum(1) / known.sum(1))
        cells = np.bincount(2 * truth[known].astype(int) + guess[known], minlength=4)
        self._count("confusion", cells.reshape(2, 2))
        if self.has_auc:
            self.ranked.append((chances.copy(), np.where(known, truth, -1).astype(np.int8)))

    def others(self) -> dict[str, float]:
        if "confusion" not in self.counts:
            return {}
        (_, false), (missed, found) = self.counts["confusion"].tolist()
        return {"f1": 2 * found / max(2 * found + false + missed, 1)} | super().others()


class NumberScores(Scores):
    by_degree_name = "mean absolute error"

    def __init__(self, spread: np.ndarray) -> None:
        super().__init__()
        self.spread = spread

    def add(self, values: np.ndarray, truth: np.ndarray, degrees: np.ndarray | None) -> None:
        known, residuals = ~np.isnan(truth), values - truth
        self._average("rmse", residuals[known] ** 2)
        self._average("mae", np.abs(residuals[known]))
        self._by_degree(degrees, np.nanmean(np.abs(residuals), 1))
        scaled = (residuals / self.spread)[known].clip(*RESIDUAL_EDGES[[0, -1]])
        self._count("residuals", np.histogram(scaled, RESIDUAL_EDGES)[0])


class LinkScores(Scores):
    by_degree_name = "mean reciprocal rank"
    #: The shares of the links that rank within each of these are counted.
    RANKS = np.arange(1, 101)

    def add_ranks(self, above: np.ndarray, tied: np.ndarray, degrees: np.ndarray | None) -> None:
        """Given how many of each link's negatives score more, and the same. A tie counts half."""
        ranks = 1 + above + tied / 2
        self._average("mrr", 1 / ranks)
        self._by_degree(degrees, 1 / ranks)
        self._count("within", np.searchsorted(np.sort(ranks), self.RANKS, "right"))

    def add_scores(self, scores: np.ndarray, are_links: bool) -> None:
        column = scores.reshape(-1, 1).copy()
        self.ranked.append((column, np.full(column.shape, are_links, np.int8)))


class TopScores(Scores):
    by_degree_name = "recall"

    def add(self, hits: np.ndarray, wanted: np.ndarray, degrees: np.ndarray | None) -> None:
        """For each source: which ranks hold one of its held-out destinations, and their number."""
        gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
        best = gains.cumsum()[np.minimum(wanted, len(gains)) - 1]
        recall = hits.cumsum(1) / wanted[:, None]
        self._average("recall", recall[:, -1])
        self._average("ndcg", hits @ gains / best)
        self._by_degree(degrees, recall[:, -1])
        self._count("within", recall.sum(0))


@dataclass
class Scoring:
    """One pass over a split."""

    model: dict[Owner, Any]
    #: The trivial baseline's. Only a run's last pass has it, and the scores by degree.
    baseline: dict[Owner, Any] = field(default_factory=dict)

    def merge(self, other: Scoring) -> None:
        for own, others in ((self.model, other.model), (self.baseline, other.baseline)):
            for owner, scores in others.items():
                own[owner].merge(scores)


def metrics(parts: Iterable[Scores]) -> dict[str, float]:
    """Means are over the seeds of all parts. F1 and AUC are means of each part's own."""
    sums: dict[str, Any] = defaultdict(float)
    for part in parts:
        others = {name: np.array([value, 1]) for name, value in part.others().items()}
        for name, pair in (part.means | others).items():
            sums[name] = sums[name] + pair
    found = {name: float(total / count) for name, (total, count) in sums.items() if count}
    if "rmse" in found:
        found["rmse"] = math.sqrt(found["rmse"])
    return {name: found[name] for name in _ORDER if name in found}


def commonest(shares: Sequence[float] | np.ndarray, count: int) -> np.ndarray:
    """The baseline's chances of the classes, the same for each of `count` seeds."""
    return np.broadcast_to(np.asarray(shares, np.float32), (count, len(shares)))


def _auc(scores: np.ndarray, truth: np.ndarray) -> float | None:
    from torchmetrics.functional.classification import binary_auroc

    scores, truth = scores[truth >= 0], truth[truth >= 0]
    if truth.all() or not truth.any():
        return None
    # torchmetrics would take scores outside 0 to 1 for logits, and its sigmoid makes ties.
    scores = scores.astype(float)
    scaled = (scores - scores.min()) / (np.ptp(scores) or 1)
    return float(
        binary_auroc(torch.from_numpy(scaled), torch.from_numpy(truth), validate_args=False)
    )
