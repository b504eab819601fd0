"""DGL GraphBolt's `OnDiskDataset`, described by `metadata.yaml`."""

from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import FileArray, describe
from .._base import EDGE, NODE, InputError, RelationName, free_name, unknown
from . import pickles
from .matrices import read_matrix
from .spec import Context, GraphSpec, NodeSpec, RelationSpec, Source
from .work import Appender, flatten_lone, read_rows, row_ranges

NAME = "GraphBolt"
_SETS = {"train_set": "train", "validation_set": "val", "test_set": "test"}
_FORMATS = ["numpy", "torch", "csv (for edges)"]
_NODE_COLUMNS = {"feat": "x", "label": "y", "labels": "y"}
_EDGE_COLUMNS = {"feat": "edge_attr", "label": "edge_label", "labels": "edge_label"}


def matches(folder: Path) -> bool:
    return (folder / "metadata.yaml").is_file()


def read(folder: Path, context: Context) -> GraphSpec:
    import yaml

    path = folder / "metadata.yaml"
    try:
        return _Reader(folder, context).read(yaml.safe_load(path.read_bytes()))
    except yaml.YAMLError as error:
        cause = " ".join(str(error).split())
    except KeyError as error:
        cause = f"{error} is missing"
    except (TypeError, AttributeError):
        cause = "graph.nodes, graph.edges, feature_data and tasks must be lists of entries"
    raise InputError(f"{path}: not valid for GraphBolt: {cause}. Correct it.")


def _item_names(given: list[Any]) -> list[str]:
    """The arrays of a set that have no name are its seeds, and then its labels."""
    taken = {"seeds" if name == "seed_nodes" else name for name in given}
    usual = iter([name for name in ("seeds", "labels") if name not in taken])
    return [next(usual, f"data{at}") if of is None else str(of) for at, of in enumerate(given)]


