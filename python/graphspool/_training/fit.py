"""A whole run: from a store and the user's choices to the scores of the best weights."""

from __future__ import annotations

import atexit
import json
import os
import sys
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer, loggers
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .._base import InputError, replacing
from .._loading import close_group
from . import runs, settings, task
from .batches import can_fold, loader_arguments
from .callbacks import AtomicCheckpoints, Checkpoints, Report
from .csv_log import AtomicCsvLogger
from .datamodule import DataModule
from .labels import Labelled, read_splits
from .module import Classifier

if TYPE_CHECKING:
    from .._graph import Graph

_LOGGERS = {
    "csv": AtomicCsvLogger,
    "tensorboard": loggers.TensorBoardLogger,
    "wandb": loggers.WandbLogger,
}


@dataclass(frozen=True)
class Request:
    store: Path
    #: Only the fields of `Settings` that the user gave.
    given: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None
    node_type: str | None = None
    label: str | None = None
    features: list[str] | None = None
    out: Path | None = None
    #: A run's folder or checkpoint, or True for `out` or else the store's latest run.
    resume: Path | bool = False
    checkpoint_every: int = 200
    loggers: tuple[str, ...] = ("csv",)
    accelerator: str = "auto"
    devices: str | None = None


def _is_first_rank() -> bool:
    """Known from the environment, before the ranks have met."""
    return rank_zero_only(lambda: True, default=False)()


def say(text: str) -> None:
    if _is_first_rank():
        print(text, file=sys.stderr)


def find_resumed(request: Request) -> runs.Saved | None:
    if request.resume is False:
        return None
    if isinstance(request.resume, Path):
        saved = runs.load(request.resume, runs.LAST)
        if saved.epoch is None:
            raise InputError(
                f"{saved.path}: holds only weights. Resume from {runs.LAST} beside it."
            )
        return saved
    if request.out is None:
        return runs.load(runs.latest(request.store, request.given.get("model"), runs.LAST), "")
    if (request.out / runs.LAST).exists():
        return runs.load(request.out, runs.LAST)
    if (request.out / runs.RESULT).exists():
        raise InputError(f"{request.out}: holds a finished run with no {runs.LAST}. Change --out.")
    # So that a job which gets restarted can always have the same command line.
    say(f"{request.out} has no checkpoint yet: starting afresh.")
    return None


def fit(graph: Graph, request: Request, saved: runs.Saved | None) -> dict[str, Any] | None:
    """Train and score. The first rank gets the result, and the others None."""
    started = time.perf_counter()
    module, splits = _resumed(graph, request, saved) if saved else _fresh(graph, request)
    chosen, report = module.settings, Report()
    stages = {
        stage: loader_arguments(graph, module.task, chosen, nodes.ids, stage == "train")
        for stage, nodes in splits.items()
    }
    data = DataModule(graph, None, **stages)
    checkpoints = Checkpoints(runs.RUNS, request.checkpoint_every, saved is not None)
    trainer = _trainer(request, module, [checkpoints, report])

    folder = request.out or (saved.path.parent if saved else None)
    if _is_first_rank():
        continues = saved is not None and folder is not None and saved.path.parent == folder
        folder = runs.create(
            folder, request.store, chosen.model, continues or request.resume is True
        )
        checkpoints.folder = folder
    trainer.loggers = [_logger(name, checkpoints.folder) for name in request.loggers]
    for logger in trainer.loggers:
        logger.log_hyperparams(asdict(chosen))
    parameters = sum(weights.numel() for weights in module.parameters())
    _introduce(graph, module, splits, parameters, trainer)

    try:
        trainer.fit(module, datamodule=data, ckpt_path=saved.path if saved else None)
    except SystemExit as stop:  # what Lightning makes of Ctrl-C and SIGTERM
        if (checkpoints.folder / runs.LAST).exists():
            say(
                f"Stopped. To go on: graphspool train {request.store} --resume {checkpoints.folder}"
            )
        raise SystemExit(143 if trainer.received_sigterm else 130) from stop
    module.network.load_state_dict(module.best["weights"])
    if "test" in splits:
        trainer.test(module, datamodule=data, verbose=False)
    # Not after a failure: closing waits for exchanges that a lost rank would never finish.
    atexit.register(close_group)
    if not trainer.is_global_zero:
        return None

    result = {
        "val_acc": module.best["val_acc"],
        "test_acc": module.scores["test"][1] if "test" in splits else None,
        "best_epoch": module.best["epoch"],
        "parameters": parameters,
        "seconds": time.perf_counter() - started,
        "wait_share": report.wait_share,
        "world_size": trainer.world_size,
        "run": str(checkpoints.folder),
        "checkpoint": str(checkpoints.folder / runs.BEST),
        **asdict(chosen),
    }
    # A resumed run may have moved to a new folder, and found nothing better since.
    trainer.strategy.save_checkpoint({"graphspool": module.description()}, result["checkpoint"])
    with replacing(checkpoints.folder / runs.RESULT) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")
    return result


