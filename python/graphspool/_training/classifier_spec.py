"""What a classifier of nodes reads from a store, and what it predicts."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._base import InputError, unknown
from .._graph import inner_graph, reverses
from .settings import RELATIONAL, UNSAMPLED, WITHOUT_EDGES

if TYPE_CHECKING:
    from .._graph import Graph

Relation = tuple[str, str, str]

LABEL_NAMES = ("y", "label", "labels")
FEATURE_NAMES = ("x", "feat", "features")
#: A graph with no features gets a learnt row for each node, if it has no more nodes than this.
MAX_LEARNT_ROWS = 1_000_000
#: For a model that samples nothing, such rows are fixed, random and of this width.
RANDOM_WIDTH = 256


@dataclass(frozen=True)
class ClassifierSpec:
    """It is saved with the weights."""

    node_type: str
    label: str
    classes: int
    #: The relations that the model follows.
    relations: tuple[Relation, ...]
    #: The remaining fields have an entry for each type that the model reads.
    features: dict[str, tuple[str, ...]]
    widths: dict[str, int]
    counts: dict[str, int]

    @property
    def learns_rows(self) -> bool:
        return not any(self.widths.values())

    @property
    def row_width(self) -> int:
        """Of the features that a model which samples nothing reads."""
        return self.widths[self.node_type] or RANDOM_WIDTH

    @property
    def routes(self) -> list[tuple[Relation, ...]]:
        """Such a model's relations, as the ways from the labelled type to itself."""
        legs = 1 if all(source == target for source, _, target in self.relations) else 2
        return [self.relations[at : at + legs] for at in range(0, len(self.relations), legs)]


def find_labels(graph: Graph, node_type: str | None, label: str | None) -> tuple[str, str]:
    """The node type to classify and its column of labels."""
    kinds = graph.node_types
    if node_type is not None and node_type not in kinds:
        raise unknown("node type", node_type, kinds)
    columns = {kind: graph.columns(kind) for kind in ([node_type] if node_type else kinds)}
    names = [label] if label else LABEL_NAMES
    found = {kind: [name for name in names if name in has] for kind, has in columns.items()}
    labelled = [kind for kind in found if found[kind]]
    if not labelled:
        there = sorted({name for has in columns.values() for name in has})
        raise InputError(
            f"no node column is named {' or '.join(map(repr, names))}. Name the labels with "
            f"--label. The node columns are: {', '.join(there) or 'none'}. To learn from the edges "
            "alone, give --task link or --task recommend."
        )
    labelled = [kind for kind in labelled if "train" in graph.splits(kind)] or labelled
    if len(labelled) > 1:
        raise InputError(f"{' and '.join(labelled)} have labels. Choose one with --node-type.")
    return labelled[0], found[labelled[0]][0]


def describe(
    graph: Graph, model: str, node_type: str, label: str, classes: int, features: list[str] | None
) -> ClassifierSpec:
    followed = _followed(graph, model, node_type)
    if model == "label-prop":
        return ClassifierSpec(node_type, label, classes, tuple(followed), {}, {}, {})
    reached = {node_type}
    if model not in UNSAMPLED:
        reached |= {kind for source, _, target in followed for kind in (source, target)}
    kinds = [kind for kind in graph.node_types if kind in reached]
    columns = {kind: graph.columns(kind) for kind in kinds}
    there = sorted({name for has in columns.values() for name in has} - {label})
    if features is None:
        chosen = {kind: [n for n in FEATURE_NAMES if n in columns[kind]][:1] for kind in kinds}
    elif label in features:
        raise InputError(f"--features includes {label!r}, which is the label. Leave it out.")
    elif missing := [name for name in features if name not in there]:
        raise unknown("feature column", missing[0], there)
    else:
        chosen = {kind: [name for name in features if name in columns[kind]] for kind in kinds}
    task = ClassifierSpec(
        node_type,
        label,
        classes,
        tuple(followed),
        {kind: tuple(names) for kind, names in chosen.items()},
        {kind: _width(graph, kind, names) for kind, names in chosen.items()},
        {kind: graph.num_nodes(kind) for kind in kinds},
    )
    if task.learns_rows and features is None and there:
        raise InputError(
            f"no node column is named {' or '.join(map(repr, FEATURE_NAMES))}. Name the features "
            f"with --features, from: {', '.join(there)}. With --features '' each node learns a row."
        )
    if task.learns_rows and sum(task.counts.values()) > MAX_LEARNT_ROWS:
        raise InputError(
            f"the nodes have no features, and there are too many (over {MAX_LEARNT_ROWS:,}) to "
            "learn a row for each. Import the graph with a column 'x'."
        )
    return task


def check_fits(task: ClassifierSpec, graph: Graph, may_grow: bool = False) -> None:
    """Refuse a store that lacks something which the trained model reads."""
    remedy = "Use the store that the model was trained on, or one with the same columns."
    for relation in task.relations:
        if relation not in graph.relations:
            raise InputError(f"the model follows {relation}, which the store lacks. {remedy}")
    for kind, names in task.features.items():
        if kind not in graph.node_types:
            raise InputError(
                f"the model reads nodes of type {kind!r}; the store has none. {remedy}"
            )
        if missing := set(names) - set(graph.columns(kind)):
            raise InputError(f"the store's {kind} rows lack {min(missing)!r}. {remedy}")
        if (width := _width(graph, kind, list(names))) != task.widths[kind]:
            raise InputError(
                f"the model reads {task.widths[kind]} features of each {kind}, and the store has "
                f"{width}. {remedy}"
            )
        new_nodes = graph.num_nodes(kind) - task.counts[kind]
        if task.learns_rows and (new_nodes < 0 or (new_nodes and not may_grow)):
            raise InputError(f"the model learnt rows for {task.counts[kind]} nodes. {remedy}")


def _followed(graph: Graph, model: str, node_type: str) -> list[Relation]:
    if model in WITHOUT_EDGES:
        return []
    every = graph.relations
    within = [relation for relation in every if relation[0] == relation[2] == node_type]
    if model in UNSAMPLED:
        return within or _there_and_back(graph, model, node_type)
    return every if model in RELATIONAL or not within else within


def _there_and_back(graph: Graph, model: str, node_type: str) -> list[Relation]:
    """Each relation into the type, after its reverse or else after another the other way."""
    found, inner = [], inner_graph(graph)
    for back in graph.relations:
        if back[2] == node_type and (opposite := inner.relations_named((node_type, back[0]))):
            found += [[*reverses(inner, back), *opposite][0], back]
    if not found:
        raise InputError(
            f"{model} needs edges that lead from each {node_type} to others, directly or through "
            "one other type, and the store has none. Import it with --undirected."
        )
    return found


def _width(graph: Graph, kind: str, names: list[str]) -> int:
    return sum(math.prod(graph.column(name, kind).shape[1:]) for name in names)
