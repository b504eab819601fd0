"""The three forms of a label: one class, several 0/1 flags, or numbers."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..._base import InputError, progress, to_numbers
from ..._graph import Column, inner_column
from ..model_spec import Target
from ..scores import ClassScores, FlagScores, NumberScores, commonest

#: With more, a column is more likely ids or amounts than classes.
MAX_CLASSES = 1 << 16
#: Whole numbers are taken for classes only below this.
LIKELY_CLASSES = 50
#: With more classes, the labels of other edges are not shown to a model.
_MOST_SHOWN_CLASSES = 256


class Form(ABC):
    main_metric: str
    baseline_name: str
    #: The column that `predict` writes.
    answer_name: str
    #: The widths of a model's output, and of another edge's label as its input.
    outputs: int
    inputs: int

    def __init__(self, target: Target) -> None:
        self.target = target

    def truth(self, rows: Tensor) -> Tensor:
        """From a column's rows."""
        values = rows.reshape(len(rows), self.target.width).double()
        return values.nan_to_num(math.nan, math.nan, math.nan)

    def is_known(self, truth: Tensor) -> Tensor:
        return ~truth.isnan().all(1)

    @abstractmethod
    def as_input(self, truth: Tensor) -> Tensor:
        """Zeros where it is unknown."""

    @abstractmethod
    def losses(self, out: Tensor, truth: Tensor) -> Tensor:
        """One for each row, all of which are known."""

    @abstractmethod
    def scored(self, out: Tensor) -> np.ndarray:
        """Chances, or numbers in the user's units."""

    @abstractmethod
    def answers(self, scored: np.ndarray) -> np.ndarray:
        """As the store's column would hold them."""

    @abstractmethod
    def scores(self, seeds: int) -> Any: ...

    def trivial(self, count: int) -> np.ndarray:
        return np.broadcast_to(self.target.mean, (count, self.outputs))

    def _flat(self, rows: np.ndarray) -> np.ndarray:
        return rows[:, 0] if self.target.width == 1 else rows


class Classes(Form):
    main_metric, baseline_name, answer_name = "acc", "the commonest class", "class"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.outputs = len(target.classes)
        self.inputs = self.outputs if self.outputs <= _MOST_SHOWN_CLASSES else 0
        self._classes = torch.tensor(target.classes, dtype=torch.float64)

    def truth(self, rows: Tensor) -> Tensor:
        """Each class's place among the known ones, or -1."""
        values, classes = super().truth(rows)[:, 0].contiguous(), self._classes.to(rows.device)
        places = torch.searchsorted(classes, values).clamp(max=self.outputs - 1)
        return torch.where(classes[places] == values, places, -1)

    def is_known(self, truth: Tensor) -> Tensor:
        return truth >= 0

    def as_input(self, truth: Tensor) -> Tensor:
        return (truth[:, None] == torch.arange(self.inputs, device=truth.device)).float()

    def losses(self, out: Tensor, truth: Tensor) -> Tensor:
        return functional.cross_entropy(out, truth, reduction="none")

    def scored(self, out: Tensor) -> np.ndarray:
        return out.softmax(1).cpu().numpy()

    def answers(self, scored: np.ndarray) -> np.ndarray:
        return np.array(self.target.classes, np.int64)[scored.argmax(1)]

    def scores(self, seeds: int) -> ClassScores:
        return ClassScores(np.array(self.target.mean), seeds)

    def trivial(self, count: int) -> np.ndarray:
        return commonest(self.target.mean, count)


class Flags(Form):
    main_metric, baseline_name, answer_name = "f1", "each label's commoner value", "class"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.outputs = self.inputs = target.width

    def as_input(self, truth: Tensor) -> Tensor:
        return (2 * truth - 1).nan_to_num().float()

    def losses(self, out: Tensor, truth: Tensor) -> Tensor:
        each = functional.binary_cross_entropy_with_logits(
            out, truth.nan_to_num().float(), reduction="none"
        )
        return _mean_where_known(each, truth)

    def scored(self, out: Tensor) -> np.ndarray:
        return out.sigmoid().cpu().numpy()

    def answers(self, scored: np.ndarray) -> np.ndarray:
        return (scored > 0.5).astype(np.int64)

    def scores(self, seeds: int) -> FlagScores:
        return FlagScores(self.target.width, seeds)


