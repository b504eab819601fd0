"""`layerwise`: its arguments, its files, and a pass for each layer."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..._arrays import Array, LiveArray
from ..._base import NODE, InputError, explained, is_tensor, one_of, spelling, unknown, wrong_form
from ..._graph import Column, InnerColumn, InnerGraph, held_out_of_job, inner_column, inner_graph
from ..._importers import as_graph
from .folder import work_folder
from .gcn import Degrees
from .identity import identity_of
from .layers import Caller, stages
from .passes import Pass, Shared
from .products import Propagators
from .rows import as_column
from .scope import Relation, Scope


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
    to the output of the one before. Modules are in evaluation mode meanwhile. PyG's linear layers
    are computed as sparse products. A call that was killed goes on from its last finished layer.

    Args:
        graph: A `Graph`, the path of a store, or a PyG `Data` or `HeteroData`.
        layers: The steps of the model, in order: modules or functions.
        out: A new folder. It gets `layer1.npy` and so on, or `layer1/TYPE.npy`.
        x: The first layer's input: a column's name or an array, or a dict of those by type.
        edge_columns: Names of edge columns, passed to the layers that have room for them.
        relations: The relations to follow, if not all.
        dtype: The type in which outputs are saved, if not their own. float16 halves the disk.
        device: Where the layers are.
        held_out: The edge splits to leave out, as a loader would. By default none, with a warning
            if "val" or "test" would have been; `[]` gives no warning.

    Example:
        >>> import torch
        >>> from torch_geometric.nn import SAGEConv
        >>> from graphspool.inference import layerwise
        >>> layers = [SAGEConv(1, 8), torch.relu, SAGEConv(8, 2)]
        >>> layerwise("papers.gs", layers, "embeddings").shape
        (4, 2)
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
    followed = list(dict.fromkeys(followed))
    kinds = {*rows, *(kind for relation in followed for kind in relation[::2])}
    counts = {kind: graph.count(kind) for kind in graph.node_types if kind in kinds}
    columns = [(name, _edge_column(graph, followed, name)) for name in names]
    out, device = Path(out), torch.device(device)

    with explained(out), work_folder(out, graph.typed) as folder, torch.no_grad():
        scope = Scope(graph, counts, followed, columns, held_out_of_job(graph, held_out, followed))
        scratch = graph.store.engine.temporary_folder()
        shared = Shared(Propagators(scope), Degrees(scope, scratch.path), scratch.path)
        given = (graph.store.manifest.id, followed, columns, scope.held_out, rows, dtype, device)
        work = identity_of(*given)
        for number, stage in enumerate(steps, 1):
            work = work and identity_of(work, stage)
            if (written := folder.finished(number, work)) is None:
                folder.clear()
                caller = Caller(stage, graph.typed, len(columns), device)
                relations = followed if stage.layer else []
                seen = replace(scope, relations=relations, edge_columns=columns[: caller.columns])
                with ExitStack() as stack:
                    step = Pass(f"layer {number}", caller, (seen, rows, shared), stack)
                    written = list(step.sample)
                    step.write({of: folder.path / folder.file(number, of) for of in written}, dtype)
                folder.finish(number, work, written)
            files = {kind: folder.file(number, kind) for kind in written}
            rows = {kind: as_column(graph, Array(folder.path / of)) for kind, of in files.items()}
    last = {kind: Array(out / file) for kind, file in files.items()}
    return last if graph.typed else last[NODE]


def _column_names(value: Any) -> list[str]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise wrong_form("edge_columns", value, "Give names of edge columns: ['edge_attr']")
    return names


def _checked(column: InnerColumn) -> InnerColumn:
    """For an array that is read by scattered rows."""
    column.add_checksums()
    return column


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
            given = _checked(graph.column(given, kind))
        elif isinstance(given, Column):
            given = _checked(inner_column(given))
        elif isinstance(given, Array):
            given = as_column(graph, given)
        rows[kind] = LiveArray.of(given, "x") if is_tensor(given) else given
        if tuple(getattr(given, "shape", ()))[:1] != (count,):
            raise InputError(f"x= must be a column's name, or an array of {count} {kind} rows.")
    return rows


def _edge_column(
    graph: InnerGraph, followed: list[Relation], name: str
) -> dict[Relation, InnerColumn]:
    there = {relation: graph.columns(relation) for relation in followed}
    if not any(name in names for names in there.values()):
        raise unknown("edge column", name, sorted({n for names in there.values() for n in names}))
    return {r: _checked(graph.column(name, r)) for r, names in there.items() if name in names}
