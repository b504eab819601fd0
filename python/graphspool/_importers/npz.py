"""`.npz` files: a matrix that `scipy.sparse.save_npz` wrote, or the arrays of an array folder."""

from pathlib import Path

import numpy as np

from .._arrays import FileArray
from .._base import EDGE, NODE, InputError, is_storable
from . import folder
from .archives import read_npz
from .spec import Context, GraphSpec, NodeSpec, RelationSpec
from .work import Appender, pieces, read_rows, row_ranges

_INDICES: dict[str, list[tuple[str, ...]]] = {
    "coo": [("row", "col"), ("coords",)],
    "csr": [("indptr", "indices")],
    "csc": [("indptr", "indices")],
}


def read(path: Path, context: Context) -> GraphSpec:
    arrays = read_npz(path, context)
    if {"format", "shape", "data"} <= arrays.keys():
        return _matrix(path, arrays, context)
    if "edge_index" not in arrays:
        raise InputError(
            f"{path}: holds the numpy arrays {', '.join(list(arrays)[:12])}, and no edge_index. "
            "Save the edges under that name, or save a sparse matrix with scipy.sparse.save_npz."
        )
    left = [name for name, of in arrays.items() if not (of.shape and is_storable(of.dtype))]
    left = [name for name in left if name != "edge_index"]
    notes = [f"left out {name}: it holds no rows of numbers" for name in left]
    return folder.untyped({name: of for name, of in arrays.items() if name not in left}, notes)


def _matrix(path: Path, arrays: dict[str, FileArray], context: Context) -> GraphSpec:
    """An entry is an edge from its row to its column, and its value the edge's `weight`."""
    saved, data = arrays["format"], arrays["data"]
    form = np.fromfile(saved.path, saved.dtype, 1, offset=saved.offset).astype(str)[0]
    shape = read_rows(arrays["shape"], 0, 3).tolist() if arrays["shape"].shape == (2,) else []
    names = next((of for of in _INDICES.get(form, []) if set(of) <= arrays.keys()), None)
    if names is None or not shape or len(data.shape) != 1 or not is_storable(data.dtype):
        raise InputError(
            f"{path}: is scipy's {form} of {data.dtype}, and only a matrix of real numbers as "
            "csr, csc or coo is read. Convert it, as with tocsr(), and save it again."
        )
    first, last = arrays[names[0]], arrays[names[-1]]
    if form != "coo":
        first = _expanded(path, first, data.shape[0], context)
    if len(names) == 1:
        edges = first
    elif first.shape == last.shape == data.shape:
        both = Appender(context, np.int64)
        for end in (last, first) if form == "csc" else (first, last):
            for piece in pieces(context, end):
                both.add(piece)
        edges = FileArray(both.path, 0, both.dtype, (2, *data.shape))
    else:
        raise _damaged(path)
    relation = RelationSpec(edges, {"weight": data})
    notes = [f"read {path.name} as scipy's {form} matrix: edges run from rows to columns"]
    if shape[0] == shape[1]:
        return GraphSpec(False, {NODE: NodeSpec(shape[0])}, {EDGE: relation}, notes=notes)
    nodes = {"src": NodeSpec(shape[0]), "dst": NodeSpec(shape[1])}
    return GraphSpec(True, nodes, {("src", "to", "dst"): relation}, notes=notes)


def _expanded(path: Path, starts: FileArray, count: int, context: Context) -> FileArray:
    """The row of each of `count` entries, from where each row starts."""
    if len(starts.shape) != 1 or starts.dtype.kind not in "iu":
        raise _damaged(path)
    out = Appender(context, np.int64)
    for first, last in row_ranges(context, starts.shape[0] - 1, 8):
        bounds = read_rows(starts, first, last + 1).astype(np.int64)
        if bounds[0] != out.rows or bounds[-1] > count or (np.diff(bounds) < 0).any():
            raise _damaged(path)
        for start, stop in row_ranges(context, int(bounds[-1] - bounds[0]), 8):
            out.add(
                first - 1 + np.searchsorted(bounds, bounds[0] + np.arange(start, stop), "right")
            )
    return out.array


def _damaged(path: Path) -> InputError:
    return InputError(f"{path}: the arrays of its scipy matrix disagree. Save it again.")
