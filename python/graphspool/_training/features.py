"""The graph that the MAG240M baselines expect: edges both ways, and features on every type."""

import sys
import time
from pathlib import Path

from .._base import InputError, try_lock
from .._graph import Graph, held_out_splits, inner_graph
from .._importers import open
from .._jobs import derive
from .classifier_spec import FEATURE_NAMES
from .settings import RELATIONAL, WITHOUT_EDGES

_LOCK = "features.lock"
_POLL_S = 0.5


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
    """Give each type that lacks features the mean of its neighbours'. Ranks and jobs that start
    together derive each column once."""
    from .request import is_first_rank  # it loads torch

    # The features must not know of the edges that training hides.
    hidden = {split.name for split in held_out_splits(inner_graph(graph), None, {None})}
    has_waited = False
    while _next_step(open(store, memory=memory)):
        if lock := try_lock(store / _LOCK):
            with lock.file:
                if lock.is_enforced or is_first_rank():
                    try:
                        return _derive_all(store, memory, hidden)
                    finally:
                        (store / _LOCK).unlink(missing_ok=True)
        if not has_waited:
            print("Waiting for another process to derive the features...", file=sys.stderr)
        has_waited = True
        time.sleep(_POLL_S)


def _derive_all(store: Path, memory: str | None, hidden: set[str]) -> None:
    while step := _next_step(open(store, memory=memory)):
        (source, _, target), column = step
        print(f"Deriving each {target}'s {column}: the mean over its {source}s.", file=sys.stderr)
        derive(store, "mean", column, of=target, over=step[0], memory=memory, held_out=hidden)


def _next_step(graph: Graph) -> tuple[tuple[str, str, str], str] | None:
    """A relation from a type that has features to one that has none, and the features' name."""
    has = {
        k: [name for name in FEATURE_NAMES if name in graph.columns(k)] for k in graph.node_types
    }
    return next(((r, has[r[0]][0]) for r in graph.relations if has[r[0]] and not has[r[2]]), None)
