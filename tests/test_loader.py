import multiprocessing
import os
import pickle
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from graphs import epochs_of, fingerprint, make_store, random_arrays
from scipy.stats import chisquare
from torch_geometric.data import Data

import graphspool
from graphspool.pyg import NeighborLoader

ARRAYS = random_arrays(nodes=30_000, edges=200_000, width=160)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("graph"), ARRAYS)


def loader_of(store, fanouts=(6, 4), open_with=None, **options):
    options = {"nodes": np.arange(0, 3000, 3), "batch_size": 64, "seed": 5, **options}
    return graphspool.Loader(
        graphspool.open(store, **open_with or {}), fanouts, shuffle=True, **options
    )


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("fanouts", [[5, 3], [-1], [60, 0, 2], []])
def test_batches_follow_the_definition(store, fanouts, replace):
    degree, seeds = np.bincount(ARRAYS["edge_index"][1], minlength=30_000), []
    for batch in loader_of(store, fanouts, {"hot_fraction": 0.3}, replace=replace):
        seeds += batch.n_id[: batch.batch_size].tolist()
        assert np.array_equal(batch.n_id[: batch.batch_size], 3 * batch.input_id)
        assert len(set(batch.n_id)) == len(batch.n_id) == sum(batch.num_sampled_nodes)
        assert np.array_equal(batch.x, ARRAYS["x"][batch.n_id])
        assert np.array_equal(batch.y, ARRAYS["y"][batch.n_id])
        assert np.array_equal(batch.n_id[batch.edge_index], ARRAYS["edge_index"][:, batch.e_id])
        assert replace or len(set(batch.e_id)) == len(batch.e_id)
        nodes, edges = (
            np.cumsum([0, *batch.num_sampled_nodes]),
            np.cumsum([0, *batch.num_sampled_edges]),
        )
        for hop, fanout in enumerate(fanouts):
            src, dst = batch.edge_index[:, edges[hop] : edges[hop + 1]]
            own = degree[batch.n_id[nodes[hop] : nodes[hop + 1]]]
            wanted = own if fanout < 0 else (own > 0) * fanout if replace else own.clip(0, fanout)
            assert np.array_equal(dst, np.repeat(np.arange(nodes[hop], nodes[hop + 1]), wanted))
            found = [node for node in dict.fromkeys(src.tolist()) if node >= nodes[hop + 1]]
            assert found == list(range(nodes[hop + 1], nodes[hop + 2]))
    assert sorted(seeds) == list(range(0, 3000, 3)) != seeds


@pytest.mark.parametrize(
    "settings",
    [
        {"threads": 5},
        {"memory": "10MiB"},
        {"memory": "16MiB", "threads": 3},
        {"memory": "10MiB", "io": "pread"},
        {"memory": "10MiB", "io": "buffered"},
        {"hot_fraction": 0.1},
        {"hot_fraction": 0, "io": "pread"},
    ],
    ids=str,
)
def test_batches_do_not_depend_on_the_machine(store, settings):
    plain, other = loader_of(store, open_with={"threads": 1}), loader_of(store, open_with=settings)
    assert epochs_of(other) == epochs_of(plain)
    stats = other.stats()
    assert (plain.stats()["hit_rate"], plain.stats()["bytes_read"]) == (1, 0)
    assert (stats["bytes_read"] > 0) == (stats["hit_rate"] < 1) == (settings != {"threads": 5})
    assert "io" not in settings or stats["backend"] == "pread"
    assert stats["wait_s"] == pytest.approx(sum(stats["wait_by_stage_s"].values()))


def test_hot_rows_are_the_ones_that_are_asked_for(store, tmp_path):
    loader = loader_of(store, open_with={"hot_fraction": 0.1, "scratch": tmp_path}, columns=["x"])
    asked = np.concatenate([batch.n_id for _ in range(8) for batch in loader])
    hindsight = np.sort(np.bincount(asked))[-3000:].sum() / len(asked)
    assert loader.stats()["hit_rate"] > 0.9 * hindsight > 0.3


def test_a_second_run_reuses_the_hot_file_and_rebuilds_a_damaged_one(store, tmp_path):
    def run(**settings):
        return epochs_of(loader_of(store, open_with={"scratch": tmp_path, **settings}), 1)

    expected = run(hot_fraction=0.2)
    (hot,) = tmp_path.glob("hot-*/rows.bin")
    built = hot.stat().st_mtime_ns
    assert run(hot_fraction=0.1) == expected
    assert hot.stat().st_mtime_ns == built
    with hot.open("r+b") as file:
        file.write(b"damage")
    assert run(hot_fraction=0.2) == expected


