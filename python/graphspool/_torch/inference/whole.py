"""`layerwise`: its arguments, its files, and a pass for each layer."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import torch

from ..._arrays import Array, LiveArray
from ..._base import (
    NODE,
    ExistsError,
    InputError,
    explained,
    is_tensor,
    one_of,
    spelling,
    storage_error,
    unknown,
    wrong_form,
)
from ..._engine import working_memory
from ..._graph import Column, InnerGraph, inner_column, inner_graph
from ..._importers import as_graph
from .gcn import Degrees
from .layers import Caller, stages
from .passes import Pass
from .subgraphs import Relation, Topology
from .topology import checked, stored, without_held_out

#: With less, pieces are so small that calling the layer takes most of the time.
_LEAST_BYTES = 4 << 20


def layerwise(
    graph: Any,
    layers: Iterable[Callable[..., Any]],
    out: str | os.PathLike[str],
    *,
    x: Any = "x",
    edge_columns: str | Sequence[str] = (),
    relations: Iterable[Relation] | None = None,
    dtype: Any = None,
    device: str | torch.device = "cpu",
    held_out: Iterable[str] | None = None,
) -> Any:
    """What `layers` would give on the whole graph: an `Array`, or a dict of them by node type.

    A layer is called as `layer(x, edge_index, *edge_columns)`, with dicts on a typed graph, on
    pieces that fit the graph's budget. One that takes only `x`, such as an activation, is applied
    to the output of the one before. Modules are in evaluation mode meanwhile.

    Args:
        graph: A `Graph`, the path of a store, or a PyG `Data` or `HeteroData`.
        out: A new folder. It gets `layer1.npy` and so on, or `layer1/TYPE.npy`.
        x: The first layer's input: a column's name or an array, or a dict of those by type.
        edge_columns: Names of edge columns, passed to the layers that have room for them.
        relations: The relations to follow, if not all.
        dtype: The type in which outputs are saved, if not their own. float16 halves the disk.
        device: Where the layers are.
        held_out: The edge splits to leave out, as a loader would. By default none, with a warning
            if "val" or "test" would have been; `[]` gives no warning.
    """
    graph = inner_graph(as_graph(graph))
    if dtype is not None:
        dtype = one_of(spelling(dtype), "dtype", ["float16", "float32", "float64"])
    steps, rows = stages(layers), _inputs(graph, x)
    names = _column_names(edge_columns)
    if not isinstance(relations, Iterable | None):
        raise wrong_form("relations", relations, "Give a list of relations")
    if not isinstance(out, str | os.PathLike):
        raise wrong_form("out", out, "Give the path of a new folder")
    followed = graph.relations if relations is None else list(map(graph.relation, relations))
    topology = stored(graph, followed, set(rows), edge_ids=bool(names))
    columns = [_edge_column(graph, topology, name) for name in names]
    out, engine = Path(out), graph.store.engine
    files: dict[str, Path] = {}

    with explained(out), ExitStack() as cleanup, torch.no_grad():
        work = _work_folder(out)
        cleanup.callback(shutil.rmtree, work, ignore_errors=True)
        topology = without_held_out(graph, topology, held_out, work)
        least_bytes = min(_LEAST_BYTES, engine.memory_bytes // 8)
        memory_bytes = cleanup.enter_context(
            working_memory(engine, least_bytes, engine.memory_bytes)
        )
        degrees = Degrees(work, memory_bytes // 8)
        for number, stage in enumerate(steps, 1):
            caller = Caller(stage, graph.typed, columns, torch.device(device))
            seen = topology if stage.layer else replace(topology, relations={})
            step = Pass(f"layer {number}", caller, seen, rows, memory_bytes)
            with ExitStack() as changes:
                sample = step.prepare(degrees, changes)
                files = {kind: _file(number, kind, graph.typed) for kind in sample}
                step.run(sample, {kind: work / "out" / file for kind, file in files.items()}, dtype)
            rows = {kind: Array(work / "out" / file) for kind, file in files.items()}
        (work / "out").rename(out)
    last = {kind: Array(out / file) for kind, file in files.items()}
    return last if graph.typed else last[NODE]


def _column_names(value: Any) -> list[str]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise wrong_form("edge_columns", value, "Give names of edge columns: ['edge_attr']")
    return names


def _work_folder(out: Path) -> Path:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ExistsError(f"{out}: exists. Remove it, or choose a new folder.")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{out.name}.partial-", dir=out.parent))
    except OSError as error:
        raise storage_error(out, "make it", error) from None


def _file(number: int, kind: str, typed: bool) -> Path:
    return Path(f"layer{number}/{quote(kind, safe=' ')}.npy" if typed else f"layer{number}.npy")


def _inputs(graph: InnerGraph, x: Any) -> dict[str, Any]:
    if not graph.typed:
        x = {NODE: x}
    elif isinstance(x, str):
        there = {kind: graph.columns(kind) for kind in graph.node_types}
        if not any(x in names for names in there.values()):
            raise unknown("node column", x, sorted({n for names in there.values() for n in names}))
        x = {kind: x for kind, names in there.items() if x in names}
    elif not isinstance(x, Mapping):
        raise InputError("on a typed graph, x= is a column's name or a dict by node type.")
    rows = {}
    for kind, given in x.items():
        count = graph.count(kind := graph.node_type(kind))
        if isinstance(given, str):
            given = checked(graph.column(given, kind))
        elif isinstance(given, Column):
            given = checked(inner_column(given))
        rows[kind] = LiveArray.of(given, "x") if is_tensor(given) else given
        if tuple(getattr(given, "shape", ()))[:1] != (count,):
            raise InputError(f"x= must be a column's name, or an array of {count} {kind} rows.")
    return rows


def _edge_column(graph: InnerGraph, topology: Topology, name: str) -> dict[Relation, Any]:
    there = {relation: graph.columns(relation) for relation in topology.relations}
    if not any(name in names for names in there.values()):
        raise unknown("edge column", name, sorted({n for names in there.values() for n in names}))
    return {r: checked(graph.column(name, r)) for r, names in there.items() if name in names}
