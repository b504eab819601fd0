"""PyG's `(FeatureStore, GraphStore)`: the edges are read once, and features for each batch."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data, FeatureStore, GraphStore, HeteroData

from .._arrays import dtype_of, stays_a_tensor
from .._base import EDGE, NODE, InputError, Owner, free_name, is_reserved, to_numpy, unknown
from .._graph import InnerGraph
from .._loading import Members, cannot_fold, check_foldable, chosen_columns
from .._torch.tensors import to_tensor


def is_remote(data: Any) -> bool:
    if not (isinstance(data, tuple | list) and len(data) == 2):
        return False
    if _are_stores(*data[::-1]) and not _are_stores(*data):
        raise InputError("the stores are in the wrong order. Give (feature_store, graph_store).")
    return _are_stores(*data)


def _are_stores(features: Any, edges: Any) -> bool:
    return isinstance(features, FeatureStore) and isinstance(edges, GraphStore)


def _at(attr: Any, index: Any) -> Any:
    attr = copy.copy(attr)
    attr.index = index
    return attr


def _folded(rows: Any, members: Members, field: str) -> Any:
    """`rows` are those of `members.ids`."""
    label, dtype = f"attribute {field!r} of the FeatureStore", dtype_of(rows)
    if dtype is None or stays_a_tensor(rows):
        raise cannot_fold(label, "no plain array of numbers on the CPU, or requires grad")
    check_foldable(field, label, dtype, rows.shape)
    in_order = replace(members, ids=np.arange(len(members.ids)))
    out = in_order.fold(lambda places: to_numpy(rows[places]), label)
    return to_tensor(out) if torch.is_tensor(rows) else out


class Remote:
    def __init__(self, features: FeatureStore, edges: GraphStore) -> None:
        self._features, self._edges = features, edges
        types = [attr.edge_type for attr in edges.get_all_edge_attrs()]
        attrs = self._listed()
        self._typed = any(name is not None for name in types or [group for group, _ in attrs])
        #: The attributes of the feature store that batches carry, by node type and relation.
        self._attrs: dict[Owner, dict[str, Any]] = {}
        #: Whose each attribute of an untyped store is, and how many edges tell that.
        self._owners: dict[str, Owner] = {}
        self._edge_count = 0

    def _listed(self) -> dict[tuple[Any, str], Any]:
        """The store's attributes as they are now, by group and name."""
        # A `Data`, as a feature store, leaves the group unset.
        return {
            (attr.group_name if attr.is_set("group_name") else None, attr.attr_name): attr
            for attr in self._features.get_all_tensor_attrs()
        }

    def _sort(self, listed: dict[tuple[Any, str], Any]) -> None:
        self._attrs = {}
        for (group, name), attr in listed.items():
            attr = copy.copy(attr)
            attr.group_name = group
            if not self._typed and name not in self._owners:
                self._owners[name] = EDGE if self._is_of_edges(attr) else NODE
            if (owner := group if self._typed else self._owners[name]) is not None:
                self._attrs.setdefault(owner, {})[name] = attr

    def _is_of_edges(self, attr: Any) -> bool:
        if not attr.attr_name.startswith("edge_"):
            return False
        size = self._features.get_tensor_size(_at(attr, None))
        return not size or size[0] == self._edge_count

    def topology(self, kind: type | None, arguments: dict[str, Any]) -> Any:
        """A `Data` or `HeteroData` with the edges, and the whole columns that sampling reads."""
        data = (kind or (HeteroData if self._typed else Data))()
        ends = self._ends()
        self._edge_count = sum(of.shape[1] for of in ends.values())
        self._sort(self._listed())
        for name, count in self._counts(ends).items():
            self._storage(data, name).num_nodes = count
        for relation, edge_index in ends.items():
            self._storage(data, relation).edge_index = edge_index
        for argument in ("time_attr", "weight_attr"):
            if isinstance(name := arguments[argument], str):
                arguments[argument] = self._add_column(data, name, argument == "weight_attr")
        return data

    def _storage(self, data: Any, owner: Owner) -> Any:
        return data[owner] if self._typed else data._store

    def _ends(self) -> dict[Any, torch.Tensor]:
        """Edge ids follow the order of `coo()`, as do the labels that users give for them."""
        if not self._edges.get_all_edge_attrs():
            return {}
        rows, columns, _ = self._edges.coo()
        if not self._typed:
            rows, columns = {EDGE: rows}, {EDGE: columns}
        return {
            of: torch.stack([torch.as_tensor(rows[of]), torch.as_tensor(columns[of])])
            for of in rows
        }

    def _counts(self, ends: dict[Any, torch.Tensor]) -> dict[str, int]:
        """From the sizes of the edges, or else from the features, or else from the largest id."""
        counts: dict[str, int] = {}
        for attr in self._edges.get_all_edge_attrs():
            for name, count in zip((attr.edge_type or EDGE)[::2], attr.size or (), strict=False):
                if count is not None:
                    counts[name] = max(int(count), counts.get(name, 0))
        for owner, attrs in self._attrs.items():
            if isinstance(owner, str) and owner not in counts:
                size = self._features.get_tensor_size(_at(next(iter(attrs.values())), None))
                counts |= {owner: int(size[0])} if size else {}
        largest: dict[str, int] = {}
        for relation, edge_index in ends.items():
            for name, ids in zip(relation[::2], edge_index, strict=True):
                largest[name] = max(int(ids.max()) + 1 if len(ids) else 0, largest.get(name, 0))
        return largest | counts

    def _add_column(self, data: Any, name: str, is_weight: bool) -> str:
        """Returns the name that it has in `data`."""
        found = {owner: attrs[name] for owner, attrs in self._attrs.items() if name in attrs}
        if not found:
            known = dict.fromkeys(own for attrs in self._attrs.values() for own in attrs)
            raise unknown("attribute of the FeatureStore", name, known)
        whole = self._features.multi_get_tensor([_at(attr, None) for attr in found.values()])
        for (owner, attr), values in zip(found.items(), whole, strict=True):
            # In an untyped store, PyG takes a time of any other name for the edges'.
            is_edges = is_weight or (name != "time" and len(values) == data.num_edges)
            if not self._typed and owner == NODE and is_edges:
                self._attrs.setdefault(EDGE, {})[name] = self._attrs[NODE].pop(attr.attr_name)
                self._owners[name] = EDGE
                # A `Data` with as many nodes as edges tells their attributes apart by name.
                owner, name = EDGE, f"edge_{name}"
            storage = self._storage(data, owner)
            storage[name] = values[: storage.num_nodes] if isinstance(owner, str) else values
        return name

    def choose(self, graph: InnerGraph, columns: Any) -> None:
        """Keep the attributes that `columns=` names, now and whenever the store has others."""
        listed = self._listed()
        self._sort(listed)
        owners: list[Owner] = [*graph.node_types, *graph.relations]
        available = {owner: list(self._attrs.get(owner, ())) for owner in owners}
        self._attrs = {
            owner: {name: self._attrs[owner][name] for name in names}
            for owner, names in chosen_columns(available, graph, columns).items()
        }
        self._columns, self._names = columns, set(listed)

    def fill(self, batch: Any, graph: InnerGraph, folded: Mapping[Owner, Members]) -> None:
        """Add the batch's features. One request lets the store fetch them together."""
        if self._listed().keys() != self._names:
            self.choose(graph, self._columns)
        places, requests = [], []
        for owner, attrs in self._attrs.items():
            storage, key = self._storage(batch, owner), "n_id" if isinstance(owner, str) else "e_id"
            # Bidirectional edges may have no ids.
            for name, attr in attrs.items() if key in storage else ():
                # As in PyG, the user's own ids replace the batch's.
                is_taken = name != key and is_reserved(name, key == "n_id", self._typed)
                field = free_name(name, attrs) if is_taken else name
                if field == key or field not in storage:
                    members = folded.get(owner)
                    ids = storage[key].cpu() if members is None else to_tensor(members.ids)
                    places.append((storage, field, members))
                    requests.append(_at(attr, ids))
        found = self._features.multi_get_tensor(requests)
        for (storage, name, members), rows in zip(places, found, strict=True):
            storage[name] = rows if members is None else _folded(rows, members, name)
