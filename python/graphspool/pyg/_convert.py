"""From a `Batch` to PyG's `Data` or `HeteroData`, without copying."""

import copy
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader.utils import index_select

from .._batch import TRIPLET_FIELDS, Batch, Fields
from .._data_graph import DataGraph
from .._graph import Owner
from .._request import TARGET_FIELDS
from .._tensors import to_tensor


def _converted(value: Any) -> Any:
    return to_tensor(value) if isinstance(value, np.ndarray) else value


def _groups(batch: Batch) -> dict[Owner, Fields]:
    named: list[tuple[Owner, Fields]] = [*batch.nodes.items(), *batch.edges.items()]
    groups = {owner: {k: _converted(v) for k, v in fields.items()} for owner, fields in named}
    triplets = [name for name, fields in batch.edges.items() if "src_index" in fields]
    # PyG keeps a triplet's fields with its nodes. Those of several relations would collide there.
    if len(triplets) == 1 and batch.typed:
        (src, _, dst), fields = triplets[0], groups[triplets[0]]
        for name, node_type in zip(TRIPLET_FIELDS, (src, dst, dst), strict=True):
            groups[node_type][name] = fields.pop(name)
        if "seed_time" in fields:
            groups[src]["seed_time"] = groups[dst]["seed_time"] = fields.pop("seed_time")
    return groups


def to_data(batch: Batch) -> Any:
    out = HeteroData() if batch.typed else Data()
    for owner, fields in _groups(batch).items():
        (out[owner] if batch.typed else out._store).update(fields)
    return out


def to_data_like(batch: Batch, graph: DataGraph, chosen: dict[Owner, list[str]]) -> Any:
    """As `to_data`, keeping the class of the user's object and its other attributes."""
    out, groups = copy.copy(graph._data), _groups(batch)
    stores = {owner: out[owner] if batch.typed else out._store for owner in groups}
    for owner, fields in groups.items():
        store = stores[owner]
        stale = [*graph._columns.get(owner, []), *graph._others.get(owner, [])]
        if not isinstance(owner, str) and "input_id" in fields:
            stale += TARGET_FIELDS
        for name in stale:
            store.pop(name, None)
        if isinstance(owner, str) and "num_nodes" in store:
            store.num_nodes = len(fields["n_id"])
        ids = fields.get("n_id" if isinstance(owner, str) else "e_id")
        for name in graph._others.get(owner, []):
            is_target = name in TARGET_FIELDS and "input_id" in fields
            if name in chosen[owner] and not is_target:
                fields[name] = _slice(graph._owners[owner], name, ids)
    for owner, fields in groups.items():
        stores[owner].update(fields)
    return out


def _slice(storage: Any, name: str, ids: Any) -> Any:
    value = storage[name]
    if isinstance(value, list | tuple):
        return [value[at] for at in ids.tolist()]
    axis = storage._parent().__cat_dim__(name, value, storage)
    if isinstance(value, torch.Tensor):
        return torch.index_select(value, axis, ids.to(value.device))
    if isinstance(value, np.ndarray):
        return np.take(value, ids.cpu().numpy(), axis)
    return index_select(value, ids, axis)
