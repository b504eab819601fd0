"""Making one store's derived columns again, in another."""

import math
from pathlib import Path
from typing import Any

from .._base import InputError, Owner
from .._engine import Settings, Step
from .._graph import InnerGraph, inner_graph, open_with
from .columns import write_column
from .derive import derive

#: An owner and one of its columns.
_Named = tuple[Owner, str]


def replay(old: InnerGraph, store: Path, settings: Settings) -> list[str]:
    """Returns notes on what was made, and on the old columns that the new store lacks."""
    made: dict[_Named, None] = {}
    #: Columns that cannot be made again. One of the same name is something else.
    lost: set[_Named] = set()
    for owner, step in _needed_steps(old):
        graph = inner_graph(open_with(store, settings))
        if step.record is not None and all(
            graph.has(of)
            and (name is None or (name in graph.columns(of) and (of, name) not in lost))
            for of, name in [(owner, None), *_inputs(owner, step.record)]
        ):
            _repeat(graph, owner, step.name, step.record, old)
            made[owner, step.name] = None
            lost.discard((owner, step.name))
        else:
            lost.add((owner, step.name))
    graph, there = inner_graph(open_with(store, settings)), old.store.path.name

    def listed(columns: Any) -> str:
        return ", ".join(f"{name}{old.whose(owner)}" for owner, name in columns)

    notes = [f"derived {listed(made)}, as in {there}"] if made else []
    owners: list[Owner] = [*old.node_types, *old.row_owners]
    columns = [(of, name) for of in owners if graph.has(of) for name in old.columns(of)]
    if lacking := [(of, name) for of, name in columns if name not in graph.columns(of)]:
        notes.append(f"{there} has {listed(lacking)}, and this store has not")
    if other := [of for of in columns if of in lost and of not in lacking]:
        notes.append(
            f"{listed(other)} had been replaced in {there}, in a way that was not repeated"
        )
    return notes


def _inputs(owner: Owner, record: dict[str, Any]) -> list[tuple[Owner, Any]]:
    """The columns that a step reads. A relation whose edges it reads has no name beside it."""
    if "over" not in record:
        return [(owner, record["column"])]
    src, middle, dst = record["over"]
    gathered = src if dst == owner else dst
    return [(gathered, record["column"]), ((src, middle, dst), record.get("weights"))]


def _needed_steps(old: InnerGraph) -> list[tuple[Owner, Step]]:
    """Those that lead to the present columns, oldest first."""
    owners: dict[str, Owner] = {"___".join(name): name for name in old.row_owners}
    owners |= {name: name for name in old.node_types}
    needed = {(owner, name) for owner in owners.values() for name in old.columns(owner)}
    steps = []
    for step in reversed(old.store.manifest.history):
        if step.of in owners and ((owner := owners[step.of]), step.name) in needed:
            needed.remove((owner, step.name))
            for of, name in _inputs(owner, step.record) if step.record else ():
                needed.add((of if isinstance(of, str) else old.relations[old.row_owner(of)], name))
            steps.append((owner, step))
    return steps[::-1]


def _repeat(
    graph: InnerGraph, owner: Owner, name: str, record: dict[str, Any], old: InnerGraph
) -> None:
    operation, column = record["operation"], record["column"]
    if "shift" in record:
        width = math.prod(graph.columns(owner)[column].shape[1:])
        if not len(record["shift"]) == len(record["scale"]) == width:
            raise InputError(
                f"{old.store.path}: {name}{old.whose(owner)} was scaled from rows of "
                f"{len(record['shift'])} numbers, and the new {column} has {width}. Give it the "
                "same features, or leave --like out."
            )
        job = {"rescale": {key: record[key] for key in ("shift", "scale")}}
        write_column(graph, owner, name, job, record, overwrite=True)
        return
    keys = ("bits",) if operation == "quantize" else ("dtype", "weights", "norm", "self_loops")
    options = {key: record[key] for key in keys if key in record}
    if "over" in record:
        splits = {split for of in graph.row_owners for split in graph.splits(of)}
        options["over"] = tuple(record["over"])
        options["held_out"] = [split for split in record.get("held_out", []) if split in splits]
    if "hop" in record:
        # It goes on from the hops that the steps before have made.
        options["hops"], name = record["hop"], name.rpartition("_hop")[0]
    options |= {"of": owner, "name": name, "memory": graph.store.settings.memory_bytes}
    derive(graph.store.path, operation, column, overwrite=True, **options)