def test_cora_with_a_tenth_hot(shared_data, tmp_path):
    graphspool.import_graph(shared_data / "cora", tmp_path / "g")
    plain, tenth = (
        loader_of(tmp_path / "g", [25, 15], settings, nodes="train")
        for settings in ({}, {"hot_fraction": 0.1})
    )
    assert epochs_of(tenth, 3) == epochs_of(plain, 3)
    assert tenth.stats()["bytes_read"] > 0 == plain.stats()["bytes_read"]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(("degree", "fanout"), [(6, 3), (100, 10), (300, 20), (300, 70)])
def test_sampling_is_uniform(tmp_path, degree, fanout, replace):
    star = {"edge_index": np.stack([np.arange(1, degree + 1), np.zeros(degree, int)])}
    options = {"nodes": np.zeros(6000, int), "batch_size": 500, "seed": 0, "replace": replace}
    loader = graphspool.Loader(make_store(tmp_path, star), [fanout], **options)
    draws = np.concatenate([batch.e_id for batch in loader]).reshape(6000, fanout)
    assert chisquare(np.bincount(draws.ravel(), minlength=degree)).pvalue > 0.001
    if degree == 6 and not replace:
        subsets = Counter(tuple(sorted(row)) for row in draws.tolist())
        assert chisquare([subsets[of] for of in combinations(range(6), 3)]).pvalue > 0.001


def test_each_pass_is_a_new_epoch_that_can_be_named(store):
    loader = loader_of(store)
    first, second = epochs_of(loader, 1), epochs_of(loader, 1)
    assert first[0] != second[0] != epochs_of(loader_of(store, seed=6), 1)[0]
    loader.set_epoch(1)
    assert epochs_of(loader, 1) == second


def test_kept_batches_and_views_never_change(store):
    options = {"batch_size": 200, "open_with": {"memory": "20MiB"}}
    loader = loader_of(store, **options)
    kept, views = list(loader), [(batch.n_id[5:9].copy(), batch.x[5:9]) for batch in loader]
    epochs_of(loader)
    assert [fingerprint(batch) for batch in kept] == epochs_of(loader_of(store, **options), 1)
    assert all(np.array_equal(rows, ARRAYS["x"][ids]) for ids, rows in views)


def test_too_small_a_budget_names_one_that_works(store):
    with pytest.raises(ValueError, match="1024KiB is too small") as caught:
        loader_of(store, open_with={"memory": "1MiB"})
    least = int(re.search(r"at least (\d+)(.iB)", str(caught.value))[1])
    unit = re.search(r"at least (\d+)(.iB)", str(caught.value))[2]
    tight = loader_of(store, open_with={"memory": f"{least}{unit}"})
    assert epochs_of(tight, 1) == epochs_of(loader_of(store), 1)
    with pytest.raises(graphspool.Error, match="too small"):
        loader_of(store, open_with={"memory": f"{least - 1}{unit}"})


def test_loaders_share_a_graph_and_may_overlap(store):
    def run(**settings):
        graph = graphspool.open(store, **settings)
        train = graphspool.Loader(graph, [4, 4], nodes="train", batch_size=900, seed=1)
        val = graphspool.Loader(graph, [9], nodes="val", batch_size=2000, seed=2)
        seen = []
        for step, batch in enumerate(train):
            seen += [fingerprint(batch), *epochs_of(val, step % 8 == 3)]
        return seen

    assert run(memory="64MiB", hot_fraction=0.8) == run()


def engine_threads():
    names = []
    for task in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{task}/comm") as file:
                names.append(file.read().strip())
        except OSError:
            pass
    return [name for name in names if name in ("gs-sample", "gs-read", "gs-gather")]


def test_a_dropped_pass_stops_its_threads(store):
    before, batches = len(engine_threads()), iter(loader_of(store, batch_size=4))
    next(batches)
    assert len(engine_threads()) >= before + 3
    del batches
    for _ in range(500):
        if len(engine_threads()) <= before:
            break
        time.sleep(0.01)
    assert len(engine_threads()) <= before


