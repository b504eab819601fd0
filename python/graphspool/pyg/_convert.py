"""From a `Batch` to PyG's `Data` or `HeteroData`, without copying."""

import copy
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import filter_edge_store_, filter_node_store_

from .._arrays import KEYS, cut, matrices_of, matrix_like, shape_of, value_column
from .._base import TARGET_FIELDS, TRIPLET_FIELDS, InputError, Owner, RelationName, to_numpy
from .._importers import DataGraph
from .._loading import Batch, Fields, expands_every_node
from .._torch.tensors import to_tensor

#: What an earlier batch, given as the graph, says of itself.
_OF_A_BATCH = ("num_sampled_nodes", "num_sampled_edges")
#: Marks a batch of `layers=True`. PyG keeps a name with an underscore out of a batch's keys.
_LAYERS = "_graphspool_layers"


def has_layers(data: Any) -> bool:
    return _LAYERS in vars(data.stores[0])


def _mark_layers(data: Any, batch: Batch) -> None:
    marks = vars(data.stores[0])
    if expands_every_node(batch):
        marks[_LAYERS] = True
    else:
        marks.pop(_LAYERS, None)


def _converted(value: Any) -> Any:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return to_tensor(value) if is_numbers else value


def _groups(batch: Batch) -> dict[Owner, Fields]:
    named: list[tuple[Owner, Fields]] = [*batch.nodes.items(), *batch.edges.items()]
    groups = {owner: {k: _converted(v) for k, v in fields.items()} for owner, fields in named}
    triplets = [
        name
        for name, fields in batch.edges.items()
        if "input_id" in fields and "edge_label_index" not in fields
    ]
    # PyG keeps a triplet's fields with its nodes. Those of several relations would collide there.
    if len(triplets) == 1 and batch.typed:
        (src, _, dst), fields = triplets[0], groups[triplets[0]]
        for name, node_type in zip(TRIPLET_FIELDS, (src, dst, dst), strict=True):
            groups[node_type][name] = fields.pop(name)
        if "seed_time" in fields:
            groups[src]["seed_time"] = groups[dst]["seed_time"] = fields.pop("seed_time")
    return groups


def _storage(data: Any, owner: Owner, typed: bool) -> Any:
    if not typed:
        return data._store
    # `data[name]` would look through all edge types for a short name.
    return data.get_node_store(owner) if isinstance(owner, str) else data.get_edge_store(*owner)


def _attributes(storage: Any) -> dict[str, Any]:
    """Setting an item clears caches that a new storage lacks, and takes a third of a tiny batch."""
    return storage._mapping


def to_data(batch: Batch) -> Any:
    out = HeteroData() if batch.typed else Data()
    for owner, fields in _groups(batch).items():
        _attributes(_storage(out, owner, batch.typed)).update(fields)
    _mark_layers(out, batch)
    return out


def to_data_like(batch: Batch, graph: DataGraph) -> Any:
    """As `to_data`, keeping the class of the user's object and its other attributes."""
    out, groups = copy.copy(graph.data), _groups(batch)
    if batch.typed:
        _empty_added_types(out, graph)
    stores = {owner: _storage(out, owner, batch.typed) for owner in groups}
    for owner, fields in groups.items():
        store = stores[owner]
        stale = [*_OF_A_BATCH]
        if graph.has(owner):
            stale += [*graph.columns(owner), *graph.cutters(owner)]
        if not isinstance(owner, str) and "input_id" in fields:
            stale += TARGET_FIELDS
        attributes = _attributes(store)
        for name in stale:
            attributes.pop(name, None)
        if isinstance(owner, str):
            if "num_nodes" in attributes:
                store.num_nodes = len(fields["n_id"])
        elif graph.has(owner):
            counts = [len(groups[name]["n_id"]) for name in owner[::2]]
            _keep_form(store, fields, graph, owner, counts)
    for owner, fields in groups.items():
        _attributes(stores[owner]).update(fields)
    _mark_layers(out, batch)
    return out


def _empty_added_types(out: Any, graph: DataGraph) -> None:
    """Nothing is sampled of a node type or a relation that came after the loader."""
    for name, store in out.node_items():
        if not graph.has_node_type(name):
            filter_node_store_(graph.data[name], store, torch.arange(0))
    for name, store in out.edge_items():
        if name not in graph.matrices and any(key in store for key in ("edge_index", *KEYS)):
            none = torch.arange(0)
            for key in matrices_of(store):
                raise InputError(
                    f"{key} of {name!r} was added after the loader was made. Make a new loader."
                )
            filter_edge_store_(graph.data[name], store, none, none, none)


def _keep_form(
    store: Any, fields: Fields, graph: DataGraph, relation: RelationName, counts: list[int]
) -> None:
    """Give the batch its edges as the user keeps them: as `edge_index`, as matrices, or not."""
    matrices, own, edge_index = (
        matrices_of(_attributes(store)),
        graph.matrices[relation],
        fields["edge_index"],
    )
    for key, matrix in matrices.items():
        del store[key]
        if key in own:
            values = fields.pop(value_column(key), None)
            store[key] = matrix_like(key, matrix, edge_index, values, counts)
    if not graph.lacks_edge_index[relation]:
        return
    del fields["edge_index"]
    if own:
        # Only the order of the matrix's values is left to tell which edge a row belongs to.
        by_rows = "csc" not in str(getattr(matrices.get(own[0]), "layout", ""))
        order = np.lexsort(to_numpy(edge_index)[:: 1 if by_rows == (own[0] == "adj_t") else -1])
        replaced = TARGET_FIELDS if "input_id" in fields else ()
        of_edges = {"e_id", "num_folded", *graph.columns(relation), *graph.cutters(relation)}
        for name in fields.keys() & of_edges:
            if name not in replaced and name != "input_id":
                value = fields[name]
                axis = graph.data.__cat_dim__(name, value, store) % len(shape_of(value))
                fields[name] = _converted(cut(value, order, axis, name))
