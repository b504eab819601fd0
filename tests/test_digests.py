"""A seed gives the batches that it gave in the first release, however the rows are read.

The digests in fixtures/digests.json never change. To add a request, run
`python tests/test_digests.py` with the oldest release that serves it: that records only what the
file lacks.
"""

import functools
import hashlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from graphs import make_store

import graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")

RECORDED = Path(__file__).parent / "fixtures" / "digests.json"
BUYS, FOLLOWS, SERVES = (
    ("user", "buys", "item"),
    ("user", "follows", "user"),
    ("shop", "serves", "user"),
)


def hashed(salt, *shape, below):
    """Numbers that no version of numpy can change."""
    keys = np.arange(np.prod(shape), dtype=np.uint64) + np.uint64(salt << 32)
    for factor in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xD6E8FEB86659FD93):
        keys = (keys ^ (keys >> np.uint64(32))) * np.uint64(factor)
    return ((keys >> np.uint64(24)) % np.uint64(below)).astype(np.int64).reshape(shape)


def skewed(salt, count, below):
    """Low ids are hubs, and some high ones have no edge."""
    return hashed(salt, count, below=below) ** 3 // below**2


def plain_arrays(nodes=900, edges=7000):
    return {
        "edge_index": np.stack([hashed(1, edges, below=nodes), skewed(2, edges, nodes)]),
        "x": hashed(3, nodes, 37, below=4096).astype(np.float32) / 8,
        "y": hashed(4, nodes, below=7),
        "born": hashed(5, nodes, below=100),
        "popularity": hashed(6, nodes, below=4).astype(np.float32),
        "train_mask": hashed(7, nodes, below=8) == 0,
        "val_idx": np.unique(skewed(8, 70, nodes))[::-1],
        "edge_attr": hashed(9, edges, 3, below=512).astype(np.float16),
        "edge_time": hashed(10, edges, below=100),
        "edge_weight": hashed(11, edges, below=5).astype(np.float32) / 4,
        "edge_class": hashed(12, edges, below=3).astype(np.uint8),
    }


