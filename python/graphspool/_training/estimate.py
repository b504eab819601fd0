"""What a run would cost, from a few of its real steps. It writes nothing outside scratch."""

from __future__ import annotations

import atexit
import math
import resource
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Callback, Trainer

from .._graph import inner_graph
from .._loading import Forecast, close_group
from . import runs
from .fit import count_parameters, data_for, describe, introduce, learner_for
from .ranks import trainer_for
from .request import Request, is_first_rank
from .resolving import resolve
from .settings import UnsampledSettings
from .tasks.base import Task
from .tasks.node_classes import NodeClasses
from .unsampled import costs

if TYPE_CHECKING:
    from .._graph import Graph

#: Training is timed for so long, and for so many steps at least, or else for so many epochs.
_TIMED_S = 10.0
_LEAST_STEPS = 3
_MOST_EPOCHS = 4
_VALIDATION_BATCHES = 4


@dataclass
class Timings:
    """One pass of a loader, whole or cut short."""

    #: Until the first batch was there. It may wait for a window, as no later one does.
    start_s: float = 0.0
    #: The first has no wait in it.
    steps_s: list[float] = field(default_factory=list)


def pass_seconds(passes: list[Timings], steps: int) -> float:
    """The time of a whole pass. The first steps of all are slow, since torch starts lazily."""
    whole = [of for of in passes if len(of.steps_s) == steps]
    if whole:
        return fmean(of.start_s + sum(of.steps_s) for of in whole[1:] or whole)
    (first,) = passes
    steady = first.steps_s[min(2, len(first.steps_s) // 2) :]
    return first.start_s + fmean(steady) * steps


class _Stopwatch(Callback):
    """It ends the training once it has seen enough, and Lightning then validates."""

    forecast: Forecast

    def __init__(self) -> None:
        self.training: list[Timings] = []
        self.validation: list[Timings] = []
        self.start_s = self._clock = 0.0
        self._timed_s = 0.0

    def _lap(self, module: Any) -> float:
        if module.device.type == "cuda":
            torch.cuda.synchronize(module.device)
        before, self._clock = self._clock, time.perf_counter()
        return self._clock - before

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        loader: Any = trainer.train_dataloader
        self._lap(module)
        # It also brings the hot rows, which a long run has for all but its first steps.
        self.forecast = loader.explain().forecast
        self.start_s = self._lap(module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._lap(pl_module)

    on_validation_start = on_train_epoch_start

    def on_train_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, batch_idx: int
    ) -> None:
        if batch_idx == 0:
            self.training.append(Timings(self._lap(module)))

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self.training[-1].steps_s.append(seconds := self._lap(module))
        self._timed_s += seconds
        is_enough = self._timed_s >= _TIMED_S and trainer.global_step >= _LEAST_STEPS
        is_enough |= trainer.current_epoch + 1 >= _MOST_EPOCHS and trainer.is_last_batch
        trainer.should_stop = trainer.strategy.reduce_boolean_decision(is_enough, all=False)

    def on_validation_batch_start(
        self, trainer: Trainer, module: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if batch_idx == 0:
            self.validation.append(Timings(self._lap(module)))

    def on_validation_batch_end(self, trainer: Trainer, module: Any, *args: Any) -> None:
        self.validation[-1].steps_s.append(self._lap(module))


@dataclass(frozen=True)
class Training:
    """The cost of all but the passes over the graph."""

    parameters: int = 0
    world_size: int = 1
    steps: int = 0
    epoch_seconds: float = 0.0
    validation_seconds: float = 0.0
    run_seconds: float = 0.0
    scratch_bytes: int = 0
    gpu_bytes: int | None = None


def estimate(graph: Graph, request: Request, saved: runs.Saved | None) -> dict[str, Any] | None:
    """The first rank gets the result, and the others None."""
    task = resolve(graph, request, saved)
    chosen, passes = task.settings, costs.Cost()
    if chosen.model != "label-prop":
        if (found := _time_training(task, request, saved)) is None:
            return None
        training, passes = found
    elif is_first_rank():
        assert isinstance(task, NodeClasses) and isinstance(chosen, UnsampledSettings)
        introduce(task, "Estimating label-prop")
        passes = costs.of_spreading(graph, task.spec, chosen, None, task.splits)
        training = Training()
    else:
        return None
    own_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    return {
        "task": task.name,
        **asdict(training),
        "passes_seconds": passes.seconds,
        "run_seconds": training.run_seconds + passes.seconds,
        "scratch_bytes": training.scratch_bytes + passes.scratch_bytes,
        "peak_bytes": own_bytes + passes.memory_bytes,
        "budget_bytes": inner_graph(graph).store.engine.memory_bytes,
        **asdict(chosen),
    }


def _time_training(
    task: Task, request: Request, saved: runs.Saved | None
) -> tuple[Training, costs.Cost] | None:
    graph, chosen, sizes = task.graph, task.settings, task.sizes
    module, watch = learner_for(task, request, saved), _Stopwatch()
    trainer = trainer_for(request, module, [watch], limit_val_batches=_VALIDATION_BATCHES)
    introduce(task, f"Timing a few steps of {describe(module, trainer)}")
    passes = costs.Cost()
    if isinstance(task, NodeClasses) and isinstance(chosen, UnsampledSettings):
        small, hops_read, passes = costs.of_features(graph, task.spec, chosen, task.splits)
        task.read_hops(small, hops_read)
    data, stages = data_for(task)
    try:
        trainer.fit(module, datamodule=data)
    except SystemExit as stop:  # what Lightning makes of Ctrl-C and SIGTERM
        raise SystemExit(143 if trainer.received_sigterm else 130) from stop
    checkpoint_s = _time_checkpoint(graph, trainer)
    atexit.register(close_group)
    if not trainer.is_global_zero:
        return None

    steps, device = int(trainer.num_training_batches), trainer.strategy.root_device
    # The first steps may have had their batches made ahead, faster than the disk can keep up.
    epoch_s = max(pass_seconds(watch.training, steps), watch.forecast.epoch_s)
    scoring_s = dict.fromkeys(("val", "test"), 0.0)
    for stage in scoring_s.keys() & sizes.keys():
        if stage in stages:
            scoring_s[stage] = _scoring_seconds(watch, task, stage, epoch_s, trainer)
        else:
            scoring_s[stage] = task.scoring_seconds(module.network.to(device).eval(), stage)
    saves = 1 + steps / request.checkpoint_every
    epochs = chosen.epochs - ((saved.epoch or 1) - 1 if saved else 0)
    round_s = epoch_s + scoring_s["val"] + saves * checkpoint_s
    if isinstance(task, NodeClasses) and task.scores_alone:
        assert isinstance(chosen, UnsampledSettings)
        network: Any = module.network.to(device).eval()
        passes += costs.of_spreading(graph, task.spec, chosen, network, task.splits)
    return Training(
        parameters=count_parameters(module),
        world_size=trainer.world_size,
        steps=steps,
        epoch_seconds=epoch_s,
        validation_seconds=scoring_s["val"],
        run_seconds=watch.start_s + epochs * round_s + scoring_s["test"],
        scratch_bytes=watch.forecast.scratch_bytes,
        gpu_bytes=torch.cuda.max_memory_reserved(device) if device.type == "cuda" else None,
    ), passes


def _scoring_seconds(
    watch: _Stopwatch, task: Task, stage: str, epoch_s: float, trainer: Trainer
) -> float:
    """With no validation to go by, a seed costs as in training."""
    sizes = task.sizes
    if not watch.validation:
        return epoch_s * sizes[stage] / sizes["train"]
    last, loader = watch.validation[-1], trainer.val_dataloaders
    batches = math.ceil(len(loader) * sizes[stage] / sizes["val"])  # type: ignore[arg-type]
    return last.start_s + batches * fmean(last.steps_s[1:] or last.steps_s)


def _time_checkpoint(graph: Graph, trainer: Trainer) -> float:
    folder, started = inner_graph(graph).store.engine.temporary_folder(), time.perf_counter()
    trainer.save_checkpoint(Path(folder.path, runs.LAST), weights_only=False)
    return time.perf_counter() - started
