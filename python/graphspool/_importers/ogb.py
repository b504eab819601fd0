"""The Open Graph Benchmark's node and link sets: CSV or binary, typed or not."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import FileArray
from .._base import EDGE, NODE, InputError, RelationName
from . import pickles
from .archives import read_npz
from .matrices import read_matrix, text_blocks
from .spec import Context, GraphSpec, NodeSpec, RelationSpec, Source
from .work import flatten_lone, read_rows

NAME = "OGB"
#: These list each edge one way only, and OGB's own reader adds the other.
_ONE_WAY = {"products", "proteins", "ppa", "collab", "ddi"}
_SPLITS = {"train": "train", "valid": "val", "test": "test"}
_RENAMED = {"feat": "x", "label": "y", "edge_feat": "edge_attr"}


def matches(folder: Path) -> bool:
    raw = folder / "raw"
    marks = ("num-node-list.csv*", "num-node-dict.csv*", "data.npz", "edge_index_dict.npz")
    return any(next(raw.glob(mark), None) for mark in marks)


def read(folder: Path, context: Context) -> GraphSpec:
    raw = folder / "raw"
    try:
        if (raw / "data.npz").exists():
            spec = _read_binary(raw, context)
        elif (raw / "edge_index_dict.npz").exists():
            spec = _read_typed_binary(raw, context)
        elif _csv(raw, "num-node-dict").exists():
            spec = _read_typed_csv(raw, context)
        else:
            spec = _read_csv(raw, context)
        _read_splits(spec, folder / "split", context)
    except KeyError as error:
        raise InputError(
            f"{folder}: OGB's layout needs {error}, which is not there. Download it again."
        ) from None
    for nodes in spec.nodes.values():
        if "y" in nodes.columns:
            nodes.columns["y"] = flatten_lone(nodes.columns["y"])
    if not spec.typed and (name := _set_name(folder)) in _ONE_WAY:
        spec.relations[EDGE].undirected = True
        spec.notes.append(f"{name} lists each edge one way, so the other direction was added")
    return spec


def _set_name(folder: Path) -> str:
    notes = [path.read_text(errors="replace")[:200] for path in folder.glob("RELEASE_v*.txt")]
    found = re.search(r"ogb[nl][-_]([\w-]+)", " ".join([*notes, folder.resolve().name]))
    return found[1] if found else folder.resolve().name


def _csv(folder: Path, stem: str) -> Path:
    """People unpack these files to look at them."""
    packed, plain = folder / f"{stem}.csv.gz", folder / f"{stem}.csv"
    return plain if plain.exists() and not packed.exists() else packed


def _stems(folder: Path, pattern: str) -> list[str]:
    return sorted({path.name.partition(".")[0] for path in folder.glob(f"{pattern}.csv*")})


def _column_name(key: str) -> str:
    key = key.replace("-", "_").removesuffix("_dict").removeprefix("node_")
    return _RENAMED.get(key, key)


def _lone_count(counts: Any, raw: Path) -> int:
    values = np.ravel(read_rows(counts) if isinstance(counts, FileArray) else counts)
    if len(values) != 1:
        raise InputError(
            f"{raw}: holds {len(values)} graphs, and a store holds one. "
            "Import a node or link set (ogbn, ogbl)."
        )
    if not str(values[0]).isdigit():
        raise InputError(f"{raw}: '{values[0]}' is not a number of nodes. Download it again.")
    return int(values[0])


def _relation_name(key: str, raw: Path) -> RelationName:
    if key.count("___") != 2:
        raise InputError(f"{raw}: {key!r} is not SOURCE___RELATION___TARGET. Download it again.")
    src, name, dst = key.split("___")
    return src, name, dst


def _csv_columns(folder: Path, pattern: str, context: Context) -> dict[str, Source]:
    stems = _stems(folder, pattern)
    return {_column_name(stem): read_matrix(_csv(folder, stem), context) for stem in stems}


def _csv_relation(folder: Path, context: Context) -> RelationSpec:
    edges = read_matrix(_csv(folder, "edge"), context, ids=True)
    if (listed := _csv(folder, "num-edge-list")).exists():
        expected = int(read_rows(read_matrix(listed, context)).sum())
        if expected != edges.shape[0]:
            raise InputError(
                f"{_csv(folder, 'edge')}: has {edges.shape[0]} edges, but {listed.name} says "
                f"{expected}. Download or unpack it again."
            )
    return RelationSpec(edges.T, _csv_columns(folder, "edge[-_]*", context))


def _read_csv(raw: Path, context: Context) -> GraphSpec:
    count = _lone_count(read_matrix(_csv(raw, "num-node-list"), context), raw)
    columns = _csv_columns(raw, "node[-_]*", context) | _csv_columns(raw, "species", context)
    return GraphSpec(False, {NODE: NodeSpec(count, columns)}, {EDGE: _csv_relation(raw, context)})


def _read_typed_csv(raw: Path, context: Context) -> GraphSpec:
    def rows(stem: str) -> Iterator[list[str]]:
        return filter(None, csv.reader("".join(text_blocks(_csv(raw, stem), context)).split("\n")))

    spec = GraphSpec(True, {}, {})
    for name, *counts in zip(*rows("num-node-dict"), strict=False):
        spec.nodes[name] = NodeSpec(_lone_count(counts, raw))
        for group in ("node-feat", "node-label"):
            spec.nodes[name].columns |= _csv_columns(raw / group / name, "node[-_]*", context)
    for key in map("___".join, rows("triplet-type-list")):
        spec.relations[_relation_name(key, raw)] = _csv_relation(raw / "relations" / key, context)
    return spec


def _read_binary(raw: Path, context: Context) -> GraphSpec:
    arrays = read_npz(raw / "data.npz", context)
    if (raw / "node-label.npz").exists():
        arrays |= read_npz(raw / "node-label.npz", context)
    nodes = NodeSpec(_lone_count(arrays["num_nodes_list"], raw))
    relation = RelationSpec(arrays.pop("edge_index"))
    for key, array in arrays.items():
        if key.startswith(("node_", "edge_")):
            (nodes if key.startswith("node_") else relation).columns[_column_name(key)] = array
    return GraphSpec(False, {NODE: nodes}, {EDGE: relation})


def _read_typed_binary(raw: Path, context: Context) -> GraphSpec:
    spec = GraphSpec(True, {}, {})
    for name, counts in read_npz(raw / "num_nodes_dict.npz", context).items():
        spec.nodes[name] = NodeSpec(_lone_count(counts, raw))
    for key, edges in read_npz(raw / "edge_index_dict.npz", context).items():
        spec.relations[_relation_name(key, raw)] = RelationSpec(edges)
    for path in sorted(raw.glob("node[-_]*.npz")):
        for name, array in read_npz(path, context).items():
            spec.nodes[name].columns[_column_name(path.stem)] = array
    for path in sorted(set(raw.glob("edge_*.npz")) - {raw / "edge_index_dict.npz"}):
        for key, array in read_npz(path, context).items():
            spec.relations[_relation_name(key, raw)].columns[_column_name(path.stem)] = array
    return spec


def _read_splits(spec: GraphSpec, root: Path, context: Context) -> None:
    """The first scheme's splits are train, val and test. Any other's carry its name."""
    schemes = sorted(path for path in root.glob("[!._]*") if path.is_dir())
    for scheme in schemes:
        prefix = "" if scheme == schemes[0] else f"{scheme.name}-"
        for part, saved in _saved_splits(spec, scheme, context).items():
            name = prefix + _SPLITS.get(part, part)
            by_type = saved if isinstance(saved, dict) else {NODE: saved}
            if by_type.keys() <= spec.nodes.keys():
                for node_type, ids in by_type.items():
                    spec.nodes[node_type].splits[name] = flatten_lone(_as_array(ids))
            else:
                _keep_link_split(spec, name, by_type)
    if not schemes:
        spec.notes.append("no splits: the split folder is not there")
    elif extras := next(iter(spec.nodes.values())).extras:
        spec.notes.append(f"the link splits are kept for graph.extra(): {', '.join(extras)}")


def _saved_splits(spec: GraphSpec, scheme: Path, context: Context) -> dict[str, Any]:
    if (scheme / "split_dict.pt").exists():
        return dict(pickles.load(scheme / "split_dict.pt", context))
    saved: dict[str, Any] = {}
    for part in _SPLITS:
        if (scheme / f"{part}.pt").exists():
            saved[part] = pickles.load(scheme / f"{part}.pt", context)
        for name in spec.nodes:
            if (path := _csv(scheme / name if spec.typed else scheme, part)).exists():
                saved.setdefault(part, {})[name] = read_matrix(path, context)
    return saved


def _as_array(value: Any) -> Source:
    return value if isinstance(value, FileArray) else np.atleast_1d(value)


def _keep_link_split(spec: GraphSpec, split: str, arrays: dict[str, Any]) -> None:
    """Held-out pairs are no edges of the graph, so they are kept beside it."""
    extras, types = next(iter(spec.nodes.values())).extras, list(spec.nodes)
    for key, value in arrays.items():
        if isinstance(value, list) and value and isinstance(value[0], str):
            places = {name: at for at, name in enumerate(types)}
            value = np.fromiter(map(places.__getitem__, value), np.int64, len(value))
        extras[f"{split}_{key}"] = _as_array(value)
