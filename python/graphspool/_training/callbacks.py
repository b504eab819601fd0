"""What happens around the steps: progress, logging and checkpoints."""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from .._base import InputError, progress, replacing
from . import runs

LOG_EVERY_STEPS = 50


class AtomicCheckpoints(TorchCheckpointIO):
    """A kill while one is being written leaves the one before."""

    def save_checkpoint(self, checkpoint: Any, path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as file:
            torch.save(checkpoint, file)


class Checkpoints(Callback):
    def __init__(self, folder: Path, every_steps: int, resumed: bool) -> None:
        self.folder, self.every_steps, self.resumed = folder, every_steps, resumed

    def setup(self, trainer: Trainer, module: Any, stage: str) -> None:
        self.folder = trainer.strategy.broadcast(self.folder)
        differs = trainer.strategy.broadcast(self.resumed) != self.resumed
        if trainer.strategy.reduce_boolean_decision(differs, all=False):
            raise InputError(f"only some hosts have {self.folder / runs.LAST}. Copy it to all.")

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step % self.every_steps == 0 and not trainer.is_last_batch:
            trainer.save_checkpoint(self.folder / runs.LAST, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if module.close_epoch():
            best = {"graphspool": module.description()}
            trainer.strategy.save_checkpoint(best, self.folder / runs.BEST)
        trainer.save_checkpoint(self.folder / runs.LAST, weights_only=False)


class Progress(Callback):
    """Bars and a line an epoch on stderr, and the same figures to the loggers.

    It comes after `Checkpoints`, which has the epoch scored.
    """

    def __init__(self) -> None:
        self._bar: Any = None
        self._clock = self._waited_s = self._between_s = 0.0
        #: Seconds in training steps and in waiting for their batches, this epoch and before.
        self._epoch = [0.0, 0.0]
        self._total = [0.0, 0.0]

    @property
    def wait_share(self) -> float | None:
        return _share(self._total)

    def seconds(self) -> dict[str, float]:
        """Where the time of the epochs went."""
        in_steps, waited = self._total[0], min(self._total)
        return {
            "training steps": in_steps - waited,
            "waiting for batches": waited,
            "validation and checkpoints": self._between_s,
        }

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._clock = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        loader: Any = trainer.train_dataloader
        now, waited_s = time.perf_counter(), loader.stats()["wait_s"]
        for seconds in (self._epoch, self._total):
            seconds[0] += now - self._clock
            seconds[1] += waited_s - self._waited_s
        self._clock, self._waited_s = now, waited_s
        loss, right, seeds = module.sums["train"]
        figures = {"loss": loss / max(seeds, 1)}
        if module.task.counts_right:
            figures["acc"] = right / seeds
        text = "".join(f"{name} {value:.3f}, " for name, value in figures.items())
        figures["wait_share"] = _share(self._epoch)
        if trainer.global_step % LOG_EVERY_STEPS == 0:
            log(trainer, {f"running_{name}": value for name, value in figures.items()})
        if self._bar is not None:
            self._bar.set_postfix_str(f"{text}waiting {figures['wait_share']:.0%}", refresh=False)
            self._bar.update()

    def on_train_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, batch_idx: int
    ) -> None:
        if self._bar is None:
            label = f"epoch {trainer.current_epoch + 1}"
            self._open(trainer, label, trainer.num_training_batches - batch_idx)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        self._close()
        share, epoch = _share(self._epoch) or 0.0, trainer.current_epoch + 1
        figures = {"wait_share": share, "lr": module.task.learning_rate(epoch - 1)}
        figures |= module.history[-1]
        line = f"epoch {epoch:>{len(str(trainer.max_epochs))}}/{trainer.max_epochs}"
        line += f"  loss {figures['train_loss']:.4f}"
        for name in ("train_acc", f"val_{module.task.main_metric}"):
            line += f"  {name.replace('_', ' ')} {figures[name]:.4f}" if name in figures else ""
        line += f"  {self._epoch[0]:.1f} s, {share:.0%} waiting for data"
        log(trainer, figures)
        if trainer.is_global_zero:
            print(line + "  (best)" * (module.best["epoch"] == epoch), file=sys.stderr)
        self._between_s += (now := time.perf_counter()) - self._clock
        self._epoch, self._clock = [0.0, 0.0], now

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        self._open(trainer, "validating", sum(trainer.num_val_batches))

    def on_test_start(self, trainer: Trainer, module: Any) -> None:
        self._open(trainer, "testing", sum(trainer.num_test_batches))

    def on_validation_batch_end(self, *args: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    on_test_batch_end = on_validation_batch_end

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._close()

    on_validation_end = on_test_end

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        self._close()

    def _open(self, trainer: Trainer, label: str, batches: float) -> None:
        self._close()
        if trainer.is_global_zero:
            self._bar = progress.bar(label, int(batches), "batch")
            self._bar.unit_scale = False

    def _close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None


def _share(seconds: list[float]) -> float | None:
    return min(seconds[1] / seconds[0], 1.0) if seconds[0] else None


def log(trainer: Trainer, figures: dict[str, Any]) -> None:
    epoch = min(trainer.current_epoch + 1, trainer.max_epochs or 0)
    for logger in trainer.loggers:
        logger.log_metrics(figures | {"epoch": epoch}, trainer.global_step)
        logger.save()
