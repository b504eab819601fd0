"""How a task's edges are split, and what each stage must not see."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from ..._base import InputError, RelationName
from ..._graph import Graph, inner_graph, split_by_pair, split_times
from ..labels import SPLIT_NAMES
from ..model_spec import ModelSpec, Splitting, named
from .held_out_pairs import has_held_out_pairs

TIME_NAMES = ("time", "timestamp", "edge_time", "date")
#: Of validation, and of test.
SHARE = 0.1
#: Relations are taken to describe the same events if they agree in one end for so many rows.
_COMPARED_ROWS = 1024


def choose_splitting(
    graph: Graph, task: str, relations: list[RelationName], rule: str | None, aligned: bool
) -> Splitting:
    counts = {named(relation): graph.num_edges(relation) for relation in relations}
    if aligned and len(set(counts.values())) > 1:
        raise InputError(f"--aligned relations have equally many edges, but these have: {counts}.")
    aligned = aligned or _are_aligned(graph, relations)
    has_all = (name for name in TIME_NAMES if all(name in graph.columns(r) for r in relations))
    time, stored = next(has_all, None), [of for of in relations if graph.splits(of)]
    if rule is None and stored:
        for relation in relations:
            if "train" not in graph.splits(relation):
                raise InputError(
                    f"{named(relation)} has no split named 'train'. Import it with one, or give "
                    "--split-by time or random."
                )
        starts = _starts_of_stored(graph, relations, time) if time else None
        return Splitting("stored", time if starts else None, starts, aligned=aligned)
    if rule is None and task == "link" and has_held_out_pairs(graph, relations):
        return Splitting("pairs")
    own = Splitting("random", replaces_stored=bool(stored), aligned=aligned)
    if rule == "random" or (rule is None and time is None):
        return own
    if time is None:
        raise InputError(
            f"--split-by time needs a column named {' or '.join(map(repr, TIME_NAMES))} on each "
            f"of: {', '.join(counts)}. Import the graph with --time, or use --split-by random."
        )
    deciders = relations[:1] if aligned else relations
    starts = split_times(inner_graph(graph), deciders, time, (SHARE, SHARE))
    return replace(own, by="time", time=time, starts=starts)


def with_splits(
    graph: Graph, task: str, relations: list[RelationName], splitting: Splitting
) -> Graph:
    """The graph with the run's own splits, unless it has come with splits since."""
    has_stored = all(graph.splits(relation) for relation in relations)
    if splitting.by in ("stored", "pairs") or (has_stored and not splitting.replaces_stored):
        return graph
    if task == "link" and splitting.by == "random":
        inner = copy.copy(inner_graph(graph))
        made = split_by_pair(inner, relations, (SHARE, SHARE), splitting.aligned)
        inner.edge_splits = inner.edge_splits | made
        return Graph(inner)
    time, starts = (splitting.time, splitting.starts) if splitting.by == "time" else (None, None)
    return graph.split_edges(
        relations, val=SHARE, test=SHARE, time_attr=time, at=starts, aligned=splitting.aligned
    )


def split_names(graph: Graph, relations: Sequence[RelationName]) -> dict[str, str]:
    """The split behind each stage, where all the relations have one."""
    found = {}
    for stage, names in SPLIT_NAMES.items():
        for name in reversed(names):
            if all(name in graph.splits(relation) for relation in relations):
                found[stage] = name
    return found


def hidden_for(graph: Graph, split: str | None) -> list[str]:
    """The edge splits that the seeds of `split` do not see. Those of a test see validation's."""
    if split is None:
        return []
    there = dict.fromkeys(name for of in inner_graph(graph).row_owners for name in graph.splits(of))
    hidden = {split} - {"train"} | {name for name in there if name.startswith("test")}
    if not split.startswith("test"):
        hidden |= set(SPLIT_NAMES["val"])
    return [name for name in there if name in hidden]


def are_same_events(graph: Graph, one: RelationName, other: RelationName) -> bool:
    """Whether row i of both seems to describe one event."""
    if (count := graph.num_edges(one)) != graph.num_edges(other):
        return False
    rows = np.unique(np.linspace(0, count - 1, min(count, _COMPARED_ROWS)).astype(np.int64))
    own, others = (
        {
            (kind, ids.tobytes())
            for kind, ids in zip(of[::2], graph.edge_index(rows, of), strict=True)
        }
        for of in (one, other)
    )
    return bool(own & others)


def in_words(spec: ModelSpec) -> str:
    splitting = spec.splitting
    how = {
        "time": f"split 80/10/10 by {splitting.time!r}",
        "random": "split 80/10/10 at random",
        "stored": "split as in the store" + ", which is by time" * bool(splitting.time),
        "pairs": "all trained on, and the store's held-out pairs are scored",
    }[splitting.by]
    aligned = splitting.aligned and len(spec.targets) > 1
    return f"The edges are {how}." + " Row i of each relation is one event." * aligned


def _are_aligned(graph: Graph, relations: list[RelationName]) -> bool:
    twins = [pair for pair in combinations(relations, 2) if are_same_events(graph, *pair)]
    if twins and {of for pair in twins for of in pair} != set(relations):
        one, other = map(named, twins[0])
        raise InputError(
            f"{one} and {other} describe the same events, and the other relations do not. Train "
            "on them in a run of their own, or give --aligned if all do."
        )
    return bool(twins)


def _starts_of_stored(
    graph: Graph, relations: list[RelationName], time: str
) -> tuple[float, float] | None:
    """When validation and test start, if no training edge comes after either."""
    inner, bounds = inner_graph(graph), dict.fromkeys(SPLIT_NAMES, (math.inf, -math.inf))
    for stage, name in split_names(graph, relations).items():
        for relation in relations:
            column = graph.column(time, relation)
            for ids in inner.split_ids(name, relation).chunks(64):
                times, (first, last) = column[ids], bounds[stage]
                bounds[stage] = min(first, times.min().item()), max(last, times.max().item())
    test = bounds["test"][0]
    val = min(bounds["val"][0], test)
    is_ordered = bounds["train"][0] < val < math.inf and bounds["train"][1] <= val
    return (val, test) if is_ordered else None
