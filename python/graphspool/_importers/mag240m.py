"""MAG240M, from OGB's large-scale challenge."""

from pathlib import Path

import numpy as np

from .._arrays import describe
from .._base import InputError
from . import pickles
from .spec import Context, GraphSpec, NodeSpec, RelationSpec
from .work import read_rows

NAME = "MAG240M"
_RELATIONS = [
    ("paper", "cites", "paper"),
    ("author", "writes", "paper"),
    ("author", "affiliated_with", "institution"),
]
_COLUMNS = {"x": "node_feat.npy", "y": "node_label.npy", "year": "node_year.npy"}


def matches(folder: Path) -> bool:
    return (folder / "processed" / "paper___cites___paper").is_dir()


def read(folder: Path, context: Context) -> GraphSpec:
    meta = pickles.load(folder / "meta.pt", context)
    saved = pickles.load(folder / "split_dict.pt", context)
    try:
        nodes = {name: NodeSpec(int(meta[name])) for name in ("paper", "author", "institution")}
        attributes = {"num_classes": int(meta["num_classes"])}
        test = read_rows(saved["test"] if "test" in saved else saved["test-whole"])
        in_dev = np.arange(len(test)) % 5 < 3
        nodes["paper"].splits = {
            "train": saved["train"],
            "val": saved["valid"],
            "test": test,
            "test-dev": saved.get("test-dev", test[in_dev]),
            "test-challenge": saved.get("test-challenge", test[~in_dev]),
        }
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError(
            f"{folder}: meta.pt or split_dict.pt is not MAG240M's ({error!r}). Download it again."
        ) from None
    processed = folder / "processed"
    for name, file in _COLUMNS.items():
        nodes["paper"].columns[name] = describe(processed / "paper" / file)
    relations = {
        name: RelationSpec(describe(processed / "___".join(name) / "edge_index.npy"))
        for name in _RELATIONS
    }
    notes = ["y is NaN for an unlabelled paper, and -1 for a hidden label"]
    return GraphSpec(True, nodes, relations, attributes, notes)