class _Reader:
    def __init__(self, folder: Path, context: Context) -> None:
        self.folder, self.context = folder, context
        self.spec = GraphSpec(False, {}, {})
        self.path = folder / "metadata.yaml"

    def read(self, meta: dict[str, Any]) -> GraphSpec:
        if "graph" not in meta and "graph_topology" in meta:
            raise InputError(
                f"{self.path}: describes a preprocessed copy. Import the folder above."
            )
        spec, graph = self.spec, meta["graph"]
        spec.typed = any(entry.get("type") for entry in graph["nodes"])
        for entry in graph["nodes"]:
            if not str(entry["num"]).isdigit():
                raise InputError(f"{self.path}: num: {entry['num']!r} is not a count. Correct it.")
            spec.nodes[entry["type"] if spec.typed else NODE] = NodeSpec(int(entry["num"]))
        for entry in graph["edges"]:
            if entry["format"] == "csv":
                edges: Source = read_matrix(self.folder / entry["path"], self.context, ids=True).T
            else:
                edges = self.array(entry)
            spec.relations[self.relation_name(entry.get("type"))] = RelationSpec(edges)
        features = (meta.get("feature_data") or []) + (graph.get("feature_data") or [])
        for entry in sorted(features, key=lambda entry: entry.get("name") is None):
            self.add_column(entry)
        for at, task in enumerate(meta.get("tasks") or []):
            self.add_task(task, str(task.get("name") or f"task{at}"))
        return spec

    def array(self, entry: dict[str, Any]) -> Source:
        path = self.folder / entry["path"]
        if entry["format"] == "numpy":
            return describe(path)
        if entry["format"] != "torch":
            raise unknown(f"format in {self.path}:", entry["format"], _FORMATS)
        tensor = pickles.load(path, self.context)
        if not isinstance(tensor, FileArray | np.ndarray):
            raise InputError(f"{path}: holds no tensor. Save one tensor in it.")
        return tensor

    def relation_name(self, name: str | None) -> RelationName:
        if not self.spec.typed:
            return EDGE
        if name is None or name.count(":") != 2:
            raise InputError(
                f"{self.path}: edge type {name!r} is not SRC:RELATION:DST. Correct it."
            )
        src, relation, dst = name.split(":")
        return src, relation, dst

    def nodes(self, name: str | None) -> NodeSpec:
        key = name if self.spec.typed else NODE
        if key not in self.spec.nodes:
            raise unknown(f"node type in {self.path}:", name, self.spec.nodes)
        return self.spec.nodes[key]

    def add_column(self, entry: dict[str, Any]) -> None:
        is_named = entry.get("name") is not None
        name, owner = str(entry["name"]) if is_named else "feat", entry.get("type")
        if entry["domain"] == "node":
            columns, name = self.nodes(owner).columns, _NODE_COLUMNS.get(name, name)
        elif entry["domain"] == "edge":
            columns = self.spec.relations[self.relation_name(owner)].columns
            name = _EDGE_COLUMNS.get(name, name)
        else:
            raise unknown(f"domain in {self.path}:", entry["domain"], ["node", "edge"])
        if not is_named and name in columns:
            name = Path(entry["path"]).stem
            name = free_name(name, columns) if name in columns else name
        array = self.array(entry)
        columns[name] = flatten_lone(array) if name == "y" else array

    def add_task(self, task: dict[str, Any], task_name: str) -> None:
        """A type's first task gives `y` and the plain splits. Later ones carry the task's name."""
        suffixes = {name: f"_{task_name}" * bool(n.splits) for name, n in self.spec.nodes.items()}
        labelled: dict[str, list[tuple[Source, Source]]] = {}
        kept = []
        for key, split in _SETS.items():
            for group in task.get(key) or []:
                names = _item_names([entry.get("name") for entry in group["data"]])
                arrays = dict(zip(names, map(self.array, group["data"]), strict=True))
                owner = group.get("type") if self.spec.typed else NODE
                seeds = arrays.get("seeds", arrays.get("seed_nodes"))
                if seeds is not None and len(flatten_lone(seeds).shape) == 1:
                    self.nodes(owner).splits[split + suffixes[owner]] = flatten_lone(seeds)
                    if "labels" in arrays:
                        pair = flatten_lone(seeds), flatten_lone(arrays["labels"])
                        labelled.setdefault(owner, []).append(pair)
                    continue
                for name, array in arrays.items():
                    parts = [task_name, *([owner] if self.spec.typed else []), split, name]
                    kept.append("_".join(parts))
                    next(iter(self.spec.nodes.values())).extras[kept[-1]] = array
        for owner, pairs in labelled.items():
            nodes, name = self.spec.nodes[owner], "y" + suffixes[owner]
            if name not in nodes.columns:
                nodes.columns[name] = self.scatter(pairs, nodes.count or 0)
            if name == "y" and isinstance(task.get("num_classes"), int):
                self.spec.attributes.setdefault("num_classes", task["num_classes"])
        if kept:
            self.spec.notes.append(f"link sets are kept for graph.extra(): {', '.join(kept)}")

    def scatter(self, pairs: list[tuple[Source, Source]], count: int) -> FileArray:
        """A column from the labels of some nodes. The rest have -1, or NaN."""
        dtype = np.result_type(np.int8, *(labels.dtype for _, labels in pairs))
        shape = pairs[0][1].shape[1:]
        if any(labels.shape != (seeds.shape[0], *shape) for seeds, labels in pairs):
            raise InputError(f"{self.path}: a set's labels and seeds differ in length. Check them.")
        out, row_bytes = Appender(self.context, dtype, shape), 8 * int(np.prod(shape))
        step = max(self.context.memory_bytes // 4 // max(row_bytes, 1), 1)
        for first in range(0, count, step):
            blank = np.nan if dtype.kind == "f" else -1
            window = np.full((min(step, count - first), *shape), blank, dtype)
            for seeds, labels in pairs:
                for start, stop in row_ranges(self.context, seeds.shape[0], row_bytes):
                    places = read_rows(seeds, start, stop).astype(np.int64) - first
                    inside = (places >= 0) & (places < len(window))
                    window[places[inside]] = read_rows(labels, start, stop)[inside]
            out.add(window)
        return out.array
