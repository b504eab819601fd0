"""The array folder: `edge_index.npy`, a `.npy` for each column, and `NAME_idx.npy` for each split.

A typed graph has the same files in `TYPE/` and `SRC___RELATION___DST/` folders.
"""

from pathlib import Path

from .._arrays import FileArray, describe
from .._base import EDGE, NODE, InputError, is_storable
from .spec import GraphSpec, NodeSpec, RelationSpec, Source

SEPARATOR = "___"
LAYOUT = "edge_index.npy, or SRC___RELATION___DST/edge_index.npy in a typed graph"


def read(root: Path) -> GraphSpec:
    if not root.is_dir():
        raise InputError(f"{root}: not a folder. Give the folder that holds {LAYOUT}.")
    notes: list[str] = []
    arrays = _arrays(root, notes)
    if "edge_index" in arrays:
        return untyped(arrays, notes)
    folders = sorted(p for p in root.iterdir() if p.is_dir() and not p.name.startswith("."))
    spec = GraphSpec(True, {}, {}, notes=notes)
    notes += [f"left out {of.path}: it is in no type's folder" for of in arrays.values()]
    if not any(SEPARATOR in path.name for path in folders):
        raise InputError(f"{root}: no graph here. The folder must hold {LAYOUT}.")
    for path in folders:
        arrays, names = _arrays(path, notes), path.name.split(SEPARATOR)
        if len(names) == 1:
            if arrays:
                columns, splits = _sort(arrays)
                spec.nodes[path.name] = NodeSpec(None, columns, splits)
        elif len(names) == 3 and all(names) and "edge_index" in arrays:
            edges = arrays.pop("edge_index")
            spec.relations[names[0], names[1], names[2]] = RelationSpec(edges, *_sort(arrays))
        else:
            raise InputError(f"{path}: a relation is SRC___RELATION___DST/edge_index.npy.")
    for src, _, dst in spec.relations:
        for name in (src, dst):
            spec.nodes.setdefault(name, NodeSpec())
    return spec


def _arrays(folder: Path, notes: list[str]) -> dict[str, FileArray]:
    arrays = {}
    for path in sorted(folder.iterdir()):
        # macOS leaves `._NAME` files beside those that it copies.
        if path.suffix.lower() != ".npy" or path.name.startswith("."):
            continue
        array = describe(path)
        name = "edge_index" if path.stem.lower() == "edge_index" else path.stem
        if name == "edge_index" or (array.shape and is_storable(array.dtype)):
            arrays[name] = array
        else:
            notes.append(f"left out {path}: it holds {array.dtype} of shape {array.shape}")
    return arrays


def _sort(arrays: dict[str, FileArray]) -> tuple[dict[str, Source], dict[str, Source]]:
    """The columns and the splits among `arrays`."""
    columns: dict[str, Source] = {k: v for k, v in arrays.items() if not k.endswith("_idx")}
    splits: dict[str, Source] = {k[:-4]: v for k, v in arrays.items() if k.endswith("_idx")}
    if "valid" in splits and "val" not in splits:
        splits["val"] = splits.pop("valid")
    return columns, splits


def untyped(arrays: dict[str, FileArray], notes: list[str]) -> GraphSpec:
    """A column belongs to the edges if its name starts with `edge_`, or if only their number fits
    its length."""
    edges = arrays.pop("edge_index")
    columns, splits = _sort(arrays)
    of_edges = {name for name in columns if name.startswith("edge_")}
    count = edges.shape[edges.shape[0] == 2] if len(edges.shape) == 2 else None
    by_name = [of for name, of in columns.items() if name in ("x", "y") or name.startswith("node_")]
    if count not in (of.shape[0] for of in by_name):
        fit = {name for name, of in columns.items() if of.shape[0] == count} - of_edges
        notes += [
            f"{name} has a row for each edge, so it is an edge column" for name in sorted(fit)
        ]
        of_edges |= fit
    nodes = NodeSpec(None, {k: v for k, v in columns.items() if k not in of_edges}, splits)
    relation = RelationSpec(edges, {k: v for k, v in columns.items() if k in of_edges})
    return GraphSpec(False, {NODE: nodes}, {EDGE: relation}, notes=notes)
