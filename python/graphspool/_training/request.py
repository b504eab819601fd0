"""What the user asks `train` for, and the task, the settings and the splits that follow from it."""

from __future__ import annotations

import sys
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.pytorch.utilities import rank_zero_only

from .._base import InputError
from . import runs, settings, task
from .batches import can_fold
from .labels import Labelled, read_splits

if TYPE_CHECKING:
    from .._graph import Graph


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


@dataclass(frozen=True)
class Resolved:
    task: task.Task
    settings: settings.Settings
    splits: dict[str, Labelled]


def is_first_rank() -> bool:
    """Known from the environment, before the ranks have met."""
    return rank_zero_only(lambda: True, default=False)()


def say(text: str) -> None:
    if is_first_rank():
        print(text, file=sys.stderr)


def find_resumed(request: Request) -> runs.Saved | None:
    if request.resume is False:
        return None
    if request.given.get("model") == "label-prop":
        _check_may_run_again(request)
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


def _check_may_run_again(request: Request) -> None:
    """Label propagation has no state to go on from, and replaces only its own results."""
    if request.resume is not True or request.out is None:
        raise InputError("label-prop has nothing to resume. Leave --resume out.")
    for name in (runs.BEST, runs.LAST):
        path = request.out / name
        if path.exists() and (model := runs.load(path, "").settings.model) != "label-prop":
            raise InputError(f"{request.out}: holds a run of {model}. Change --out.")


def resolve(graph: Graph, request: Request, saved: runs.Saved | None) -> Resolved:
    model = request.given.get("model", saved.settings.model if saved else settings.SMALL.model)
    used = ("model", *settings.USED[model])
    unused = [name for name in request.given if name not in used]
    if unused:
        options = ", ".join(map(_option, unused))
        if model in settings.SAMPLED:
            raise InputError(
                f"{model} takes no {options}. It has a hop for each number in --fanout."
            )
        # One command line can then serve to compare all models.
        say(f"{model} has no use for {options}.")
    request = replace(request, given={k: v for k, v in request.given.items() if k in used})
    return _resumed(graph, request, saved) if saved else _fresh(graph, request)


def introduce(graph: Graph, resolved: Resolved, start: str) -> None:
    job, model = resolved.task, resolved.settings.model
    sizes = ", ".join(f"{len(nodes):,} {stage}" for stage, nodes in resolved.splits.items())
    say(f"{start}: {job.classes} classes of {job.label!r}; {sizes} nodes.")
    if model in settings.UNSAMPLED:
        if 0 < len(job.routes) < len(job.relations):
            others = ", ".join(dict.fromkeys(route[0][2] for route in job.routes))
            say(f"A hop goes from each {job.node_type} to others through: {others}.")
        if job.features and job.learns_rows:
            say("There are no features, so each node gets a fixed random row.")
        return
    if job.relations and len(job.relations) < len(graph.relations):
        say(f"{model} follows only the relations within {job.node_type}; r{model} follows all.")
    if job.learns_rows:
        say("There are no features, so each node learns a row of its own.")
    elif bare := [kind for kind, width in job.widths.items() if not width]:
        say(f"No features, so zeros, for: {', '.join(bare)}. `graphspool derive` can add some.")


def _fresh(graph: Graph, request: Request) -> Resolved:
    node_type, label = task.find_labels(graph, request.node_type, request.label)
    splits = _splits(graph, node_type, label)
    chosen = settings.choose(request.preset, len(splits["train"]), request.given)
    classes = max(int(nodes.classes.max()) for nodes in splits.values()) + 1
    classes = max(classes, settings.PRESET_CLASSES.get(request.preset, 0))
    job = task.describe(graph, chosen.model, node_type, label, classes, request.features)
    folds = request.given.get("fold", True) and can_fold(graph, job, chosen)
    return Resolved(job, replace(chosen, fold=folds), splits)


def _resumed(graph: Graph, request: Request, saved: runs.Saved) -> Resolved:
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
                f"{saved.path}: was trained with {_option(name)} {before[name]}, not "
                f"{value}. Leave that option out, or start a new run without --resume."
            )
    preset = request.preset and settings.of_preset(request.preset, saved.settings.model)
    if preset and _shape(saved.settings) != _shape(preset):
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
    return Resolved(job, replace(saved.settings, **request.given), splits)


def _splits(graph: Graph, node_type: str, label: str) -> dict[str, Labelled]:
    splits, notes = read_splits(graph, node_type, label)
    for note in notes:
        say(note)
    return splits


def _option(name: str) -> str:
    return "--no-fold" if name == "fold" else f"--{name.replace('_', '-')}"


def _shape(chosen: settings.Settings) -> tuple[object, ...]:
    """What a preset decides and no option can."""
    return chosen.deep_head, chosen.batch_norm, getattr(chosen, "layers", None)
