"""A topology that stays on disk gives the batches of one in memory."""

import os
import re

import numpy as np
import pytest
from graphs import epochs_of, flip_bit, make_store, random_arrays, typed_arrays

import graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with

BUYS, SERVES = ("user", "to", "item"), ("shop", "to", "user")
USERS, PURCHASES = {"user": "train"}, {BUYS: np.arange(0, 900, 4)}
#: The first few edges of a merged relation point into the hub.
LINKS = np.concatenate([np.arange(100), np.arange(9000, 9100)])
REQUESTS = {
    "rows": ("plain", {"nodes": "train"}),
    "merged": ("merged", {"nodes": "train", "replace": True}),
    "all neighbours": ("plain", {"nodes": "val", "fanouts": [-1, 0, 1]}),
    "disjoint": ("merged", {"nodes": "val", "disjoint": True}),
    "induced": ("plain", {"nodes": "val", "subgraph_type": "induced"}),
    "induced and merged": ("merged", {"nodes": "val", "subgraph_type": "induced"}),
    "both ways": ("plain", {"nodes": "val", "subgraph_type": "bidirectional"}),
    "hidden targets": ("merged", {"edges": LINKS, "exclude_targets": True}),
    "filtered negatives": (
        "merged",
        {"edges": LINKS, "neg_sampling": ("triplet", 2), "filter_negatives": True},
    ),
    "layers": ("typed", {"nodes": USERS, "layers": True, "shared_fanout": True}),
    "weights": ("typed", {"nodes": USERS, "weight_attr": "weight"}),
    "shared weights and targets": (
        "typed",
        {
            "edges": PURCHASES,
            "weight_attr": "weight",
            "shared_fanout": True,
            "exclude_targets": True,
        },
    ),
    "time": ("typed", {"edges": PURCHASES, "time_attr": "time", "exclude_targets": True}),
    "newest": ("typed", {"edges": PURCHASES, "time_attr": "time", "temporal_strategy": "last"}),
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    plain, typed = random_arrays(9000, 30_001, 8), typed_arrays()
    for name in ("train_idx", "val_idx"):
        plain[name] = plain[name][:300]
    # Two thirds of the nodes point into node 0.
    plain["edge_index"][:, :6000] = [np.arange(6000) * 3 // 2, np.zeros(6000)]
    for relation in (BUYS, SERVES):
        typed["___".join(relation) + "/weight"] = np.arange(900, dtype=np.float32) % 5
    return {
        "plain": make_store(tmp_path_factory.mktemp("plain"), plain),
        "merged": make_store(tmp_path_factory.mktemp("merged"), plain, undirected=True),
        "typed": make_store(tmp_path_factory.mktemp("typed"), typed, undirected=True),
    }


def loader_of(graph, fanouts=(3, 2), **options):
    options = {"batch_size": 100, "shuffle": True, "seed": 1, **options}
    return graphspool.Loader(graph, list(fanouts), **options)


def on_disk(store, **settings):
    return open_with(store, Settings.of(**settings, paged_topology=True))


@pytest.mark.parametrize("name", REQUESTS)
def test_batches_are_those_of_a_resident_topology(stores, tmp_path, name):
    store, request = stores[REQUESTS[name][0]], REQUESTS[name][1]
    expected = epochs_of(loader_of(store, **request), 3)
    for hot_fraction, plan in [(0, "direct"), (0.3, "direct"), (0.3, "sweep"), (None, None)]:
        graph = on_disk(store, hot_fraction=hot_fraction, scratch_size="1GB")
        loader = loader_of(graph, **request, plan=plan)
        assert epochs_of(loader, 3) == expected
        assert "adjacency lists" in loader.explain()
    loader.spool(tmp_path / "spool", 3)
    assert epochs_of(graphspool.Spool(tmp_path / "spool"), 3) == expected


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """24 MB of edges and their ids."""
    arrays = random_arrays(30_000, 3_000_000, 4)
    arrays["train_idx"] = arrays["train_idx"][:400]
    return make_store(tmp_path_factory.mktemp("dense"), arrays)


def test_a_budget_below_the_topology_keeps_the_hot_lists(dense, tmp_path):
    request = {"nodes": "train", "batch_size": 20, "plan": "direct"}
    expected, reads = epochs_of(loader_of(dense, **request)), []
    for hot_fraction in (0, None):
        graph = graphspool.open(dense, memory="12MiB", hot_fraction=hot_fraction, scratch=tmp_path)
        loader = loader_of(graph, **request, columns=[])
        epochs_of(loader)
        reads.append(loader.stats()["reads"])
        assert epochs_of(loader_of(graph, **request)) == expected
    share = float(re.search(r"on disk\): ([\d.]+)%", loader.explain())[1])
    assert 10 < share < 50 and reads[1] < reads[0] * (1 - share / 100)


def test_a_window_reads_the_edges_of_all_its_batches_together(dense, tmp_path):
    reads, batches = {}, {}
    for plan in ("direct", "sweep"):
        graph = on_disk(dense, memory="256MiB", hot_fraction=0, scratch=tmp_path)
        loader = loader_of(graph, (10, 5), nodes="train", plan=plan, epochs=8, columns=[])
        batches[plan], reads[plan] = epochs_of(loader, 8), loader.stats()["reads"]
    assert batches["sweep"] == batches["direct"] and reads["sweep"] < reads["direct"] / 4


def test_damaged_edges_on_disk_are_refused(tmp_path):
    store = make_store(tmp_path, random_arrays())
    graph = on_disk(store, hot_fraction=0)
    loader = loader_of(graph, (-1,), plan="direct")
    sources = store / "edges0.sources.bin"
    before = sources.stat()
    flip_bit(sources, 403)
    # As a disk would damage it, with no sign in the file's time.
    os.utime(sources, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(graphspool.Error, match=r"sources\.bin: changed or damaged"):
        epochs_of(loader)
    with pytest.raises(graphspool.Error, match=r"sources\.bin: changed or damaged"):
        loader_of(on_disk(store))
