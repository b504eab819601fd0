"""A whole run: from a store and the user's choices to the scores of the best weights."""

from __future__ import annotations

import atexit
import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.pytorch import Trainer, loggers
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .._base import InputError, replacing
from .._loading import close_group
from . import runs
from .batches import loader_arguments
from .callbacks import AtomicCheckpoints, Checkpoints, Report
from .csv_log import AtomicCsvLogger
from .datamodule import DataModule
from .module import Classifier
from .request import Request, Resolved, introduce, is_first_rank, resolve, say
from .settings import UnsampledSettings
from .unsampled import kept
from .unsampled.answers import Trained
from .unsampled.spreading import Known

if TYPE_CHECKING:
    from .._graph import Graph

_LOGGERS = {
    "csv": AtomicCsvLogger,
    "tensorboard": loggers.TensorBoardLogger,
    "wandb": loggers.WandbLogger,
}


def fit(graph: Graph, request: Request, saved: runs.Saved | None) -> dict[str, Any] | None:
    """Train and score. The first rank gets the result, and the others None."""
    started = time.perf_counter()
    resolved = resolve(graph, request, saved)
    if resolved.settings.model != "label-prop":
        scores = _train(graph, request, resolved, saved)
    else:
        scores = _propagate_labels(graph, request, resolved) if is_first_rank() else None
    if scores is None:
        return None
    result = {**scores, "seconds": time.perf_counter() - started, **asdict(resolved.settings)}
    with replacing(Path(result["run"], runs.RESULT)) as file:
        file.write(json.dumps(result, indent=2).encode() + b"\n")
    return result


def _train(
    graph: Graph, request: Request, resolved: Resolved, saved: runs.Saved | None
) -> dict[str, Any] | None:
    job, chosen, splits = resolved.task, resolved.settings, resolved.splits
    if chosen.model == "mlp-cs":
        Known.of(graph, job, splits)  # its refusal comes before the training
    module, report = classifier_for(resolved), Report()
    checkpoints = Checkpoints(runs.RUNS, request.checkpoint_every, saved is not None)
    trainer = trainer_for(request, module, [checkpoints, report])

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
    introduce(graph, resolved, f"Training {describe(module, trainer)}")
    small = None
    if isinstance(chosen, UnsampledSettings):
        nodes = kept.nodes_to_keep(graph, job, splits)
        small = kept.obtain(graph, job, chosen.hops_read[-1], nodes)
    data = data_for(graph, resolved, module, small)

    try:
        trainer.fit(module, datamodule=data, ckpt_path=saved.path if saved else None)
    except SystemExit as stop:  # what Lightning makes of Ctrl-C and SIGTERM
        if (checkpoints.folder / runs.LAST).exists():
            say(
                f"Stopped. To go on: graphspool train {request.store} --resume {checkpoints.folder}"
            )
        raise SystemExit(143 if trainer.received_sigterm else 130) from stop
    module.network.load_state_dict(module.best["weights"])
    if "test" in splits and chosen.model != "mlp-cs":
        trainer.test(module, datamodule=data, verbose=False)
    # Not after a failure: closing waits for exchanges that a lost rank would never finish.
    atexit.register(close_group)
    if not trainer.is_global_zero:
        return None

    # A resumed run may have moved to a new folder, and found nothing better since.
    best = checkpoints.folder / runs.BEST
    trainer.strategy.save_checkpoint({"graphspool": module.description()}, best)
    accuracies = {stage: accuracy for stage, (_, accuracy) in module.scores.items()}
    accuracies["val"] = module.best["val_acc"]
    if isinstance(chosen, UnsampledSettings) and chosen.model == "mlp-cs":
        network = module.network.to(trainer.strategy.root_device).eval()
        accuracies = Trained(graph, job, chosen, network).spread_accuracies(splits)
    return _scores(accuracies, checkpoints.folder) | {
        "best_epoch": module.best["epoch"],
        "parameters": count_parameters(module),
        "wait_share": report.wait_share,
        "world_size": trainer.world_size,
    }


def _propagate_labels(graph: Graph, request: Request, resolved: Resolved) -> dict[str, Any]:
    job, chosen = resolved.task, resolved.settings
    assert isinstance(chosen, UnsampledSettings)
    folder = runs.create(request.out, request.store, chosen.model, request.resume is True)
    introduce(graph, resolved, f"Propagating labels over {chosen.hops} hops")
    accuracies = Trained(graph, job, chosen, None).spread_accuracies(resolved.splits)
    best = {"epoch": None, "val_acc": accuracies.get("val"), "weights": {}}
    checkpoint = {"graphspool": runs.description(job, chosen, best)}
    AtomicCheckpoints().save_checkpoint(checkpoint, folder / runs.BEST)
    untrained = {"best_epoch": None, "parameters": 0, "wait_share": None, "world_size": 1}
    return _scores(accuracies, folder) | untrained


def _scores(accuracies: dict[str, float], folder: Path) -> dict[str, Any]:
    scores = {f"{stage}_acc": accuracies.get(stage) for stage in ("val", "test")}
    return {**scores, "run": str(folder), "checkpoint": str(folder / runs.BEST)}


def classifier_for(resolved: Resolved) -> Classifier:
    torch.manual_seed(resolved.settings.seed)
    return Classifier(resolved.task, resolved.settings, resolved.splits)


def data_for(
    graph: Graph, resolved: Resolved, module: Classifier, small: kept.Kept | None
) -> DataModule:
    """The batches come from `small`, if there is one."""
    source, stages = small.graph if small else graph, {}
    for stage, nodes in resolved.splits.items():
        ids = small.nodes.places(nodes.ids) if small else nodes.ids
        stages[stage] = loader_arguments(
            source, module.read, module.settings, ids, stage == "train"
        )
    return DataModule(source, None, **stages)


def count_parameters(module: Classifier) -> int:
    return sum(weights.numel() for weights in module.parameters())


def describe(module: Classifier, trainer: Trainer) -> str:
    return (
        f"{module.settings.model} ({count_parameters(module):,} parameters) on "
        f"{trainer.world_size} x {trainer.strategy.root_device.type}"
    )


def trainer_for(
    request: Request, module: Classifier, callbacks: list[Any], **options: Any
) -> Trainer:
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
            **options,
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