class Numbers(Form):
    main_metric, baseline_name, answer_name = "rmse", "the training mean", "value"

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.outputs, self.inputs = target.width, target.width + 1
        self._scaling = torch.tensor([target.mean, target.spread], dtype=torch.float64)

    def as_input(self, truth: Tensor) -> Tensor:
        return torch.cat([self._scaled(truth), self.is_known(truth)[:, None]], 1)

    def losses(self, out: Tensor, truth: Tensor) -> Tensor:
        return _mean_where_known((out - self._scaled(truth)).square(), truth)

    def scored(self, out: Tensor) -> np.ndarray:
        mean, spread = self._scaling
        return (out.cpu().double() * spread + mean).numpy()

    def answers(self, scored: np.ndarray) -> np.ndarray:
        return self._flat(scored)

    def scores(self, seeds: int) -> NumberScores:
        return NumberScores(np.array(self.target.spread))

    def _scaled(self, truth: Tensor) -> Tensor:
        mean, spread = self._scaling.to(truth.device)
        return ((truth - mean) / spread).nan_to_num().float()


def form_of(task: str, target: Target) -> Form:
    return Numbers(target) if task == "regress" else (Classes if target.classes else Flags)(target)


def likely_task(column: Column) -> str:
    """For labels whose task was not given."""
    width = math.prod(column.shape[1:])
    if column.dtype == bool or (column.names and width == 1):
        return "classify"
    for rows in _numbers(column):
        values = rows[~np.isnan(rows)]
        if not np.isin(values, [0, 1] if width > 1 else range(-1, LIKELY_CLASSES)).all():
            return "regress"
    return "classify"


def unfitted(task: str, target: Target, column: Column) -> Target:
    """With the form of the labels, and no statistics yet."""
    label, width = inner_column(column).label, math.prod(column.shape[1:])
    target = replace(target, width=width, mean=(0.0,) * width, spread=(1.0,) * width)
    if not width:
        raise InputError(f"{label} has no numbers in a row. Choose another with --label.")
    if task == "regress":
        if column.names and width == 1 and column.dtype.kind in "iu":
            raise InputError(f"{label} holds numbered words, not amounts. Use --task classify.")
        return target
    found = np.empty(0)
    for rows in _numbers(column):
        found = np.union1d(found, rows[np.isfinite(rows)])
        odd = found[found != np.floor(found) if width == 1 else (found != 0) & (found != 1)]
        if odd.size or len(found) > MAX_CLASSES:
            form = "no class number" if width == 1 else f"not 0 or 1, in a row of {width}"
            cause = f"{odd[0]:g}, which is {form}" if odd.size else f"over {MAX_CLASSES:,} classes"
            raise InputError(f"{label} holds {cause}. Use --task regress, or another --label.")
    if width > 1:
        return target
    # The importer writes -1 for an empty class. Beside lower numbers, or only 1, it is a class.
    if found[:1].tolist() == [-1] and (column.names or found.tolist() != [-1, 1]):
        found = found[1:]
    if len(found) < 2:
        raise InputError(f"{label} has fewer than two classes. Choose another with --label.")
    return replace(target, classes=tuple(map(int, found)))


def known_rows(form: Form, column: Column, ids: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Those of `ids` that have a label, and their truths."""
    truth = form.truth(torch.from_numpy(to_numbers(column[ids]).astype(np.float64)))
    is_known = form.is_known(truth)
    return ids[is_known.numpy()], truth[is_known]


def fitted(form: Form, truths: Iterator[Tensor]) -> Target:
    """With the statistics of the training labels."""
    target = form.target
    if target.classes:
        counts = np.zeros(len(target.classes))
        for truth in truths:
            counts += np.bincount(truth.numpy(), minlength=len(counts))
        return replace(target, mean=tuple((counts / max(counts.sum(), 1)).tolist()), spread=())
    count, mean, squares = np.zeros((3, target.width))
    for rows in (truth.numpy() for truth in truths):
        # Chan's update, since labels such as times are large beside their spread.
        own = (~np.isnan(rows)).sum(0)
        middle = np.nansum(rows, 0) / own.clip(1)
        gap, total = middle - mean, (count + own).clip(1)
        squares += np.nansum((rows - middle) ** 2, 0) + gap**2 * count * own / total
        mean += gap * own / total
        count += own
    spread = np.sqrt(squares / count.clip(1))
    spread = np.where(spread > 0, spread, 1)
    return replace(target, mean=tuple(mean.tolist()), spread=tuple(spread.tolist()))


def has_gaps(column: Column) -> bool:
    """Whether it holds NaN or an infinity."""
    with progress.bar("looking for missing values", len(column), "row") as bar:
        for rows in inner_column(column).chunks():
            if not np.isfinite(to_numbers(rows)).all():
                return True
            bar.update(len(rows))
    return False


def _numbers(column: Column) -> Iterator[np.ndarray]:
    for rows in inner_column(column).chunks(32 * math.prod(column.shape[1:])):
        yield to_numbers(rows).astype(np.float64)


def _mean_where_known(each: Tensor, truth: Tensor) -> Tensor:
    known = ~truth.isnan()
    return (each * known).sum(1) / known.sum(1)