def test_a_loader_survives_fork_and_pickle(store):
    loader = loader_of(store, open_with={"hot_fraction": 0.1})
    expected, running = epochs_of(loader_of(store), 2)[len(loader) :], iter(loader)
    next(running)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(epochs_of(loader, 1) != expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert epochs_of(pickle.loads(pickle.dumps(loader)), 1) == expected
    assert len(list(running)) == len(loader) - 1


SLOW = """
import signal, sys, graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with
# A shell starts its background jobs with SIGINT ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
speed = {"folders": [sys.argv[1]], "latency_s": 0, "reads_per_s": 1e5, "bytes_per_s": 1e6}
graph = open_with(sys.argv[1], Settings.of(hot_fraction=0, slow_disk=speed))
try:
    list(graphspool.Loader(graph, [9, 9], batch_size=5000, plan="direct", columns=["x"]))
except KeyboardInterrupt:
    sys.exit(7)
"""


def test_a_long_wait_shows_a_rate_and_an_estimate_and_answers_ctrl_c(store):
    with subprocess.Popen([sys.executable, "-c", SLOW, store], stderr=subprocess.PIPE) as child:
        shown = b""
        while not re.search(rb"reading .*x\.bin.*\d+%.*<\d\d:\d\d, .*B/s", shown):
            more = child.stderr.read1()
            assert more, shown
            shown += more
        child.send_signal(signal.SIGINT)
        assert child.wait(60) == 7


def test_a_data_object_gives_what_its_store_gives(store):
    data = Data(**{k: torch.from_numpy(ARRAYS[k]) for k in ("x", "y", "edge_index")}, name="toy")
    seeds = torch.from_numpy(ARRAYS["val_idx"][:300])

    def run(source):
        torch.manual_seed(3)
        return list(NeighborLoader(source, [4, 2], seeds, batch_size=128, shuffle=True))

    for ours, stored in zip(run(data), run(graphspool.open(store)), strict=True):
        assert ours.name == "toy"
        assert ours.validate()
        assert torch.equal(ours.x, data.x[ours.n_id])
        for key in ("x", "y", "n_id", "e_id", "edge_index", "input_id"):
            assert torch.equal(ours[key], stored[key])
    assert not {"pyg_lib", "torch_sparse"} & set(sys.modules)


def test_columns_choose_what_is_loaded(store):
    batch = next(iter(NeighborLoader(store, [2], batch_size=3, columns=["y"])))
    assert (batch.x, batch.y.shape) == (None, batch.n_id.shape)
    with pytest.raises(ValueError, match=r"unknown column 'z'\. There are: 'x', 'y'"):
        NeighborLoader(store, [2], columns=["z"])
    with pytest.raises(IndexError, match="input_nodes: the id 30000 is out of range"):
        NeighborLoader(store, [2], torch.tensor([1, 30_000]))


def test_a_mapped_column_that_changes_never_gives_its_old_rows(tmp_path):
    np.save(tmp_path / "x", ARRAYS["x"][:500])
    x = np.load(tmp_path / "x.npy", mmap_mode="r+")
    data = Data(x=x, edge_index=torch.from_numpy(ARRAYS["edge_index"][:, :2000] % 500))
    loader = graphspool.Loader(graphspool.open(data, hot_fraction=0.5), [2])
    list(loader)
    x += 1
    (batch,) = loader
    assert np.array_equal(batch.x, x[batch.n_id])
    (batch,) = graphspool.Loader(graphspool.open(data, hot_fraction=0.5), [2])
    assert np.array_equal(batch.x, x[batch.n_id])


REFUSED = """
import ctypes, errno, struct, sys
import numpy as np
import graphspool

# As Docker's default profile does, answer io_uring_setup (425) with EPERM.
refuse, allow = 0x50000 | errno.EPERM, 0x7FFF0000
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 425), (6, 0, 0, refuse), (6, 0, 0, allow)]
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
program = struct.pack("HP", len(steps), ctypes.addressof(rules))
prctl, zero = ctypes.CDLL(None).prctl, ctypes.c_ulong(0)
assert prctl(38, ctypes.c_ulong(1), zero, zero, zero) == prctl(22, ctypes.c_ulong(2), program) == 0

loader = graphspool.Loader(graphspool.open(sys.argv[1], hot_fraction=0), [3], nodes="val")
x = np.load(sys.argv[2])
assert all(np.array_equal(batch.x, x[batch.n_id]) for batch in loader)
print(loader.stats()["backend"])
"""


def test_pread_takes_over_where_io_uring_is_refused(store):
    line = [sys.executable, "-c", REFUSED, store, store.parent / "source/x.npy"]
    assert subprocess.run(line, stdout=subprocess.PIPE, text=True).stdout == "pread\n"
