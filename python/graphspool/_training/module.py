"""The Lightning module: steps, scores, and the best weights so far. The task does the rest."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from .._base import InputError
from .runs import description
from .scores import Scoring, metrics
from .tasks.base import Task


@dataclass(frozen=True)
class Result:
    """Of a whole pass, over all ranks."""

    loss: float | None
    metrics: dict[str, float]
    scoring: Scoring | None = None

    @classmethod
    def of(cls, scoring: Scoring, loss: float | None = None) -> "Result":
        return cls(loss, metrics(scoring.model.values()), scoring)

    def figures(self, stage: str) -> dict[str, float]:
        own = self.metrics if self.loss is None else {"loss": self.loss, **self.metrics}
        return {f"{stage}_{name}": value for name, value in own.items()}


class Learner(LightningModule):
    def __init__(self, task: Task, options: dict[str, Any]) -> None:
        super().__init__()
        self.task, self.settings, self.options = task, task.settings, options
        self.network, self.meanings = task.network(), task.meanings()
        #: This rank's summed loss, right answers and seeds, in the current pass of each stage.
        self.sums = {stage: np.zeros(3) for stage in task.sizes}
        self._scoring: Scoring | None = None
        #: Of the last whole pass of each stage.
        self.results: dict[str, Result] = {}
        #: The figures of each epoch.
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Any] = {}
        #: Whether the training is over, and the best weights are being scored.
        self.is_trained = False

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.task.optimizer(self.parameters())

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout and the learning rate follow from the position, so a resumed run has the same.
        position = [self.settings.seed, self.global_step, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        done = self.current_epoch + batch_idx / self.trainer.num_training_batches
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.task.learning_rate(done)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step("train", batch)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._step("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._step("test", batch)

    def on_validation_epoch_start(self) -> None:
        self._scoring = self.task.scoring("val", self.is_trained)

    def on_test_epoch_start(self) -> None:
        self._scoring = self.task.scoring("test", self.is_trained)

    def on_validation_epoch_end(self) -> None:
        self._close("val")

    def on_test_epoch_end(self) -> None:
        self._close("test")

    def close_epoch(self) -> bool:
        """Score the epoch, and keep the weights if they are the best. With no val, the last are."""
        self._close("train")
        if "val" in self.task.sizes and not self.trainer.val_dataloaders:
            if self.trainer.is_global_zero:
                self.score_alone(["val"])
            own: Any = self.results.get("val")
            self.results["val"] = self.trainer.strategy.broadcast(own)
        self.history.append({"epoch": self.current_epoch + 1})
        for stage, result in self.results.items():
            self.history[-1] |= result.figures(stage)
        val = self.results.get("val")
        merit = val and self.task.merit(val.loss, val.metrics)
        # Version 1 of a checkpoint has only the accuracy.
        best = self.best.get("merit", self.best.get("val_acc"))
        if merit is not None and best is not None and merit <= best:
            return False
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        # Ranks differ in their batch norms' statistics, and the first one's are saved.
        weights = self.trainer.strategy.broadcast(weights)
        self.best = {"epoch": self.current_epoch + 1, "merit": merit, "val": val and val.metrics}
        self.best["weights"] = weights
        return True

    def score_alone(self, stages: list[str]) -> None:
        scorings = {stage: self.task.scoring(stage, self.is_trained) for stage in stages}
        with torch.no_grad():
            self.task.score(self.network.eval(), scorings)
        self.network.train()
        self.results |= {stage: Result.of(scoring) for stage, scoring in scorings.items()}

    def description(self) -> dict[str, Any]:
        return description(self.task.spec, self.settings, self.meanings, self.options, self.best)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        so_far = {"sums": self.sums["train"].tolist(), "history": self.history}
        checkpoint["graphspool"] = self.description() | so_far

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["graphspool"]
        self.best, self.history = saved["best"], saved.get("history", [])
        if self.trainer.is_global_zero:
            self.sums["train"][:] = saved["sums"]

    def _step(self, stage: str, batch: Any) -> Tensor:
        step = self.task.step(
            self.network, batch, stage, None if stage == "train" else self._scoring
        )
        if not math.isfinite(value := step.loss.item()):
            raise InputError(
                f"the {stage} loss is {value} in epoch {self.current_epoch + 1}. Look for NaN or "
                "huge values in the features (`graphspool derive` can scale them), or lower --lr."
            )
        self.sums[stage] += (value * step.seeds, step.right, step.seeds)
        return step.loss

    def _close(self, stage: str) -> None:
        ranks = [(self.sums[stage], None if stage == "train" else self._scoring)]
        if self.trainer.world_size > 1:
            own, ranks = ranks[0], ranks * self.trainer.world_size
            torch.distributed.all_gather_object(ranks, own)
        loss, right, seeds = np.sum([sums for sums, _ in ranks], axis=0).tolist()
        first, *others = (scoring for _, scoring in ranks)
        if first is None:
            accuracy = {"acc": right / seeds} if self.task.counts_right else {}
            self.results[stage] = Result(loss / max(seeds, 1), accuracy)
        else:
            for other in filter(None, others):
                first.merge(other)
            self.results[stage] = Result.of(first, loss / max(seeds, 1))
        self.sums[stage][:] = 0
