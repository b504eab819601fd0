"""The Lightning module: steps, scores, and the best weights so far."""

import math
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from .._base import InputError
from .batches import inputs, store
from .labels import Labelled
from .runs import description
from .settings import Settings, UnsampledSettings
from .task import Task
from .unsampled.kept import as_read
from .unsampled.networks import network_for


class Classifier(LightningModule):
    def __init__(self, task: Task, settings: Settings, splits: dict[str, Labelled]) -> None:
        super().__init__()
        self.task, self.settings = task, settings
        self.network = network_for(task, settings)
        #: The task in terms of the graph that the batches come from.
        self.read = task
        if isinstance(settings, UnsampledSettings):
            self.read = as_read(task, settings.hops_read)
        # Found by `input_id`, so that no batch has to read labels for all its neighbours.
        self.labels = {stage: torch.from_numpy(nodes.classes) for stage, nodes in splits.items()}
        #: This rank's summed loss, right answers and seeds, in the current pass of each stage.
        self.sums = {stage: np.zeros(3) for stage in splits}
        #: Loss and accuracy over all ranks, in the last whole pass of each stage.
        self.scores: dict[str, tuple[float, float]] = {}
        self.best: dict[str, Any] = {}

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.settings
        return torch.optim.Adam(self.parameters(), settings.lr, weight_decay=settings.weight_decay)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout and the learning rate follow from the position, so a resumed run has the same.
        position = [self.settings.seed, self.global_step, self.global_rank]
        torch.manual_seed(int(np.random.SeedSequence(position).generate_state(1)[0]))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.settings.learning_rate(self.current_epoch)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step("train", batch)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._step("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._step("test", batch)

    def on_validation_epoch_end(self) -> None:
        self._close("val")

    def on_test_epoch_end(self) -> None:
        self._close("test")

    def close_epoch(self) -> bool:
        """Score the epoch, and keep the weights if they are the best. With no val, the last are."""
        self._close("train")
        accuracy = self.scores["val"][1] if "val" in self.scores else None
        if accuracy is not None and self.best and accuracy <= self.best["val_acc"]:
            return False
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        # Ranks differ in their batch norms' statistics, and the first one's are saved.
        weights = self.trainer.strategy.broadcast(weights)
        self.best = {"epoch": self.current_epoch + 1, "val_acc": accuracy, "weights": weights}
        return True

    def description(self) -> dict[str, Any]:
        return description(self.task, self.settings, self.best)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["graphspool"] = self.description() | {"sums": self.sums["train"].tolist()}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.best = checkpoint["graphspool"]["best"]
        if self.trainer.is_global_zero:
            self.sums["train"][:] = checkpoint["graphspool"]["sums"]

    def _step(self, stage: str, batch: Any) -> Tensor:
        logits = self.network(*inputs(batch, self.read))
        seeds = store(batch, self.task.node_type).input_id
        labels = self.labels[stage][seeds.cpu()].to(logits.device)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        if not math.isfinite(value := loss.item()):
            raise InputError(
                f"the {stage} loss is {value} in epoch {self.current_epoch + 1}. Look for NaN or "
                "huge values in the features (`graphspool derive` can scale them), or lower --lr."
            )
        right = (logits.argmax(1) == labels).sum().item()
        self.sums[stage] += (value * len(labels), right, len(labels))
        return loss

    def _close(self, stage: str) -> None:
        sums = self.sums[stage]
        if self.trainer.world_size > 1:
            own = torch.tensor(sums, device=self.device)
            sums = self.trainer.strategy.reduce(own, reduce_op="sum").cpu().numpy()
        loss, right, seeds = sums.tolist()
        self.scores[stage] = (loss / seeds, right / seeds)
        self.sums[stage][:] = 0
