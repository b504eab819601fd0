"""The Illinois Graph Benchmark."""

import dataclasses
from pathlib import Path

import numpy as np

from .._arrays import FileArray, describe
from .._base import EDGE, NODE, InputError, RelationName
from .spec import Context, GraphSpec, NodeSpec, RelationSpec
from .work import id_range

NAME = "IGB"
_WIDTH = 1024
_LABELS = {"y": "node_label_19.npy", "y_2k": "node_label_2K.npy"}
#: Only the first papers of the full set have labels: so many in 19 classes, and in 2,983.
_FULL_PAPERS, _FULL_LABELLED = 269_346_174, {"y": 227_130_858, "y_2k": 157_675_969}
#: The large set has no features or labels of its own, and takes the first rows of the full set's.
_LARGE_COUNTS = {"paper": 100_000_000, "author": 116_959_896}


def matches(folder: Path) -> bool:
    return (folder / "processed" / "paper__cites__paper").is_dir()


def read(folder: Path, context: Context) -> GraphSpec:
    relations: dict[RelationName, RelationSpec] = {}
    for path in sorted((folder / "processed").glob("*__*__*/edge_index.npy")):
        src, name, dst = path.parent.name.split("__", 2)
        relations[src, name, dst] = RelationSpec(describe(path).T)
    if ("paper", "cites", "paper") not in relations:
        missing = folder / "processed" / "paper__cites__paper" / "edge_index.npy"
        raise InputError(f"{missing}: not found. Download or unpack the data set again.")
    types = dict.fromkeys(["paper", *(end for name in relations for end in name[::2])])
    nodes = {name: _nodes(folder, name) for name in types}

    papers, notes = nodes["paper"], []
    for label in _LABELS:
        if label in papers.columns:
            count = papers.columns[label].shape[0]
            suffix = label.removeprefix("y")
            # IGB's own loaders split only the labelled papers, but all in the typed graph.
            if count == _FULL_PAPERS and len(relations) == 1:
                count = _FULL_LABELLED[label]
            elif suffix and papers.splits:
                continue
            else:
                suffix = ""
            train, val = int(count * 0.6), int(count * 0.2)
            bounds = {
                "train": (0, train),
                "val": (train, train + val),
                "test": (train + val, count),
            }
            for name, (start, stop) in bounds.items():
                papers.splits[name + suffix] = id_range(context, start, stop)
            notes = ["y has 19 classes and y_2k has 2,983; the splits are 60/20/20 by position"]
    attributes = {"num_classes": 19} if "y" in papers.columns else {}
    if len(relations) == 1:
        return GraphSpec(False, {NODE: papers}, {EDGE: relations.popitem()[1]}, attributes, notes)
    return GraphSpec(True, nodes, relations, attributes, notes)


def _nodes(folder: Path, name: str) -> NodeSpec:
    nodes = NodeSpec()
    for column, file in {"x": "node_feat.npy", **_LABELS}.items():
        shape = (-1, _WIDTH) if column == "x" else (-1,)
        own, full = (base / "processed" / name / file for base in (folder, folder.parent / "full"))
        if own.is_file():
            nodes.columns[column] = _array(own, shape)
        elif folder.name == "large" and name in _LARGE_COUNTS and full.is_file():
            array = _array(full, shape)
            first = (min(_LARGE_COUNTS[name], array.shape[0]), *array.shape[1:])
            nodes.columns[column] = dataclasses.replace(array, shape=first)
    return nodes


def _array(path: Path, shape: tuple[int, ...]) -> FileArray:
    """The large sets' files are raw float32, whatever their names say."""
    with path.open("rb") as file:
        has_header = file.read(6) == np.lib.format.MAGIC_PREFIX
    return describe(path) if has_header else describe(path, np.float32, shape)
