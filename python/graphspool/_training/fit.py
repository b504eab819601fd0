"""A whole run: from a store and the user's choices to the scores of the best weights."""

from __future__ import annotations

import atexit
import json
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer, loggers

from .._base import InputError, replacing
from .._loading import close_group
from . import report, runs
from .callbacks import AtomicCheckpoints, Checkpoints, Progress, log
from .csv_log import AtomicCsvLogger
from .datamodule import DataModule
from .module import Learner, Result
from .ranks import trainer_for
from .request import Request, is_first_rank, say
from .requeue import Requeued
from .resolving import resolve
from .scores import metrics
from .settings import UnsampledSettings
from .tasks.base import Stages, Task

if TYPE_CHECKING:
    from .._graph import Graph

_LOGGERS = {
    "csv": AtomicCsvLogger,
    "tensorboard": loggers.TensorBoardLogger,
    "wandb": loggers.WandbLogger,
}


@dataclass(frozen=True)
class _Outcome:
    folder: Path
    #: The validation of the best epoch.
    best_val: dict[str, float] | None
    #: The passes over the best weights.
    last: dict[str, Result]
    facts: dict[str, Any]
    history: list[dict[str, float]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


def fit(graph: Graph, request: Request, saved: runs.Saved | None) -> dict[str, Any] | None:
    """Train and score. The first rank gets the result, and the others None."""
    started = time.perf_counter()
    task = resolve(graph, request, saved)
    if task.settings.model != "label-prop":
        outcome = _train(task, request, saved)
    else:
        outcome = _propagate_labels(task, request) if is_first_rank() else None
    if outcome is None:
        return None
    folder, seconds = outcome.folder, time.perf_counter() - started
    result = _scores(task, outcome) | outcome.facts | {"seconds": seconds}
    result |= {"run": str(folder), "checkpoint": str(folder / runs.BEST)}
    result |= {"report": str(folder / runs.REPORT), **asdict(task.settings)}
    with replacing(folder / runs.RESULT) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")
    last = next((of.scoring for of in outcome.last.values()), None)
    parts = outcome.seconds | {"starting and the rest": seconds - sum(outcome.seconds.values())}
    options = _options(task, request, saved)
    report.write(report.Run(task, request.store, options, result, outcome.history, last, parts))
    return result


def _scores(task: Task, outcome: _Outcome) -> dict[str, Any]:
    own = {"val": outcome.best_val, "test": None}
    own |= {stage: result.metrics for stage, result in outcome.last.items()}
    trivial = {
        stage: metrics(result.scoring.baseline.values())
        for stage, result in outcome.last.items()
        if result.scoring
    }
    return {
        **{f"{stage}_acc": found and found.get("acc") for stage, found in own.items()},
        **{"task": task.name, "top": getattr(task.spec, "top", None), **own},
        "split_by": task.split_by,
        "baseline": trivial.get("test"),
        "val_baseline": None if "test" in trivial else trivial.get("val"),
        "baseline_name": task.baseline_name,
    }


def _train(task: Task, request: Request, saved: runs.Saved | None) -> _Outcome | None:
    chosen, module, shown = task.settings, learner_for(task, request, saved), Progress()
    checkpoints = Checkpoints(runs.RUNS, request.checkpoint_every, saved is not None)
    trainer = trainer_for(request, module, [checkpoints, shown])

    folder = request.out or (saved.path.parent if saved else None)
    if is_first_rank():
        continues = saved is not None and folder is not None and saved.path.parent == folder
        folder = runs.create(
            folder, request.store, chosen.model, continues or request.resume is True
        )
        checkpoints.folder = folder
    trainer.loggers = [_logger(name, checkpoints.folder) for name in request.loggers]
    for logger in trainer.loggers:
        logger.log_hyperparams(asdict(chosen))
    introduce(task, f"Training {describe(module, trainer)}")
    data, _ = data_for(task)

    try:
        trainer.fit(module, datamodule=data, ckpt_path=saved.path if saved else None)
    except Requeued:
        raise
    except SystemExit as stop:  # what Lightning makes of Ctrl-C and SIGTERM
        if (checkpoints.folder / runs.LAST).exists():
            say(
                f"Stopped. To go on: graphspool train {request.store} --resume {checkpoints.folder}"
            )
        raise SystemExit(143 if trainer.received_sigterm else 130) from stop
    module.network.load_state_dict(module.best["weights"])
    module.is_trained, stages, trained_at = True, task.last_stages(), time.perf_counter()
    for stage in () if task.scores_alone else stages:
        (trainer.test if stage == "test" else trainer.validate)(
            module, datamodule=data, verbose=False
        )
    # Not after a failure: closing waits for exchanges that a lost rank would never finish.
    atexit.register(close_group)
    if not trainer.is_global_zero:
        return None

    # A resumed run may have moved to a new folder, and found nothing better since.
    best = checkpoints.folder / runs.BEST
    trainer.strategy.save_checkpoint({"graphspool": module.description()}, best)
    if task.scores_alone and stages:
        module.to(trainer.strategy.root_device).score_alone(stages)
    if "test" in stages:
        log(trainer, module.results["test"].figures("test"))
    facts = {
        "best_epoch": module.best["epoch"],
        "parameters": count_parameters(module),
        "wait_share": shown.wait_share,
        "world_size": trainer.world_size,
    }
    accuracy = module.best.get("val_acc")  # all that version 1 of a checkpoint has
    val = module.best.get("val", None if accuracy is None else {"acc": accuracy})
    seconds = shown.seconds() | {"the last scores": time.perf_counter() - trained_at}
    last = {stage: module.results[stage] for stage in stages}
    return _Outcome(checkpoints.folder, val, last, facts, module.history, seconds)


def _propagate_labels(task: Task, request: Request) -> _Outcome:
    chosen, started = task.settings, time.perf_counter()
    assert isinstance(chosen, UnsampledSettings)
    folder = runs.create(request.out, request.store, chosen.model, request.resume is True)
    introduce(task, f"Propagating labels over {chosen.hops} hops")
    scorings = {stage: task.scoring(stage, is_last=True) for stage in task.last_stages()}
    if scorings:
        task.score(None, scorings)
    last = {stage: Result.of(scoring) for stage, scoring in scorings.items()}
    val = last["val"].metrics if "val" in last else None
    best: dict[str, Any] = {"epoch": None, "merit": None, "val": val, "weights": {}}
    described = runs.description(task.spec, chosen, task.meanings(), request.options(), best)
    AtomicCheckpoints().save_checkpoint({"graphspool": described}, folder / runs.BEST)
    facts = {"best_epoch": None, "parameters": 0, "wait_share": None, "world_size": 1}
    return _Outcome(folder, val, last, facts, seconds={"the hops": time.perf_counter() - started})


def introduce(task: Task, start: str) -> None:
    for line in task.introduction(start):
        say(line)


def learner_for(task: Task, request: Request, saved: runs.Saved | None) -> Learner:
    torch.manual_seed(task.settings.seed)
    return Learner(task, _options(task, request, saved))


def _options(task: Task, request: Request, saved: runs.Saved | None) -> dict[str, Any]:
    if saved and not saved.options:  # version 1, or a run that had no options
        names = ("model", "hidden", "epochs", "batch_size", "lr", "weight_decay", "dropout", "seed")
        given = {name: getattr(task.settings, name) for name in (*names, "fanout", "eval_fanout")}
        return Request(request.store, given).options() | request.options()
    return (saved.options if saved else {}) | request.options()


def data_for(task: Task) -> tuple[DataModule, Stages]:
    graph, stages = task.stages()
    return DataModule(graph, None, **stages), stages


def count_parameters(module: Learner) -> int:
    return sum(weights.numel() for weights in module.parameters())


def describe(module: Learner, trainer: Trainer) -> str:
    return (
        f"{module.settings.model} ({count_parameters(module):,} parameters) on "
        f"{trainer.world_size} x {trainer.strategy.root_device.type}"
    )


def _logger(name: str, folder: Path) -> loggers.Logger:
    try:
        return _LOGGERS[name](save_dir=folder, name=folder.name if name == "wandb" else name)
    except ModuleNotFoundError:
        raise InputError(f"--logger {name} needs its package: pip install {name}") from None
