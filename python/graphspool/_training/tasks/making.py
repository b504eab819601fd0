"""A task that has a `ModelSpec`: for a new run, for one that goes on, and for `predict`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from torch import Tensor

from ..._base import InputError, RelationName
from ..._engine import chunks
from ..._graph import Graph, inner_graph, reverses
from ..classifier_spec import MAX_LEARNT_ROWS
from ..labels import split_nodes
from ..model_spec import PAIR_TASKS, ModelSpec, Splitting, Target, named
from ..request import Request, say
from ..settings import SAMPLED, Settings
from .choosing import Choice
from .defaults import default_settings
from .describing import describe
from .edge_splits import choose_splitting, split_names, with_splits
from .held_out_pairs import HeldOutPairs
from .label_forms import Form, fitted, form_of, known_rows, unfitted
from .labelled import EdgeLabels, NodeLabels
from .links import Links
from .modelled import Modelled
from .recommend import Recommendations


def for_new_run(graph: Graph, request: Request, choice: Choice) -> Modelled:
    relations = [of for of in choice.owners if not isinstance(of, str)]
    model = _model(graph, request, choice, relations)
    splitting = Splitting()
    if relations:
        splitting = choose_splitting(
            graph, choice.task, relations, request.split_by, request.aligned
        )
        graph = with_splits(graph, choice.task, relations, splitting)
    targets = [_target(graph, choice, owner) for owner in choice.owners]
    spec = describe(graph, choice, targets, splitting, model, request.features, request.top)
    if "model" not in request.given and _has_only_links(graph, spec):
        model = "lightgcn"
        spec = describe(graph, choice, targets, splitting, model, None, request.top)
    nodes, sizes = _seeds(graph, spec)
    if spec.label:
        forms = (form_of(spec.task, target) for target in targets)
        spec = replace(spec, targets=(*(fitted(f, _truths(graph, spec, f, nodes)) for f in forms),))
    seeds = sizes["train"] // (len(targets) if splitting.aligned else 1)
    given = request.given | {"model": model}
    settings = default_settings(
        spec.task, not relations, bool(splitting.time), max(seeds, 1), given
    )
    return _task(graph, spec, settings, nodes, sizes)


def for_resumed_run(graph: Graph, spec: ModelSpec, settings: Settings) -> Modelled:
    graph = _split(graph, spec)
    for target in spec.targets:
        if spec.label and spec.label not in graph.columns(target.of):
            raise InputError(f"{named(target.of)} has no labels {spec.label!r} to train on.")
    return _task(graph, spec, settings, *_seeds(graph, spec))


def for_prediction(graph: Graph, spec: ModelSpec, settings: Settings, is_split: bool) -> Modelled:
    return _task(_split(graph, spec) if is_split else graph, spec, settings, {}, {})


def _split(graph: Graph, spec: ModelSpec) -> Graph:
    relations = spec.target_relations
    return with_splits(graph, spec.task, relations, spec.splitting) if relations else graph


def _task(
    graph: Graph,
    spec: ModelSpec,
    settings: Settings,
    nodes: dict[str, np.ndarray],
    sizes: dict[str, int],
) -> Modelled:
    if not spec.target_relations:
        return NodeLabels(graph, spec, settings, nodes)
    kinds: dict[str, type[Modelled]] = {"link": Links, "recommend": Recommendations}
    return kinds.get(spec.task, EdgeLabels)(graph, spec, settings, sizes)


def _model(graph: Graph, request: Request, choice: Choice, relations: list[RelationName]) -> str:
    if request.preset:
        raise InputError(f"--preset {request.preset} is for one class a node. Leave it out.")
    nodes = sum(map(graph.num_nodes, {kind for of in relations for kind in of[::2]}))
    is_light = choice.task == "recommend" and nodes <= MAX_LEARNT_ROWS and not request.features
    model = request.given.get("model", "lightgcn" if is_light else "sage")
    models = [*SAMPLED, *["lightgcn"] * (choice.task in PAIR_TASKS and len(relations) == 1)]
    if model not in models:
        raise InputError(f"{model} cannot do this task. Use one of: {', '.join(models)}.")
    return model


def _has_only_links(graph: Graph, spec: ModelSpec) -> bool:
    """With nothing else to read, `sage` learns far more slowly than `lightgcn`."""
    if spec.task != "link" or len(spec.targets) > 1 or any(spec.widths.values()):
        return False
    (target,) = spec.target_relations
    is_alone = {*spec.relations} <= {target, *reverses(inner_graph(graph), target)}
    return is_alone and {*spec.learnt_rows} == {*spec.node_types}


def _target(graph: Graph, choice: Choice, owner: str | RelationName) -> Target:
    inner = inner_graph(graph)
    target = Target(owner, count=inner.count(owner))
    if choice.label:
        return unfitted(choice.task, target, graph.column(choice.label, owner))
    assert not isinstance(owner, str)
    return replace(target, symmetric=inner.relation_entry(owner).symmetric)


def _seeds(graph: Graph, spec: ModelSpec) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """The labelled nodes of each stage, in a task of nodes, and how many seeds each stage has."""
    if spec.target_relations:
        return {}, _edge_counts(graph, spec)
    (target,) = spec.targets
    form, column = form_of(spec.task, target), graph.column(str(spec.label), target.of)

    def with_labels(ids: np.ndarray) -> np.ndarray:
        found = [ids[:0]]
        for part in chunks(inner_graph(graph).store.engine, len(ids), 48 * target.width):
            found.append(known_rows(form, column, ids[part])[0])
        return np.concatenate(found)

    nodes, notes = split_nodes(graph, str(target.of), str(spec.label), with_labels)
    for note in notes:
        say(note)
    return nodes, {stage: len(ids) for stage, ids in nodes.items()}


def _edge_counts(graph: Graph, spec: ModelSpec) -> dict[str, int]:
    inner, relations = inner_graph(graph), spec.target_relations
    if spec.splitting.by == "pairs":
        held_out = {stage: len(HeldOutPairs.of(graph, stage) or ()) for stage in ("val", "test")}
        sizes = {"train": inner.count(relations[0]), **held_out}
    else:
        sizes = {}
        for stage, name in split_names(graph, relations).items():
            sizes[stage] = total = sum(inner.split_size(name, relation) for relation in relations)
            if spec.label:
                forms = (form_of(spec.task, target) for target in spec.targets)
                sizes[stage] = sum(
                    len(t) for f in forms for t in _edge_truths(graph, spec, f, name)
                )
            if skipped := total - sizes[stage]:
                say(f"{skipped:,} of {total:,} {name} edges have no label: left out.")
    if not sizes.get("train"):
        remedy = "Check --label and the split" if spec.label else "Check the split"
        if spec.splitting.by == "time":
            remedy = "If most edges have the same time, use --split-by random"
        raise InputError(f"there is no edge to train on. {remedy}.")
    return {stage: size for stage, size in sizes.items() if size}


def _truths(
    graph: Graph, spec: ModelSpec, form: Form, nodes: dict[str, np.ndarray]
) -> Iterator[Tensor]:
    """Of the training part."""
    if not nodes:
        return _edge_truths(graph, spec, form, "train")
    return iter(
        [known_rows(form, graph.column(str(spec.label), form.target.of), nodes["train"])[1]]
    )


def _edge_truths(graph: Graph, spec: ModelSpec, form: Form, split: str) -> Iterator[Tensor]:
    relation = form.target.of
    column = graph.column(str(spec.label), relation)
    for ids in inner_graph(graph).split_ids(split, relation).chunks(64 * form.target.width):
        yield known_rows(form, column, ids.astype(np.int64))[1]