def _fresh(graph: Graph, request: Request) -> tuple[Classifier, dict[str, Labelled]]:
    node_type, label = task.find_labels(graph, request.node_type, request.label)
    splits = _splits(graph, node_type, label)
    chosen = settings.choose(request.preset, len(splits["train"]), request.given)
    classes = max(int(nodes.classes.max()) for nodes in splits.values()) + 1
    classes = max(classes, settings.PRESET_CLASSES.get(request.preset, 0))
    job = task.describe(graph, chosen.model, node_type, label, classes, request.features)
    folds = request.given.get("fold", True) and can_fold(graph, job, chosen)
    chosen = replace(chosen, fold=folds)
    torch.manual_seed(chosen.seed)
    return Classifier(job, chosen, splits), splits


def _resumed(
    graph: Graph, request: Request, saved: runs.Saved
) -> tuple[Classifier, dict[str, Labelled]]:
    job = saved.task
    features = sorted({name for names in job.features.values() for name in names})
    before = asdict(saved.settings) | asdict(job) | {"features": features}
    now = request.given | {"node_type": request.node_type, "label": request.label}
    now["features"] = None if request.features is None else sorted(set(request.features))
    if saved.settings.fold and "fold" in request.given:
        raise InputError(
            f"{saved.path}: was trained with folded batches. Leave --no-fold out, or start a new "
            "run without --resume."
        )
    for name, value in now.items():
        if name != "epochs" and value is not None and value != before[name]:
            raise InputError(
                f"{saved.path}: was trained with --{name.replace('_', '-')} {before[name]}, not "
                f"{value}. Leave that option out, or start a new run without --resume."
            )
    if request.preset and saved.settings.deep_head != settings.PRESETS[request.preset].deep_head:
        raise InputError(f"{saved.path}: was trained without --preset. Leave it out.")
    if request.given.get("epochs", saved.settings.epochs) < (saved.epoch or 0):
        raise InputError(f"{saved.path}: is at epoch {saved.epoch}. Give --epochs that or more.")
    task.check_fits(job, graph)
    splits = _splits(graph, *task.find_labels(graph, job.node_type, job.label))
    if max(nodes.classes.max() for nodes in splits.values()) >= job.classes:
        raise InputError(
            f"{saved.path}: knows {job.classes} classes; the store has more. Train anew."
        )
    say(f"Resuming from {saved.path}.")
    return Classifier(job, replace(saved.settings, **request.given), splits), splits


def _splits(graph: Graph, node_type: str, label: str) -> dict[str, Labelled]:
    splits, notes = read_splits(graph, node_type, label)
    for note in notes:
        say(note)
    return splits


def _trainer(request: Request, module: Classifier, callbacks: list[Any]) -> Trainer:
    devices, hosts = request.devices or "1", 1
    if torch.distributed.is_torchelastic_launched():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        if request.devices not in (None, str(local)):
            raise InputError(f"torchrun started {local} ranks on this host. Leave --devices out.")
        devices, hosts = str(local), int(os.environ["WORLD_SIZE"]) // local
    # The last layer leaves out the relations into other types, and a batch may miss a type.
    unused = len(module.task.features) > 1
    alone = devices == "1" and hosts == 1
    try:
        return Trainer(
            accelerator=request.accelerator,
            devices=int(devices) if devices.isdigit() else devices,
            num_nodes=hosts,
            strategy="auto" if alone else DDPStrategy(find_unused_parameters=unused),
            max_epochs=module.settings.epochs,
            callbacks=callbacks,
            plugins=[AtomicCheckpoints()],
            logger=False,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(
            f"cannot train on --accelerator {request.accelerator} --devices {devices}: "
            + " ".join(str(error).split())
        ) from None


def _logger(name: str, folder: Path) -> loggers.Logger:
    try:
        return _LOGGERS[name](save_dir=folder, name=folder.name if name == "wandb" else name)
    except ModuleNotFoundError:
        raise InputError(f"--logger {name} needs its package: pip install {name}") from None


def _introduce(
    graph: Graph, module: Classifier, splits: dict[str, Labelled], parameters: int, trainer: Trainer
) -> None:
    job, model = module.task, module.settings.model
    sizes = ", ".join(f"{len(nodes):,} {stage}" for stage, nodes in splits.items())
    say(
        f"Training {model} ({parameters:,} parameters) on {trainer.world_size} x "
        f"{trainer.strategy.root_device.type}: {job.classes} classes of {job.label!r}; "
        f"{sizes} nodes."
    )
    if job.relations and len(job.relations) < len(graph.relations):
        say(f"{model} follows only the relations within {job.node_type}; r{model} follows all.")
    if job.learns_rows:
        say("There are no features, so each node learns a row of its own.")
    elif bare := [kind for kind, width in job.widths.items() if not width]:
        say(f"No features, so zeros, for: {', '.join(bare)}. `graphspool derive` can add some.")
