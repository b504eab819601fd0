"""From what the user asks for, and the run that may go on, to a task with its settings."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from .._base import InputError
from .._graph import Graph
from . import classifier_spec, settings
from .batches import can_fold
from .classifier_spec import ClassifierSpec
from .labels import Labelled, read_splits
from .model_spec import ModelSpec, named
from .request import Request, flag, say
from .runs import Saved
from .tasks import choosing, describing, making
from .tasks.base import Task
from .tasks.node_classes import NodeClasses


def resolve(graph: Graph, request: Request, saved: Saved | None) -> Task:
    model = request.given.get("model", saved.settings.model if saved else settings.SMALL.model)
    used = ("model", *settings.USED[model])
    unused = [name for name in request.given if name not in used]
    if unused:
        options = ", ".join(map(flag, unused))
        if model in settings.SAMPLED:
            raise InputError(
                f"{model} takes no {options}. It has a hop for each number in --fanout."
            )
        # One command line can then serve to compare all models.
        say(f"{model} has no use for {options}.")
    request = replace(request, given={k: v for k, v in request.given.items() if k in used})
    if saved:
        return _resumed(graph, request, saved)
    choice = choosing.choose(graph, request)
    if choice.is_node_classes(graph):
        return _node_classes(graph, request, str(choice.owners[0]), str(choice.label))
    return making.for_new_run(graph, request, choice)


def _node_classes(graph: Graph, request: Request, node_type: str, label: str) -> NodeClasses:
    splits = _splits(graph, node_type, label)
    chosen = settings.choose(request.preset, len(splits["train"]), request.given)
    classes = max(int(nodes.classes.max()) for nodes in splits.values()) + 1
    classes = max(classes, settings.PRESET_CLASSES.get(request.preset, 0))
    spec = classifier_spec.describe(
        graph, chosen.model, node_type, label, classes, request.features
    )
    folds = request.given.get("fold", True) and can_fold(graph, spec, chosen)
    return NodeClasses(graph, spec, replace(chosen, fold=folds), splits)


def _resumed(graph: Graph, request: Request, saved: Saved) -> Task:
    _check_options(graph, request, saved)
    saved.meanings.check(graph)
    spec, chosen = saved.spec, replace(saved.settings, **request.given)
    task: Task
    if isinstance(spec, ModelSpec):
        describing.check_fits(spec, graph, may_grow=False)
        task = making.for_resumed_run(graph, spec, chosen)
    else:
        classifier_spec.check_fits(spec, graph)
        splits = _splits(graph, *classifier_spec.find_labels(graph, spec.node_type, spec.label))
        if max(nodes.classes.max() for nodes in splits.values()) >= spec.classes:
            raise InputError(
                f"{saved.path}: knows {spec.classes} classes; the store has more. Train anew."
            )
        task = NodeClasses(graph, spec, chosen, splits)
    say(f"Resuming from {saved.path}.")
    return task


def _check_options(graph: Graph, request: Request, saved: Saved) -> None:
    """Only the number of epochs may change."""
    before = asdict(saved.settings) | _choices(saved.spec)
    names = ("task", "split_by", "top", "node_type", "label")
    now = request.given | {name: getattr(request, name) for name in names}
    now["features"] = None if request.features is None else sorted(set(request.features))
    now["relation"] = [*map(named, choosing.relations_named(graph, request.relations))] or None
    now["aligned"] = request.aligned or None
    if saved.settings.fold and "fold" in request.given:
        raise InputError(
            f"{saved.path}: was trained with folded batches. Leave --no-fold out, or start a new "
            "run without --resume."
        )
    for name, value in now.items():
        if name != "epochs" and value is not None and value != before.get(name):
            raise InputError(
                f"{saved.path}: was trained with {flag(name)} {before.get(name)}, not "
                f"{value}. Leave that option out, or start a new run without --resume."
            )
    preset = request.preset and settings.of_preset(request.preset, saved.settings.model)
    if preset and _shape(saved.settings) != _shape(preset):
        raise InputError(f"{saved.path}: was trained without --preset. Leave it out.")
    if request.given.get("epochs", saved.settings.epochs) < (saved.epoch or 0):
        raise InputError(f"{saved.path}: is at epoch {saved.epoch}. Give --epochs that or more.")


def _choices(spec: ClassifierSpec | ModelSpec) -> dict[str, Any]:
    """The values of the options that would make it."""
    features = sorted({name for names in spec.features.values() for name in names})
    found = {"label": spec.label, "features": features}
    if isinstance(spec, ClassifierSpec):
        return found | {"task": "classify", "node_type": spec.node_type}
    return found | {
        "task": spec.task,
        "node_type": None if spec.target_relations else spec.targets[0].of,
        "relation": [*map(named, spec.target_relations)],
        "aligned": spec.splitting.aligned,
        "split_by": spec.splitting.by,
        "top": spec.top,
    }


def _splits(graph: Graph, node_type: str, label: str) -> dict[str, Labelled]:
    splits, notes = read_splits(graph, node_type, label)
    for note in notes:
        say(note)
    return splits


def _shape(chosen: settings.Settings) -> tuple[object, ...]:
    """What a preset decides and no option can."""
    return chosen.deep_head, chosen.batch_norm, getattr(chosen, "layers", None)
