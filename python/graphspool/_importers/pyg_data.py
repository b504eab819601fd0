"""PyG's `Data` and `HeteroData`."""

import mmap
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .._array import Array
from .._dtypes import is_storable, is_tensor, to_numpy
from .._errors import InputError
from .._npy import FileArray
from .spec import EDGE, NODE, GraphSpec, NodeSpec, RelationName, RelationSpec, Source

TOPOLOGY = ("edge_index", "adj_t", "adj", "num_nodes")


def owners(data: Any) -> dict[str | RelationName, Any]:
    """The storage of each node type and of each relation."""
    pyg = sys.modules.get("torch_geometric.data")
    if pyg is not None and isinstance(data, pyg.HeteroData):
        edges = {name: of for name, of in data.edge_items() if edges_of(of) is not None}
        nodes = dict(data.node_items())
        for src, _, dst in edges:
            for name in {src, dst} - set(nodes):
                raise InputError(f"node type {name!r} has no attributes. Set its num_nodes.")
        return {**nodes, **edges}
    if pyg is not None and isinstance(data, pyg.Data):
        return {NODE: data._store, EDGE: data._store}
    raise InputError(
        f"a {type(data).__name__} is not a graph. Give a path, a graphspool.Graph, or a PyG Data "
        "or HeteroData."
    )


def edges_of(storage: Any) -> Any:
    return next((storage[key] for key in TOPOLOGY[:3] if key in storage), None)


def count_nodes(storage: Any) -> int | None:
    """`None` where PyG would have to guess from the edges."""
    known = ("num_nodes", "x", "feat", "pos", "batch", "node_type", "n_id", "adj_t", "adj")
    sized = any(key in storage for key in known) or any("node" in key for key in storage)
    if isinstance(storage.get("x"), Array) and "num_nodes" not in storage:
        return len(storage["x"])
    return storage.num_nodes if sized else None


def _guess_nodes(storage: Any) -> int:
    """The nodes of a `Data`, from its labels or its largest id if nothing else tells."""
    count = count_nodes(storage)
    if count is None:
        count = next((rows for rows in np.shape(storage.get("y"))[:1] if rows > 1), None)
    return int(to_numpy(storage["edge_index"]).max(initial=0)) + 1 if count is None else count


def _edge_index(storage: Any, name: RelationName) -> Source:
    if "edge_index" in storage:
        return source_of(storage["edge_index"])
    if edges_of(storage) is None:
        raise InputError("the Data has no edge_index. Set one; it may be empty, shaped [2, 0].")
    raise InputError(f"{name}: sparse matrices are not supported. Keep the edges as edge_index.")


def source_of(value: Any) -> Source:
    """`value` as an array; a memory-mapped one as its file, since touching its pages is slow."""
    if isinstance(value, Array):
        return value._file
    if isinstance(value, np.memmap) and isinstance(value.base, mmap.mmap) and value.mode != "c":
        fortran = not value.flags.c_contiguous
        return FileArray(Path(str(value.filename)), value.offset, value.dtype, value.shape, fortran)
    return to_numpy(value)


def _as_column(value: Any) -> Source | None:
    """`None` for what the engine cannot hold."""
    if is_tensor(value) and (value.requires_grad or value.device.type != "cpu"):
        return None
    try:
        source = source_of(value) if is_tensor(value) or hasattr(value, "__array__") else None
    except (TypeError, RuntimeError):  # sparse, quantised, or of a type that numpy lacks
        return None
    return source if source is not None and is_storable(source.dtype) else None


def columns_of(storage: Any, owner: str | RelationName, count: int) -> dict[str, Source | None]:
    """The attributes with a value for each node, or for each edge, as PyG tells them apart."""
    of_nodes = isinstance(owner, str)
    # A `Data` with as many nodes as edges can tell their attributes apart only by name.
    by_name = storage._key is None and count == (
        storage["edge_index"].shape[-1] if of_nodes else _guess_nodes(storage)
    )
    columns: dict[str, Source | None] = {}
    for key, value in storage.items():
        if key in TOPOLOGY or not (isinstance(value, list | tuple) or hasattr(value, "shape")):
            continue
        shape = (len(value),) if isinstance(value, list | tuple) else tuple(value.shape)
        axis = storage._parent().__cat_dim__(key, value, storage) if len(shape) > 1 else 0
        fits = bool(shape) and isinstance(axis, int) and shape[axis] == count
        if fits and by_name:
            fits = of_nodes != ("edge" in key)
        if fits:
            columns[key] = _as_column(value) if axis == 0 else None
        elif key == ("x" if of_nodes else "edge_attr") and shape:
            what = f"{count} {'nodes' if of_nodes else 'edges'}"
            raise InputError(f"{key} of {owner!r} has {shape[0]} rows, but there are {what}.")
    return columns


def _same_rows(relations: dict[RelationName, RelationSpec]) -> list[list[RelationName]]:
    """Pairs of relations of which each lists the other's edges, flipped, in the same order."""
    held = [(name, of.edge_index) for name, of in relations.items()]
    return [
        [name, other]
        for at, (name, edges) in enumerate(held)
        for other, flipped in held[at + 1 :]
        if (name[0], name[2]) == (other[2], other[0])
        and isinstance(edges, np.ndarray)
        and isinstance(flipped, np.ndarray)
        and edges.size > 0
        and np.array_equal(edges, flipped[::-1])
    ]


def read_topology(data: Any) -> GraphSpec:
    spec = GraphSpec(hasattr(data, "node_items"), {}, {})
    for owner, storage in owners(data).items():
        if isinstance(owner, str):
            count = count_nodes(storage)
            if count is None and "y" in storage and hasattr(storage["y"], "shape"):
                count = next((rows for rows in storage["y"].shape[:1] if rows > 1), None)
            spec.nodes[owner] = NodeSpec(None if count is None else int(count))
        else:
            spec.relations[owner] = RelationSpec(_edge_index(storage, owner))
    if same_rows := _same_rows(spec.relations):
        spec.attributes["same_rows"] = same_rows
    return spec


def read(data: Any) -> GraphSpec:
    spec, storages = read_topology(data), owners(data)
    kept: set[tuple[int, str]] = set()
    for owner, storage in storages.items():
        target: NodeSpec | RelationSpec
        if isinstance(owner, str):
            target = spec.nodes[owner]
            count = target.count = storage.num_nodes if target.count is None else target.count
        else:
            target = spec.relations[owner]
            count = target.edge_index.shape[-1]
        for key, source in columns_of(storage, owner, count or 0).items():
            value = storage[key]
            if source is None and is_tensor(value) and len(value) == count:
                source = _as_column(value.detach().cpu())
            if source is not None:
                target.columns[key] = source
                kept.add((id(storage), key))
    for storage in data.stores:
        left = [key for key in storage if key not in TOPOLOGY and (id(storage), key) not in kept]
        of = "" if storage._key is None else f" of {storage._key!r}"
        spec.notes += [f"left out {key}{of}: not numbers for each node or edge" for key in left]
    return spec
