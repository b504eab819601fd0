import contextlib
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from graphs import (
    command,
    epochs_of,
    fingerprint,
    flip_bit,
    make_store,
    random_arrays,
    typed_arrays,
)

import graphspool
from graphspool._cli import main
from graphspool._engine import Settings
from graphspool._graph import open_with
from graphspool.pyg import NeighborLoader, SpoolLoader

BUYS, SERVES = ("user", "to", "item"), ("shop", "to", "user")
REQUESTS = {
    "nodes": ("plain", {"nodes": "train"}),
    "links": (
        "plain",
        {"edges": np.arange(500), "edge_label": np.arange(500) % 3, "neg_sampling": "binary"},
    ),
    "triplets": ("plain", {"edges": np.arange(200), "neg_sampling": ("triplet", 2)}),
    "typed": ("typed", {"nodes": {"user": "train", "shop": None}, "layers": True}),
    "temporal": (
        "typed",
        {
            "edges": {BUYS: np.arange(300), SERVES: np.arange(300)},
            "aligned": True,
            "edge_label": "edge_label",
            "time_attr": "time",
            "exclude_targets": True,
        },
    ),
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    return {
        "plain": make_store(tmp_path_factory.mktemp("plain"), random_arrays(2000, 9000, 40)),
        "typed": make_store(tmp_path_factory.mktemp("typed"), typed_arrays(), undirected=True),
        "wide": make_store(tmp_path_factory.mktemp("wide"), random_arrays(40_000, 120_000, 200)),
    }


def loader_of(graph, request="nodes", **options):
    options = {"batch_size": 100, "shuffle": True, "seed": 1, **REQUESTS[request][1], **options}
    return graphspool.Loader(graph, [3, 2], **options)


def slow(store, reads_per_s=300, bytes_per_s=250e6, **settings):
    speed = {"latency_s": 1e-3, "reads_per_s": reads_per_s, "bytes_per_s": bytes_per_s}
    return open_with(store, Settings.of(**settings, slow_disk={"folders": [str(store)], **speed}))


@pytest.mark.parametrize("request_name", REQUESTS)
def test_direct_planned_and_replayed_batches_are_identical(stores, tmp_path, request_name):
    store = stores[REQUESTS[request_name][0]]
    expected = epochs_of(loader_of(store, request_name), 4)
    for options in ({"plan": "direct"}, {"plan": "sweep"}, {"plan": "sweep", "epochs": 3}):
        graph = graphspool.open(store, hot_fraction=0.2, scratch=tmp_path / "s", scratch_size="1GB")
        loader = loader_of(graph, request_name, **options)
        assert epochs_of(loader, 4) == expected
        assert loader.stats()["packed_batches"] == len(expected) * (options["plan"] == "sweep")
    for name, options in {"a": {}, "b": {"topology_only": True}, "c": {"world_size": 2}}.items():
        loader.spool(tmp_path / name, 4, **options)
        assert epochs_of(graphspool.Spool(tmp_path / name), 4) == expected
    refilled = graphspool.Spool(tmp_path / "b", graph=graph, plan="sweep")
    assert epochs_of(refilled, 4) == expected
    assert refilled.stats()["packed_batches"] == len(expected)


def test_a_spool_needs_no_store_and_cycles_shuffles_and_indexes(tmp_path):
    store = make_store(tmp_path, random_arrays(2000, 9000))
    expected = epochs_of(loader_of(store), 2)
    assert (
        command(
            "spool",
            store,
            tmp_path / "made",
            "--fanout",
            "3,2",
            "--batch-size",
            100,
            "--epochs",
            2,
            "--seed",
            1,
        ).returncode
        == 0
    )
    loader_of(store).spool(tmp_path / "thin", topology_only=True)
    path = shutil.copytree(tmp_path / "made", tmp_path / "copy", copy_function=shutil.copy)
    shutil.move(store, tmp_path / "moved")

    spool = graphspool.Spool(path)
    assert (len(spool), spool.epochs) == (10, 2)
    assert epochs_of(spool, 5) == (expected * 3)[:50]
    assert [fingerprint(spool[at]) for at in (13, 0, -1)] == [expected[at] for at in (13, 0, -1)]
    with pytest.raises(IndexError, match="batch 20 is out of range"):
        spool[20]
    order = [
        expected.index(batch)
        for batch in epochs_of(graphspool.Spool(path, shuffle=True, seed=0), 3)
    ]
    assert sorted(order[:20]) == list(range(20))
    assert sorted(order[:10]) == sorted(order[20:]) != order[:10] != order[20:]
    facts = json.loads(command("info", path, "--json").stdout)
    assert (facts["kind"], facts["epochs"], facts["batches"]) == ("spool", 2, 10)

    with pytest.raises(FileNotFoundError, match=r"needs its store.*graph="):
        graphspool.Spool(tmp_path / "thin")
    assert (
        epochs_of(graphspool.Spool(tmp_path / "thin", graph=tmp_path / "moved"), 1) == expected[:10]
    )


def test_pyg_batches_replay_from_a_data_object(tmp_path):
    from torch_geometric.data import Data

    arrays = random_arrays()
    data = Data(
        x=torch.from_numpy(arrays["x"]).bfloat16(),
        edge_index=torch.from_numpy(arrays["edge_index"]),
    )
    loader = NeighborLoader(data, [3, 3], batch_size=64, shuffle=True)
    loader.spool(tmp_path / "s")
    for live, replayed in zip(loader, SpoolLoader(tmp_path / "s"), strict=True):
        assert sorted(live.keys()) == sorted(replayed.keys())
        assert torch.equal(replayed.x, data.x[live.n_id])
        assert torch.equal(replayed.edge_index, live.edge_index)
    with pytest.raises(ValueError, match="is in no store"):
        loader.spool(tmp_path / "t", topology_only=True)


def test_a_replay_under_a_smaller_budget_gives_the_same(stores, tmp_path):
    loader = loader_of(stores["wide"])
    loader.spool(tmp_path / "s")
    roomy, tight = graphspool.Spool(tmp_path / "s"), graphspool.Spool(tmp_path / "s", "6MiB")
    assert epochs_of(tight, 1) == epochs_of(roomy, 1) == epochs_of(loader, 1)
    assert tight.stats()["hit_rate"] < roomy.stats()["hit_rate"]


def test_a_spool_that_would_not_fit_is_refused_with_its_size(stores, tmp_path):
    loader = loader_of(stores["plain"])
    with pytest.raises(OSError, match="takes at least") as caught:
        loader.spool(tmp_path / "s", 3, max_size="10KB")
    assert os.listdir(tmp_path) == []
    loader.spool(tmp_path / "s", 3)
    size = sum(path.stat().st_size for path in (tmp_path / "s").rglob("*.*"))
    assert size <= int(re.search(r"(\d+) bytes\) without", str(caught.value))[1]) < 1.02 * size
    with pytest.raises(FileExistsError, match="already exists"):
        loader.spool(tmp_path / "s")


def test_damage_is_named_and_never_replayed(stores, tmp_path, capsys):
    loader = loader_of(stores["plain"])
    loader.spool(tmp_path / "s")
    expected = epochs_of(loader, 1)
    files = [path for path in (tmp_path / "s").rglob("*.*") if path.stat().st_size]
    assert {"packs0.bin", "hot0.bin", "records.bin", "manifest.json"} <= {f.name for f in files}
    for path in files:
        before, seen = path.stat(), []
        flip_bit(path, before.st_size // 2)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(OSError, match=f"{path.name}: .*damaged"):
            for batch in graphspool.Spool(tmp_path / "s"):
                seen.append(fingerprint(batch))
        assert seen == expected[: len(seen)]
        assert main(["verify", str(tmp_path / "s")]) == 1
        assert path.name in capsys.readouterr().err
        flip_bit(path, before.st_size // 2)


CHILD = """
import sys
sys.path.insert(0, sys.argv[1])
import graphspool, time
from graphspool._engine import Settings
from graphspool._graph import open_with
store, out = sys.argv[2:]
speed = {"folders": [store], "latency_s": 0, "reads_per_s": 1e5, "bytes_per_s": 8e6}
options = dict(nodes="train", batch_size=100, shuffle=True, seed=1, columns=["x"])
"""


def kill_when(script, args, ready):
    with subprocess.Popen([sys.executable, "-c", CHILD + script, ".", *args]) as child:
        while not ready():
            assert child.poll() is None
            time.sleep(0.01)
        child.kill()


def test_an_interrupted_spool_resumes_its_sweep(stores, tmp_path):
    store, out, partial = stores["wide"], tmp_path / "s", tmp_path / "s.partial"
    script = """
graph = open_with(store, Settings.of("8MiB", slow_disk=speed))
graphspool.Loader(graph, [3, 2], **options).spool(out)
"""
    kill_when(script, [store, out], (partial / "progress.json").exists)
    with pytest.raises(FileNotFoundError, match="not finished"):
        graphspool.Spool(out)
    (swept,) = json.loads((partial / "progress.json").read_text())["content"]["columns"]
    assert 0 < swept["next_row"] < 40_000

    # Rows that were swept are not read again, so spoiling them in the store does no harm.
    expected = epochs_of(loader_of(store, columns=["x"]), 1)
    copy = shutil.copytree(store, tmp_path / "copy")
    (features,) = copy.glob("*.x.bin")
    before = features.stat()
    with features.open("r+b") as file:
        file.write(bytes(swept["next_row"] * 800))
    os.utime(features, ns=(before.st_atime_ns, before.st_mtime_ns))
    loader_of(graphspool.open(copy, "8MiB"), columns=["x"]).spool(out)
    assert epochs_of(graphspool.Spool(out), 1) == expected
    assert not partial.exists()


def test_the_planner_sweeps_a_slow_disk_and_explains_itself(stores, tmp_path):
    graph = slow(stores["wide"], hot_fraction=0.05, scratch=tmp_path)
    loader = loader_of(graph, nodes=np.arange(4000), epochs=2)
    text = loader.explain()
    assert re.search(
        r"plan: sweep.*random reads.*topology.*5\.0% of its rows.*predicted", text, re.S
    )
    assert epochs_of(loader) == epochs_of(loader_of(stores["wide"], nodes=np.arange(4000)))
    assert loader.stats()["packed_batches"] > 70
    assert "every row is in memory" in loader_of(stores["wide"]).explain()
    few = loader_of(slow(stores["wide"], 1e5, hot_fraction=0.5), nodes=[1, 2], batch_size=1)
    assert "plan: direct" in few.explain()


@pytest.mark.parametrize("step_s", [0, 0.07])
def test_direct_reads_that_the_model_hides_are_not_given_up(stores, tmp_path, step_s):
    """A sweep is foretold to pay from the fourth epoch, and a batch's reads take 0.012 s."""
    graph = slow(stores["wide"], 3000, 1e8, hot_fraction=0, scratch=tmp_path, scratch_size="1GB")
    loader = loader_of(graph, nodes=np.arange(56), batch_size=4, columns=["x"])
    for _ in range(4 if step_s else 8):
        for _ in loader:
            time.sleep(step_s)
    assert (loader.stats()["packed_batches"] == 0) == (step_s > 0)


def test_a_run_of_known_length_packs_nothing_beyond_it(stores, tmp_path):
    graph = graphspool.open(stores["wide"], hot_fraction=0.05, scratch=tmp_path, scratch_size="1GB")
    loader = loader_of(graph, nodes=np.arange(4000), plan="sweep", epochs=1, columns=["x"])
    batches = iter(loader)
    next(batches)
    packed = sum(path.stat().st_size for path in tmp_path.glob("window-*/*.bin"))
    assert len(list(batches)) == 39
    assert packed == 800 * loader.stats()["misses"]
    assert not list(tmp_path.glob("window-*"))


def test_more_batches_than_the_budget_can_pack_are_refused(stores, tmp_path):
    loader = loader_of(graphspool.open(stores["plain"], "4MiB"), batch_size=1)
    with pytest.raises(ValueError, match="too small to pack 2000 batches"):
        loader.spool(tmp_path / "s", 2)
    assert main(["spool", str(stores["plain"]), str(tmp_path / "s"), "--fanout", "-1,-1"]) == 0


def bytes_under(folder):
    """Counts a file once, under however many names it is met while windows come and go."""
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                found = os.stat(os.path.join(parent, name))
                sizes[found.st_ino] = found.st_size
    return sum(sizes.values())


def test_scratch_stays_under_its_cap(stores, tmp_path):
    graph = graphspool.open(
        stores["wide"], hot_fraction=0.05, scratch=tmp_path, scratch_size="12MB"
    )
    loader, most = loader_of(graph, nodes=np.arange(8000), plan="sweep"), 0
    for _ in loader:
        most = max(most, bytes_under(tmp_path))
    assert loader.stats()["packed_batches"] == 80
    assert 800 * loader.stats()["misses"] > 12e6 > most > 4e6


@pytest.mark.parametrize("fault", ["full", "missing"])
def test_without_scratch_it_reads_directly_and_says_so(stores, tmp_path, fault):
    (tmp_path / "file").touch()
    scratch = (
        {"scratch": tmp_path, "scratch_size": 1000}
        if fault == "full"
        else {"scratch": tmp_path / "file/s"}
    )
    loader = loader_of(graphspool.open(stores["plain"], hot_fraction=0.2, **scratch), plan="sweep")
    with pytest.warns(UserWarning, match="read one by one"):
        assert epochs_of(loader) == epochs_of(loader_of(stores["plain"]))
    assert loader.stats()["packed_batches"] == 0


def test_scratch_is_reclaimed_after_a_crash_and_clean_spares_what_is_in_use(stores, tmp_path):
    script = """
graph = open_with(store, Settings.of(scratch=out, hot_fraction=0, slow_disk=speed))
list(graphspool.Loader(graph, [3, 2], plan="sweep", **options))
"""
    kill_when(script, [stores["wide"], tmp_path], lambda: list(tmp_path.glob("window-*/packs*")))
    assert list(tmp_path.glob("window-*"))
    others = [f"dataset-{'ab' * 16}", f"dataset-{'ab' * 16}.lock", "notes.txt"]
    for name in others:
        (tmp_path / name).write_text("the user's")
    loader = loader_of(
        graphspool.open(stores["plain"], hot_fraction=0.2, scratch=tmp_path), plan="direct"
    )
    epochs_of(loader, 1)
    assert not list(tmp_path.glob("window-*"))
    assert json.loads(command("clean", "--scratch", tmp_path, "--json").stdout)["in_use_bytes"] > 0
    assert list(tmp_path.glob("hot-*"))
    del loader
    assert command("clean", "--scratch", tmp_path).returncode == 0
    assert sorted(os.listdir(tmp_path)) == others


def test_doctor_measures_and_advises(tmp_path):
    from graphspool._cli.doctor import advise

    facts = json.loads(command("doctor", tmp_path, "--json").stdout)
    assert min(facts["reads_per_s"], facts["bytes_per_s"], facts["default_budget_bytes"]) > 0
    assert os.listdir(tmp_path) == []
    slow_volume = {**facts, "reads_per_s": 3000, "direct": True, "backend": "pread"}
    assert re.search(
        r"2\.67 s.*sweep and pack.*io_uring is not available", " ".join(advise(slow_volume))
    )


@pytest.mark.parametrize("topology_only", [False, True])
def test_a_spool_that_is_opened_again_must_be_the_same(stores, tmp_path, topology_only):
    for seed, name in enumerate("ab"):
        loader_of(stores["plain"], seed=seed).spool(tmp_path / name, topology_only=topology_only)
    spool = graphspool.Spool(tmp_path / "a")
    first, pickled = spool[0].n_id.tolist(), pickle.dumps(spool)
    assert pickle.loads(pickled)[0].n_id.tolist() == first
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "b").rename(tmp_path / "a")
    with pytest.raises(graphspool.Error, match="replaced since it was opened"):
        pickle.loads(pickled)[0]
