"""From a choice of task to what its model reads, and whether another store has all that."""

from __future__ import annotations

import math

from ..._base import InputError, Owner, RelationName, unknown, warn
from ..._graph import Graph, inner_graph, reverses, sharing_rows
from ..classifier_spec import FEATURE_NAMES, MAX_LEARNT_ROWS
from ..meanings import lineage
from ..model_spec import PAIR_TASKS, ModelSpec, Splitting, Target, named
from ..request import say
from .choosing import EDGE_LABEL_NAMES, Choice
from .edge_splits import TIME_NAMES, are_same_events, hidden_for

DEFAULT_TOP = 20
_EDGE_FEATURES = ("edge_attr", "edge_feat")


def describe(
    graph: Graph,
    choice: Choice,
    targets: list[Target],
    splitting: Splitting,
    model: str,
    features: list[str] | None,
    top: int | None,
) -> ModelSpec:
    relations = [of for of in choice.owners if not isinstance(of, str)]
    followed = _followed(graph, relations, splitting, model)
    reached = {kind for of in (*followed, *relations) for kind in of[::2]} | set(choice.owners)
    kinds = [kind for kind in graph.node_types if kind in reached]
    owners: list[Owner] = [*kinds, *dict.fromkeys([*relations, *followed])]
    if model == "lightgcn":
        if features:
            raise InputError("lightgcn reads no features. Leave --features out.")
        features = []
    chosen = _features(graph, choice, owners, features, splitting)
    widths = {owner: _width(graph, owner, names) for owner, names in chosen.items()}
    learnt: dict[str, int] = {}
    for kind in sorted((of for of in kinds if not widths[of]), key=graph.num_nodes):
        if sum(learnt.values()) + graph.num_nodes(kind) <= MAX_LEARNT_ROWS:
            learnt[kind] = graph.num_nodes(kind)
        elif model == "lightgcn":
            raise InputError(
                f"lightgcn learns a row for each node, and there are over {MAX_LEARNT_ROWS:,}. "
                "Use --model sage."
            )
    top = (top or DEFAULT_TOP) if choice.task == "recommend" else None
    return ModelSpec(
        choice.task, choice.label, (*targets,), splitting, (*followed,), chosen, widths, learnt, top
    )


def check_fits(spec: ModelSpec, graph: Graph, may_grow: bool) -> None:
    """Refuse a store that lacks something which the trained model reads."""
    inner = inner_graph(graph)
    remedy = "Use the store that the model was trained on, or import one with --like."

    def refuse(cause: str) -> InputError:
        return InputError(f"{inner.store.path}: {cause}. {remedy}")

    for owner, names in spec.features.items():
        if not inner.has(owner):
            raise refuse(f"the model reads {named(owner)}, which the store lacks")
        time = spec.splitting.time if owner in spec.target_relations else None
        if missing := {*names, *filter(None, [time])} - set(graph.columns(owner)):
            raise refuse(f"the rows of {named(owner)} lack {min(missing)!r}")
        if (width := _width(graph, owner, names)) != spec.widths[owner]:
            raise refuse(
                f"the model reads {spec.widths[owner]} features of each {named(owner)}, and the "
                f"store has {width}"
            )
    for target in spec.targets:
        has_labels = spec.label in graph.columns(target.of)
        if has_labels and _width(graph, target.of, (str(spec.label),)) != target.width:
            raise refuse(f"the model's labels of {named(target.of)} have {target.width} numbers")
    for kind, count in spec.learnt_rows.items():
        if graph.num_nodes(kind) < count or (graph.num_nodes(kind) > count and not may_grow):
            raise refuse(f"the model learnt rows for {count:,} nodes of type {kind!r}")


def _followed(
    graph: Graph, targets: list[RelationName], splitting: Splitting, model: str
) -> list[RelationName]:
    inner = inner_graph(graph)
    own = {of for target in targets for of in (target, *reverses(inner, target))}
    if model in ("mlp", "lightgcn"):
        return [of for of in graph.relations if of in own and model == "lightgcn"]
    followed = []
    for relation in graph.relations:
        if splitting.time in graph.columns(relation):
            is_twin = False
        elif relation in own:
            is_twin = splitting.time is not None  # a reverse with no times would show the future
        else:
            is_twin = any(
                are_same_events(graph, relation, target)
                or (splitting.aligned and inner.count(relation) == inner.count(target))
                for target in targets
            )
        if is_twin:
            say(f"{named(relation)} is not followed: its rows would give the predicted ones away.")
        else:
            followed.append(relation)
    return followed


def _features(
    graph: Graph, choice: Choice, owners: list[Owner], given: list[str] | None, splitting: Splitting
) -> dict[Owner, tuple[str, ...]]:
    inner = inner_graph(graph)
    labelled = {*choice.owners}
    labelled |= {r for of in choice.owners if not isinstance(of, str) for r in reverses(inner, of)}
    kin = {
        column
        for owner in (labelled if choice.label else ())
        if choice.label in graph.columns(owner)
        for column in lineage(graph, owner, str(choice.label))
    }

    def is_label(owner: Owner, name: str) -> bool:
        return bool(kin.intersection(lineage(graph, owner, name)))

    def knows_held_out(owner: Owner, name: str) -> bool:
        """Whether it was derived over edges that the task must not know of."""
        if choice.task not in PAIR_TASKS and not splitting.time:
            return False
        for source in lineage(graph, owner, name):
            made = graph.column(source[1], source[0]).derivation or {}
            hidden = set(made.get("held_out") or ()) if splitting.by == "stored" else set()
            if tuple(made.get("over", ())) in labelled and splitting.by != "pairs":
                return not hidden >= {"test", *hidden_for(graph, "train")}
        return False

    if given is not None:
        there = sorted({name for owner in owners for name in graph.columns(owner)})
        for name in given:
            if name not in there:
                raise unknown("feature column", name, there)
            if any(name in graph.columns(of) and is_label(of, name) for of in owners):
                raise InputError(
                    f"--features includes {name!r}, which is or comes from the label. Leave it out."
                )
            if any(name in graph.columns(of) and knows_held_out(of, name) for of in owners):
                warn(f"{name!r} was derived over held-out edges, so the scores will be too good.")
        return {
            of: tuple(n for n in dict.fromkeys(given) if n in graph.columns(of)) for of in owners
        }

    shared = {r for of in choice.owners if not isinstance(of, str) for r in sharing_rows(inner, of)}
    chosen = {}
    for owner in owners:
        free = [name for name in graph.columns(owner) if not is_label(owner, name)]
        usual = FEATURE_NAMES if isinstance(owner, str) else _EDGE_FEATURES
        names = [name for name in usual if name in free][:1]
        if not names and owner in shared:
            names = [name for name in free if _is_plain_attribute(graph, owner, name)]
        if names and knows_held_out(owner, names[0]):
            name = names.pop(0)
            say(f"{name!r} of {named(owner)} is left out: it was derived over held-out edges.")
        chosen[owner] = tuple(names)
    return chosen


def _is_plain_attribute(graph: Graph, relation: Owner, name: str) -> bool:
    """Of the columns that a lone table gives its edges, those that hold amounts."""
    column = graph.column(name, relation)
    is_text = bool(column.names) and column.ndim == 1 and column.dtype.kind in "iu"
    is_special = name in (*TIME_NAMES, *EDGE_LABEL_NAMES) or name.endswith("_mask")
    return not (is_special or is_text or column.derivation)


def _width(graph: Graph, owner: Owner, names: tuple[str, ...]) -> int:
    return sum(math.prod(graph.column(name, owner).shape[1:]) for name in names)
