"""Reads a whole store with json and numpy alone, to compare what an import wrote."""

import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np


def read_store(path):
    path = Path(path)
    manifest = json.loads((path / "manifest.json").read_text())["content"]

    def array(entry):
        dtype = {"bfloat16": "uint16"}.get(entry["dtype"], entry["dtype"])
        count, offset = int(np.prod(entry["shape"])), entry["extents"][0]["offset"]
        return np.fromfile(path / entry["file"]["path"], dtype, count, offset=offset).reshape(
            entry["shape"]
        )

    def arrays(owner, group):
        return {name: array(entry) for name, entry in owner[group].items()}

    nodes, relations = {}, {}
    for entry in manifest["nodes"]:
        groups = {group: arrays(entry, group) for group in ("columns", "splits", "extras")}
        nodes[entry["name"]] = found = SimpleNamespace(count=entry["count"], ids=None, **groups)
        if "original_id_text" in found.extras:
            text, at = (
                found.extras["original_id_text"].tobytes(),
                found.extras["original_id_offsets"],
            )
            found.ids = [text[start:stop].decode() for start, stop in itertools.pairwise(at)]
    for entry in manifest["relations"]:
        degrees = np.diff(array(entry["offsets"]).astype(np.int64))
        csc = np.stack([array(entry["sources"]), np.repeat(np.arange(len(degrees)), degrees)])
        name = (list(nodes)[entry["src"]], entry["name"], list(nodes)[entry["dst"]])
        relations[name] = SimpleNamespace(
            csc=csc,
            edge_index=array(entry["ends"]).T if entry["ends"] else csc,
            columns=arrays(entry, "columns"),
            splits=arrays(entry, "splits"),
        )
    return SimpleNamespace(
        typed=manifest["typed"],
        attributes=manifest["attributes"],
        nodes=nodes,
        relations=relations,
        node=next(iter(nodes.values())),
        edge=next(iter(relations.values())),
    )


def named_edges(store, name=None):
    """A relation's rows as pairs of original ids."""
    name = name or next(iter(store.relations))
    src, dst = store.nodes[name[0]].ids, store.nodes[name[2]].ids
    return [(src[a], dst[b]) for a, b in store.relations[name].edge_index.T]


def assert_arrays(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(
            found[name], array, name, strict=isinstance(array, np.ndarray)
        )
