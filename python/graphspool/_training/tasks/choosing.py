"""Which task the user means: its kind, its labels, and the nodes or edges that have them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..._base import InputError, Owner, RelationName
from ..._graph import Graph, inner_graph, reverses
from ..classifier_spec import LABEL_NAMES, find_labels
from ..model_spec import PAIR_TASKS, named
from ..request import Request, say
from .edge_splits import TIME_NAMES
from .label_forms import likely_task

EDGE_LABEL_NAMES = ("edge_label", *LABEL_NAMES)


@dataclass(frozen=True)
class Choice:
    task: str
    label: str | None
    owners: list[Owner]

    def is_node_classes(self, graph: Graph) -> bool:
        if self.task != "classify" or not isinstance(self.owners[0], str):
            return False
        return math.prod(graph.column(str(self.label), self.owners[0]).shape[1:]) == 1


def choose(graph: Graph, request: Request) -> Choice:
    task = request.task
    if task is None and request.given.get("model") == "lightgcn":
        task = "recommend"
    if request.top is not None and task != "recommend":
        raise InputError("--top is for --task recommend. Leave it out.")
    if task in PAIR_TASKS or request.relations or _has_only_edge_labels(graph, request):
        if request.node_type is not None:
            raise InputError("--node-type is for labels of nodes. Name edges with --relation.")
        return _of_pairs(graph, request, task) if task in PAIR_TASKS else _of_edges(graph, request)
    node_type, label = find_labels(graph, request.node_type, request.label)
    if request.split_by or request.aligned:
        raise InputError(
            f"--split-by and --aligned are for edges, and {label!r} labels nodes. Name a relation "
            "with --relation, or import the nodes with a split."
        )
    return Choice(task or "classify", label, [node_type])


def relations_named(graph: Graph, names: tuple[str, ...]) -> list[RelationName]:
    inner = inner_graph(graph)
    found = list(dict.fromkeys(map(inner.relation, names)))
    for at, relation in enumerate(found):
        if twice := set(reverses(inner, relation)) & set(found[:at]):
            raise InputError(
                f"{named(relation)} is the reverse of {named(min(twice))}. Name only one of them."
            )
    return found


def _forward(graph: Graph) -> list[RelationName]:
    """The relations that are no reverse of an earlier one."""
    inner = inner_graph(graph)
    found: list[RelationName] = []
    for relation in sorted(inner.row_owners, key=lambda of: of[1].startswith("rev_")):
        if not found or not set(reverses(inner, relation)) & set(found):
            found.append(relation)
    return found


def _has_only_edge_labels(graph: Graph, request: Request) -> bool:
    names = [request.label] if request.label else LABEL_NAMES
    if request.node_type or any(n in graph.columns(of) for of in graph.node_types for n in names):
        return False
    return any(_label_of(graph, relation, request) for relation in graph.relations)


def _label_of(graph: Graph, relation: RelationName, request: Request) -> str | None:
    columns = graph.columns(relation)
    found = [n for n in ([request.label] if request.label else EDGE_LABEL_NAMES) if n in columns]
    if not found and request.task and not request.label:
        # A table of ratings has nothing else to predict.
        others = [name for name in columns if name not in (*TIME_NAMES, "edge_attr")]
        found = others if len(others) == 1 else []
    return next(iter(found), None)


def _only(candidates: list[RelationName], what: str) -> list[RelationName]:
    if len(candidates) > 1:
        names = ", ".join(map(named, candidates))
        raise InputError(f"several relations {what}: {names}. Name one or more with --relation.")
    if not candidates:
        raise InputError("the store has no edges. Import a graph that has some.")
    return candidates


def _of_pairs(graph: Graph, request: Request, task: str) -> Choice:
    if request.label:
        raise InputError(f"--task {task} learns from the edges themselves. Leave --label out.")
    relations = relations_named(graph, request.relations) or _only(
        _forward(graph), "could be meant"
    )
    if task == "recommend" and len(relations) > 1:
        raise InputError("--task recommend takes one --relation.")
    return Choice(task, None, [*relations])


def _of_edges(graph: Graph, request: Request) -> Choice:
    relations = relations_named(graph, request.relations)
    if not relations:
        labelled = [of for of in _forward(graph) if _label_of(graph, of, request)]
        labelled = labelled or [of for of in graph.relations if _label_of(graph, of, request)]
        relations = _only(labelled, "have labels")
    label = _label_of(graph, relations[0], request)
    for relation in relations:
        if label not in (columns := graph.columns(relation)):
            wanted = repr(label or request.label or EDGE_LABEL_NAMES[0])
            raise InputError(
                f"{named(relation)} has no column {wanted}. Name the labels with --label, from: "
                f"{', '.join(columns) or 'none'}. For the edges themselves, give --task link."
            )
    task = request.task
    if task is None:
        likely = {likely_task(graph.column(str(label), relation)) for relation in relations}
        task = "regress" if "regress" in likely else "classify"
        holds = "amounts" if task == "regress" else "classes"
        say(f"The edges' {label!r} seems to hold {holds}, so this is --task {task}.")
    return Choice(task, label, [*relations])