def typed_arrays(edges=1500):
    counts, arrays = {"user": 300, "item": 200, "shop": 9}, {}
    for at, (name, count) in enumerate(counts.items()):
        arrays[f"{name}/x"] = hashed(20 + at, count, 16 + at, below=999).astype(np.float32)
        arrays[f"{name}/train_idx"] = np.unique(hashed(25 + at, count // 3, below=count))
    arrays["item/time"] = hashed(29, 200, below=500)
    for at, (src, name, dst) in enumerate((BUYS, FOLLOWS, SERVES)):
        folder, salt = f"{src}___{name}___{dst}", 30 + 10 * at
        ends = [hashed(salt, edges, below=counts[src]), skewed(salt + 1, edges, counts[dst])]
        arrays[f"{folder}/edge_index"] = np.stack(ends)
        if name != "follows":
            arrays[f"{folder}/edge_attr"] = hashed(salt + 2, edges, 5, below=99).astype(np.float64)
            arrays[f"{folder}/edge_label"] = hashed(salt + 3, edges, 1, below=4).astype(np.float32)
            arrays[f"{folder}/time"] = hashed(salt + 4, edges, below=1000)
            arrays[f"{folder}/seconds"] = hashed(salt + 5, edges, below=1000) / 16
            arrays[f"{folder}/weight"] = hashed(salt + 6, edges, below=6).astype(np.float32)
    for at, split in enumerate(("train", "val", "test")):
        part = np.searchsorted([8, 9], hashed(70, edges, below=10), side="right")
        arrays[f"user___buys___item/{split}_idx"] = np.flatnonzero(part == at)
    return arrays


def make_stores(root):
    plain, typed = plain_arrays(), typed_arrays()
    bare = {name: of for name, of in plain.items() if name[:5] != "edge_" or name == "edge_index"}
    return {
        "plain": make_store(root / "plain", plain),
        "merged": make_store(root / "merged", bare, undirected=True),
        "doubled": make_store(root / "doubled", plain, undirected=True),
        "typed": make_store(root / "typed", typed),
        "both": make_store(root / "both", typed, undirected=True),
    }


NODES, USERS = {"nodes": "train"}, {"nodes": ("user", "train")}
ROWS, PAIRS = {"edges": hashed(80, 100, below=7000)}, {"edges": hashed(81, 2, 100, below=900)}
BOUGHT = {"edges": (BUYS, hashed(82, 100, below=1500))}
BORN, LAST = {"time_attr": "born"}, {"temporal_strategy": "last"}
ALIGNED = {"relations": [BUYS, SERVES], "val": 0.06, "test": 0.2, "aligned": True}
ALIGNED_SEEDS = {"edges": {BUYS: "val", SERVES: "val"}, "aligned": True, "exclude_targets": True}

#: A store, and `Loader`'s arguments. `split` has those of `split_edges`, `call` the positions to
#: ask for in place of epochs, and `spool` and `replay` those of `Loader.spool` and `Spool`.
REQUESTS = {
    "nodes": ("plain", NODES),
    "all nodes": ("plain", {"batch_size": 400, "fanout": [2]}),
    "a mask": ("plain", {"nodes": hashed(83, 900, below=9) == 0}),
    "repeated seeds": ("plain", {"nodes": hashed(84, 90, below=20)}),
    "no hops": ("plain", {**NODES, "fanout": []}),
    "all neighbours": ("plain", {"nodes": "val", "fanout": [-1, 0, 1]}),
    "a wide fan-out": ("plain", {"nodes": "val", "fanout": [70, 2]}),
    "some columns": ("plain", {**NODES, "columns": ["y", "edge_attr"]}),
    "shuffled": ("plain", {**NODES, "shuffle": True}),
    "the largest seed": ("plain", {**NODES, "shuffle": True, "drop_last": True, "seed": 2**64 - 1}),
    "a sampler": ("plain", {**NODES, "sampler": hashed(85, 70, below=50).tolist()}),
    "a batch sampler": ("plain", {**NODES, "batch_sampler": [[3, 1], [0, 9, 9, 4], [7]]}),
    "called": ("plain", {**NODES, "call": [[5], [5], [9, 0, 2], []]}),
    "merged": ("merged", NODES),
    "doubled": ("doubled", NODES),
    "replace": ("plain", {**NODES, "replace": True}),
    "disjoint": ("merged", {**NODES, "disjoint": True}),
    "induced": ("plain", {**NODES, "subgraph_type": "induced"}),
    "induced and disjoint": ("merged", {**NODES, "subgraph_type": "induced", "disjoint": True}),
    "bidirectional": ("plain", {**NODES, "subgraph_type": "bidirectional"}),
    "layers": ("plain", {**NODES, "layers": True}),
    "weights": ("plain", {**NODES, "weight_attr": "edge_weight"}),
    "weights, wide": ("doubled", {"nodes": "val", "weight_attr": "edge_weight", "fanout": [60]}),
    "weights, replace": ("plain", {**NODES, "weight_attr": "edge_weight", "replace": True}),
    "node times": ("plain", {**NODES, **BORN}),
    "node times, last": ("merged", {**NODES, **BORN, **LAST}),
    "node times, window": ("plain", {**NODES, **BORN, "strict_time": True, "time_window": 30}),
    "times and weights": ("plain", {**NODES, **BORN, "weight_attr": "edge_weight"}),
    "edge times": ("plain", {**NODES, "time_attr": "edge_time", "input_time": "born"}),
    "edge times, replace": ("doubled", {**ROWS, "time_attr": "edge_time", "replace": True}),
    "rows": ("plain", {**ROWS, "edge_label": "edge_class"}),
    "pairs": ("plain", {**PAIRS, "edge_label": hashed(86, 100, below=2), "shuffle": True}),
    "disjoint links": ("merged", {**PAIRS, "disjoint": True}),
    "binary": ("plain", {**ROWS, "neg_sampling": ("binary", 1.5), "edge_label": "edge_class"}),
    "binary, disjoint": ("plain", {**PAIRS, "neg_sampling": ("binary", 0.5), "disjoint": True}),
    "binary, weighted": (
        "plain",
        {**ROWS, "neg_sampling": {"src_weight": "popularity", "dst_weight": "popularity"}},
    ),
    "binary, node times": (
        "plain",
        {**PAIRS, **BORN, "neg_sampling": "binary", "edge_label_time": hashed(87, 100, below=99)},
    ),
    "binary, filtered": ("plain", {**ROWS, "neg_sampling": "binary", "filter_negatives": True}),
    "triplets": ("plain", {**PAIRS, "neg_sampling": "triplet"}),
    "triplets, filtered": (
        "merged",
        {**ROWS, "neg_sampling": ("triplet", 3), "filter_negatives": True},
    ),
    "hidden rows": ("plain", {**ROWS, "exclude_targets": True}),
    "hidden rows, merged": ("merged", {**ROWS, "exclude_targets": True}),
    "hidden rows, doubled": ("doubled", {**ROWS, "exclude_targets": True, "replace": True}),
    "hidden pairs, induced": (
        "plain",
        {
            "edges": plain_arrays()["edge_index"][:, :90],
            "exclude_targets": True,
            "subgraph_type": "induced",
        },
    ),
    "typed": ("typed", USERS),
    "typed, undirected": ("both", {**USERS, "shuffle": True}),
    "several types": ("both", {"nodes": {"item": "train", "shop": None}, "shuffle": True}),
    "aligned types": ("both", {"nodes": {"item": range(9), "shop": None}, "aligned": True}),
    "fan-out by relation": (
        "typed",
        {"nodes": ("item", "train"), "fanout": {BUYS: [3, 0], FOLLOWS: [0, -1], SERVES: [1, 2]}},
    ),
    "shared fan-out": ("both", {**USERS, "shared_fanout": True}),
    "shared layers": ("both", {**USERS, "shared_fanout": True, "layers": True}),
    "shared weights": ("both", {**BOUGHT, "shared_fanout": True, "weight_attr": "weight"}),
    "shared, last": ("both", {**BOUGHT, "shared_fanout": True, "time_attr": "time", **LAST}),
    "typed, bidirectional": ("both", {**USERS, "subgraph_type": "bidirectional"}),
    "typed, induced": ("both", {**USERS, "subgraph_type": "induced"}),
    "typed times": ("both", {**BOUGHT, "time_attr": "time", "exclude_targets": True}),
    "float times, last": ("both", {**BOUGHT, "time_attr": "seconds", "time_window": 20.5, **LAST}),
    "typed triplets": ("both", {**BOUGHT, "time_attr": "time", "neg_sampling": ("triplet", 2)}),
    "several relations": (
        "both",
        {"edges": {BUYS: "val", SERVES: range(40)}, "neg_sampling": "binary", "shuffle": True},
    ),
    "a new relation": (
        "typed",
        {"edges": (("user", "likes", "shop"), hashed(88, 2, 60, below=9)), "disjoint": True},
    ),
    "held out for val": ("both", {"edges": (BUYS, "val"), "edge_label": "edge_label"}),
    "held out for test": ("both", {"edges": (BUYS, "test"), "exclude_targets": True}),
    "nothing held out": ("both", {**USERS, "held_out": []}),
    "split at random": ("plain", {"split": {"val": 0.015, "seed": 3}, "edges": "val"}),
    "split and merged": ("merged", {"split": {"test": 0.01, "val": 0.3}, "edges": "test"}),
    "split by time": (
        "doubled",
        {"split": {"val": 0.02, "time_attr": "edge_time"}, "edges": "val", "shuffle": True},
    ),
    "split at times": ("plain", {"split": {"time_attr": "edge_time", "at": (60, 90)}, **NODES}),
    "split aligned": ("both", {"split": ALIGNED, **ALIGNED_SEEDS}),
    "split aligned by time": (
        "both",
        {"split": {**ALIGNED, "time_attr": "time"}, **ALIGNED_SEEDS, "time_attr": "time"},
    ),
    **{
        f"rank {rank}, {shard}": (
            "plain",
            {**NODES, "shuffle": True, "shard": shard, "rank": rank, "world_size": 2},
        )
        for shard in ("even", "exact")
        for rank in (0, 1)
    },
    "a spool": ("plain", {**NODES, "shuffle": True, "spool": {}}),
    "a shuffled spool": ("both", {**USERS, "spool": {}, "replay": {"shuffle": True, "seed": 4}}),
    "a spool of links": ("both", {**BOUGHT, "neg_sampling": "binary", "spool": {}}),
    "a spool of topology": ("both", {**BOUGHT, "shuffle": True, "spool": {"topology_only": True}}),
    "a rank's spool": (
        "merged",
        {
            **NODES,
            "spool": {"world_size": 2},
            "replay": {"shard": "even", "rank": 1, "world_size": 2},
        },
    ),
}

#: How a store is opened, and the plan. None of them may change a batch.
ENGINES = {
    "in memory": (lambda store: graphspool.open(store, "64MiB", threads=1), None),
    "direct": (
        lambda store: graphspool.open(store, "64MiB", hot_fraction=0.2, threads=3),
        "direct",
    ),
    "sweep": (lambda store: graphspool.open(store, "64MiB", hot_fraction=0.2), "sweep"),
    "topology on disk": (
        lambda store: open_with(store, Settings.of("64MiB", hot_fraction=0.7, paged_topology=True)),
        None,
    ),
}


def batches_of(graph, plan, folder, split=None, call=None, spool=None, replay=None, **arguments):
    graph = graph if split is None else graph.split_edges(**split)
    arguments = {"fanout": [4, 3], "batch_size": 40, "seed": 11, "plan": plan, **arguments}
    loader = graphspool.Loader(graph, **arguments)
    if call is not None:
        return [loader(positions) for positions in call]
    if spool is not None:
        loader.spool(folder / "spool", 2, **spool)
        rows = {"graph": graph, "plan": plan} if spool.get("topology_only") else {}
        loader = graphspool.Spool(folder / "spool", **rows, **replay or {})
    epochs = 2 if "shuffle" in arguments or spool is not None else 1
    return [batch for _ in range(epochs) for batch in loader]


def digests_of(batches):
    """One for each name of a field, so that a failure tells what changed."""
    found = {}
    for at, batch in enumerate(batches):
        for owner, fields in [*sorted(batch.nodes.items()), *sorted(batch.edges.items())]:
            for name, value in fields.items():
                is_array = isinstance(value, np.ndarray)
                head = [at, owner, *((value.dtype.name, value.shape) if is_array else [value])]
                digest = found.setdefault(name, hashlib.sha256())
                digest.update(json.dumps(head).encode() + (value.tobytes() if is_array else b""))
    return {name: found[name].hexdigest()[:10] for name in sorted(found)}


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    stores = make_stores(tmp_path_factory.mktemp("stores"))
    return functools.cache(lambda store, engine: ENGINES[engine][0](stores[store]))


@pytest.fixture(scope="module")
def recorded():
    return json.loads(RECORDED.read_text())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", REQUESTS)
def test_batches_are_the_recorded_ones(graphs, recorded, tmp_path, name, engine):
    (store, arguments), (_, plan) = REQUESTS[name], ENGINES[engine]
    batches = batches_of(graphs(store, engine), plan, tmp_path, **arguments)
    assert digests_of(batches) == recorded[name]


def test_each_recorded_request_is_still_made(recorded):
    assert recorded.keys() == REQUESTS.keys()


def record(root):
    os.environ["XDG_CACHE_HOME"] = str(root)
    stores, found = make_stores(root), json.loads(RECORDED.read_text())
    for name, (store, arguments) in REQUESTS.items():
        if name not in found:
            graph = graphspool.open(stores[store])
            found[name] = digests_of(batches_of(graph, None, root / name, **arguments))
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(of)}" for name, of in found.items())
    RECORDED.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
