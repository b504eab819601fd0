"""The graph that the MAG240M baselines expect: edges both ways, and features on every type."""

import fcntl
import os
import sys
from pathlib import Path

from .._base import InputError
from .._graph import Graph, held_out_splits, inner_graph
from .._importers import open
from .._jobs import derive
from .settings import RELATIONAL, WITHOUT_EDGES
from .classifier_spec import FEATURE_NAMES


def lacks_features(graph: Graph, store: Path, model: str) -> bool:
    """Whether `derive_features` has work to do for the preset's `model`."""
    directions = {relation[::2] for relation in graph.relations}
    one_way = [r for r in graph.relations if r[::-2] not in directions]
    if one_way and model not in WITHOUT_EDGES:
        raise InputError(
            f"{store}: has {one_way[0]} in one direction only, and the preset's models use both. "
            "Import it again with --undirected."
        )
    return model in RELATIONAL and _next_step(graph) is not None


def derive_features(graph: Graph, store: Path, memory: str | None) -> None:
    """Give each type that lacks features the mean of its neighbours'."""
    # The features must not know of the edges that training hides.
    hidden = {split.name for split in held_out_splits(inner_graph(graph), None, {None})}
    # Ranks and jobs that start together must derive each column once.
    lock = os.open(store.resolve().parent, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("Waiting for another process to derive the features...", file=sys.stderr)
            fcntl.flock(lock, fcntl.LOCK_EX)
        while step := _next_step(open(store, memory=memory)):
            (source, _, target), column = step
            print(
                f"Deriving each {target}'s {column}: the mean over its {source}s.", file=sys.stderr
            )
            derive(store, "mean", column, of=target, over=step[0], memory=memory, held_out=hidden)
    finally:
        os.close(lock)


def _next_step(graph: Graph) -> tuple[tuple[str, str, str], str] | None:
    """A relation from a type that has features to one that has none, and the features' name."""
    has = {
        k: [name for name in FEATURE_NAMES if name in graph.columns(k)] for k in graph.node_types
    }
    return next(((r, has[r[0]][0]) for r in graph.relations if has[r[0]] and not has[r[2]]), None)
