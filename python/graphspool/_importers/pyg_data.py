"""PyG's `Data` and `HeteroData`."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._arrays import (
    KEYS,
    FileArray,
    LiveArray,
    Rows,
    dtype_of,
    edge_index_of,
    file_of,
    matrices_of,
    node_counts,
    plain,
    shape_of,
    value_column,
    values_of,
)
from .._base import EDGE, NODE, InputError, Owner, RelationName, is_tensor, show_size, warn
from .densifying import dense_rows, is_sparse
from .frames import frame_columns, is_frame
from .spec import Context, GraphSpec, NodeSpec, RelationSpec, Source

TOPOLOGY = ("edge_index", *KEYS, "num_nodes")
_SAMPLED_EDGES = 16


def owners(data: Any) -> dict[str | RelationName, Any]:
    """The storage of each node type and of each relation."""
    pyg = sys.modules.get("torch_geometric.data")
    if pyg is not None and isinstance(data, pyg.HeteroData):
        edges = {name: of for name, of in data.edge_items() if has_edges(of)}
        nodes = dict(data.node_items())
        for src, _, dst in edges:
            for name in (name for name in (src, dst) if name not in nodes):
                raise InputError(f"node type {name!r} has no attributes. Set its num_nodes.")
        return {**nodes, **edges}
    if pyg is not None and isinstance(data, pyg.Data):
        return {NODE: data._store, EDGE: data._store}
    raise InputError(
        f"a {type(data).__name__} is not a graph. Give a path, a graphspool.Graph, or a PyG Data "
        "or HeteroData."
    )


def present_storages(data: Any, storages: Mapping[Owner, Any]) -> dict[Owner, Any]:
    """What a `HeteroData` has now in place of each. One that is gone has no attributes."""
    found = dict([*data.node_items(), *data.edge_items()])
    return {
        owner: found[owner] if owner in found else type(old)() if len(old) else old
        for owner, old in storages.items()
    }


def has_edges(storage: Any) -> bool:
    return any(key in storage for key in TOPOLOGY[:3])


def _stated_nodes(storage: Any) -> int | None:
    """`None` where PyG would have to guess from the edges."""
    known = ("num_nodes", "x", "feat", "pos", "batch", "node_type", "n_id", "tf", *KEYS)
    is_tensor_like = is_tensor(storage.get("x")) or isinstance(storage.get("x"), np.ndarray)
    if "num_nodes" not in storage and not is_tensor_like and shape_of(storage.get("x")):
        return shape_of(storage["x"])[0]
    if any(key in storage for key in known) or any("node" in key for key in storage):
        return storage.num_nodes
    return None


def _count_nodes(storage: Any) -> int | None:
    if (count := _stated_nodes(storage)) is not None:
        return count
    return next((rows for rows in shape_of(storage.get("y"))[:1] if rows > 1), None)


def present_counts(storages: Mapping[Owner, Any], counts: Mapping[Owner, int]) -> dict[Owner, int]:
    """How many nodes and edges the storages have now. They had `counts`."""
    present = dict(counts)
    for owner, storage in storages.items():
        if isinstance(owner, str):
            present[owner] = _stated_nodes(storage) or counts[owner]
        elif "edge_index" in storage:
            present[owner] = np.shape(storage["edge_index"])[-1]
        elif matrices_of(storage):
            present[owner] = storage.num_edges
    is_untyped = EDGE in storages and storages[EDGE] is storages.get(NODE)
    if is_untyped and present[EDGE] != counts[EDGE] and _stated_nodes(storages[NODE]) is None:
        present[NODE] = max(counts[NODE], storages[NODE].num_nodes)
    return present


def source_of(value: Any, label: str) -> FileArray | LiveArray | None:
    """`None` unless it is an array of numbers. A mapped one is its file, which reads faster."""
    if hasattr(value, "__array__") and not (
        is_tensor(value) or isinstance(value, np.ndarray | Rows)
    ):
        value = np.asarray(value)
    if dtype_of(value) is None:
        return None
    return file_of(value) or LiveArray.of(plain(value), label)


def _edge_index(storage: Any, name: RelationName) -> Source:
    label = "edge_index" if storage._key is None else f"edge_index of {name!r}"
    if "edge_index" in storage:
        value = storage["edge_index"]
        value = np.asarray(value) if isinstance(value, list | tuple) else value
    elif matrices := matrices_of(storage):
        value = edge_index_of(*next(iter(matrices.items())))
    elif has_edges(storage):
        raise InputError(
            f"{name}: adj_t and adj are sparse matrices, in COO, CSR or CSC. Convert it with "
            "to_sparse_csr(), or keep the edges as edge_index."
        )
    else:
        value = np.empty((2, 0), np.int64)
    if (source := source_of(value, label)) is None:
        raise InputError(f"{label}: is no dense array of numbers. Give one of shape [2, E].")
    return source


def own_matrices(storage: Any) -> list[str]:
    """The keys of the sparse matrices that have the edges that are sampled, in their order."""
    matrices = matrices_of(storage)
    if len(matrices) + ("edge_index" in storage) < 2:
        return list(matrices)
    edges = _edge_index(storage, EDGE)
    own = [
        key
        for key, matrix in matrices.items()
        if _are_equal(edges, LiveArray.of(edge_index_of(key, matrix), key))
    ]
    for key in matrices.keys() - own:
        warn(f"{key} does not list the edges of edge_index in their order, so it is left out.")
    return own


def wrong_length(key: str, owner: str | RelationName, rows: int, count: int) -> InputError:
    return InputError(
        f"{key} of {owner!r} has {rows} rows, but there are {count} "
        f"{'nodes' if isinstance(owner, str) else 'edges'}. Give it one for each, or make a new "
        "loader if the graph has changed."
    )


def axes_of(
    storage: Any,
    owner: Owner,
    typed: bool,
    counts: Mapping[Owner, int],
    present: Mapping[Owner, int],
    known: Mapping[str, Owner],
) -> dict[str, int]:
    """The attributes with a value for each node or edge, as PyG tells them, and along which axis.

    `counts` are of the nodes and edges that are sampled, and `present` of those that there are now.
    `known` has the attributes whose owner is settled.
    """
    rivals: list[Owner] = [owner] if typed else [NODE, EDGE]
    axes = {}
    for key, value in storage.items():
        if key in TOPOLOGY or not (shape := shape_of(value)):
            continue
        axis = storage._parent().__cat_dim__(key, value, storage) if len(shape) > 1 else 0
        if not isinstance(axis, int):
            continue
        rows = shape[axis]
        if (known.get(key) or _owner_of(key, rows, rivals, [present, counts])) != owner:
            continue
        # Nodes that were added have no edges here. Added edges would have moved the others' rows.
        may_be_longer = isinstance(owner, str) and (key in known or rows == present[owner])
        if rows < counts[owner] or (rows > counts[owner] and not may_be_longer):
            raise wrong_length(key, owner, rows, counts[owner])
        axes[key] = axis % len(shape)
    return axes


def _owner_of(
    key: str, rows: int, rivals: Sequence[Owner], counts: Sequence[Mapping[Owner, int]]
) -> Owner | None:
    for owner in rivals:
        if key == ("x" if isinstance(owner, str) else "edge_attr"):
            return owner
    for count in counts:
        if len(fitting := [owner for owner in rivals if count[owner] == rows]) == 1:
            return fitting[0]
        # A `Data` with as many nodes as edges can tell their attributes apart only by name.
        if fitting:
            return EDGE if "edge" in key or key == "e_id" else NODE
    return None


def _are_equal(one: Source, other: Source, flipped: bool = False) -> bool:
    """Of two arrays of edges in memory."""
    if not (isinstance(one, LiveArray) and isinstance(other, LiveArray)):
        return False
    if one.shape != other.shape or one.shape[:-1] != (2,):
        return False
    one, other, step = one.T, other.T, 1 << 20
    return all(
        np.array_equal(one[at : at + step], other[at : at + step][:, :: -1 if flipped else 1])
        for at in range(0, len(one), step)
    )


def with_same_rows(spec: GraphSpec) -> GraphSpec:
    """Records the pairs of relations of which each lists the other's edges, flipped, in order."""
    held = {name: of.edge_index for name, of in spec.relations.items()}
    listed = {
        name: edges
        for name, edges in held.items()
        if isinstance(edges, LiveArray) and edges.shape[:-1] == (2,) and edges.size
    }
    # Only relations that agree in a few edges are compared in full.
    later: dict[Any, list[RelationName]] = {}
    pairs: list[list[RelationName]] = []
    for name, edges in reversed(listed.items()):
        count = edges.shape[1]
        src, dst = map(tuple, edges.T[:: max(1, count // _SAMPLED_EDGES)].T.tolist())
        for other in later.get((name[2], name[0], count, dst, src), ()):
            if _are_equal(edges, listed[other], flipped=True):
                pairs.append([name, other])
        later.setdefault((name[0], name[2], count, src, dst), []).append(name)
    if pairs:
        spec.attributes["same_rows"] = pairs[::-1]
    return spec


def read_topology(data: Any) -> GraphSpec:
    spec = GraphSpec(hasattr(data, "node_items"), {}, {})
    for owner, storage in owners(data).items():
        if isinstance(owner, str):
            count = _count_nodes(storage)
            if count is None and not (spec.typed or has_edges(storage)):
                raise InputError("the Data has no edges and no x. Set its num_nodes.")
            spec.nodes[owner] = NodeSpec(None if count is None else int(count))
            continue
        spec.relations[owner] = RelationSpec(_edge_index(storage, owner))
        for key, matrix in matrices_of(storage).items():
            for name, count in zip(owner[::2], node_counts(key, matrix), strict=True):
                if spec.nodes[name].count is None:
                    spec.nodes[name].count = count
    return spec


def read(data: Any, context: Context) -> GraphSpec:
    spec, storages = with_same_rows(read_topology(data)), owners(data)
    for name, nodes in spec.nodes.items():
        nodes.count = storages[name].num_nodes if nodes.count is None else nodes.count
    sizes: dict[Any, int] = {name: of.count or 0 for name, of in spec.nodes.items()}
    sizes |= {name: of.edge_index.shape[-1] for name, of in spec.relations.items()}
    kept: set[tuple[int, str]] = set()
    for owner, storage in storages.items():
        target = spec.nodes[owner] if isinstance(owner, str) else spec.relations[owner]
        axes = axes_of(storage, owner, spec.typed, sizes, sizes, {})
        values = {key: storage[key] for key, axis in axes.items() if axis == 0}
        for key in () if isinstance(owner, str) else own_matrices(storage):
            values[value_column(key)] = values_of(storage[key])
        for key, value in values.items():
            label = f"{key} of {owner!r}" if spec.typed else key
            if is_frame(value):
                columns, parts = frame_columns(key, value, context)
                whose = owner if isinstance(owner, str) else "___".join(owner)
                spec.attributes.setdefault("frames", {}).setdefault(whose, {})[key] = parts
                target.columns |= columns
                kept.add((id(storage), key))
                continue
            source = source_of(value, label)
            is_features = key in ("x", "edge_attr") and is_sparse(value)
            if is_features and (source := dense_rows(value, context)) is not None:
                size = show_size(source.nbytes)
                spec.notes.append(f"{label} is sparse, and is stored as dense rows: {size}")
            if source is not None:
                target.columns[key] = source
                kept.add((id(storage), key))
    for storage in data.stores:
        left = [key for key in storage if key not in TOPOLOGY and (id(storage), key) not in kept]
        of = "" if storage._key is None else f" of {storage._key!r}"
        for key in left:
            cause = "not a dense array of numbers with a row for each node or edge"
            if is_sparse(storage[key]):
                cause = "it is sparse. Only x and edge_attr are made dense, if the disk has room"
            spec.notes.append(f"left out {key}{of}: {cause}")
    return spec
