"""Every job of a graph shares one budget. These count bytes and operations, and never seconds."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import epochs_of, fingerprint, make_store, random_arrays

import graphspool
from graphspool._engine import Settings
from graphspool._graph import open_with

NODES, HUBS, DEGREE = 100_000, np.arange(352, 416, 8), 20_000
RANDOM = np.random.default_rng(0)
X = RANDOM.random((NODES, 128), np.float32)
#: Prints by how many MiB the peak of a job on `graph` passes the interpreter's own memory. That
#: includes the extension's code, which is read in first.
MEASURED = """
import ctypes, resource, sys, time, numpy as np, graphspool
def mib(key): return next(int(of.split()[1]) for of in open("/proc/self/status") if key in of)/1024
for span, access, *_ in (of.split() for of in open("/proc/self/maps") if "graphspool/_core" in of):
    pages = range(*(int(of, 16) for of in span.split("-")), 4096) if "r" in access else []
    for page in pages: ctypes.string_at(page, 1)
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
base, graph = mib("VmRSS"), graphspool.open(*sys.argv[1:4])
{}
print(mib("VmHWM") - base, mib("VmRSS") - base)
"""


def measured(job, store, memory, scratch):
    """The peak, and what is held at the end."""
    line = [sys.executable, "-c", MEASURED.format(job), store, memory, scratch]
    done = subprocess.run(line, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return list(map(float, done.stdout.split()))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """51 MB of features. Each node has three neighbours, and a few seeds have very many."""
    dst = np.concatenate([np.repeat(np.arange(NODES), 3), np.repeat(HUBS, DEGREE)])
    edges = np.stack([RANDOM.integers(NODES, size=len(dst)), dst])
    return make_store(tmp_path_factory.mktemp("hubs"), {"x": X, "edge_index": edges})


def loader_of(graph, fanouts=(3, 3), **options):
    options = {"nodes": np.arange(1000, 3000), "batch_size": 50, "seed": 0, **options}
    return graphspool.Loader(graph, list(fanouts), **options)


def test_batches_far_above_the_trial_ones_take_the_room_of_hot_rows(store, tmp_path):
    job = """
for batch in graphspool.Loader(graph, [-1], nodes=np.arange(480), batch_size=8, plan="direct"):
    time.sleep(0.1 * (len(batch.x) > 1000))
"""
    assert measured(job, store, "48MiB", tmp_path)[0] <= 48 * 1.1


def test_a_batch_that_cannot_fit_is_refused_with_a_budget_that_works(store, tmp_path):
    def run(memory):
        graph = graphspool.open(store, memory, tmp_path)
        for batch in loader_of(graph, [-1], nodes=np.arange(360), batch_size=8):
            assert np.array_equal(batch.x, X[batch.n_id])

    with pytest.raises(graphspool.BudgetError, match="Give at least") as refusal:
        run("12MiB")
    run(re.search(r"at least (\w+)", str(refusal.value))[1])


def test_an_index_is_built_within_the_budget_which_then_goes_back(tmp_path):
    count = 5_000_000
    arrays = {
        "n___to___n/edge_index": RANDOM.integers(200_000, size=(2, count), dtype=np.int32),
        "n___to___n/test_idx": np.flatnonzero(RANDOM.random(count) < 0.4),
        "n___to___n/weight": RANDOM.random(count, np.float32),
    }
    job = """
loader = graphspool.Loader(graph, [5], nodes="n", batch_size=64, weight_attr="weight", columns=[])
next(iter(loader))
del loader
"""
    peak, left = measured(job, make_store(tmp_path, arrays), "56MiB", tmp_path / "scratch")
    assert peak <= 56 * 1.1 and left < 16


def test_a_product_gets_the_memory_that_sorting_its_weights_has_freed(tmp_path):
    nodes, count = 500_000, 3_000_000
    arrays = {
        "n/x": RANDOM.random((nodes, 32), np.float32).astype(np.float16),
        "n___to___n/edge_index": RANDOM.integers(nodes, size=(2, count), dtype=np.int32),
        "n___to___n/weight": RANDOM.random(count, np.float32),
    }
    job = "graphspool.derive(sys.argv[1], 'propagate', 'x', weights='weight', memory='56MiB')"
    assert measured(job, make_store(tmp_path, arrays), "56MiB", tmp_path / "scratch")[0] <= 56 * 1.1


def test_a_thousand_relations_load_under_the_usual_limit_of_open_files(tmp_path):
    ends = RANDOM.integers(50, size=(1000, 2, 20))
    store = make_store(tmp_path, {f"n___r{at}___n/edge_index": of for at, of in enumerate(ends)})
    np.save(tmp_path / "ends.npy", ends)
    job = f"""
batch = next(iter(graphspool.Loader(graph.split_edges(graph.relations), [-1], nodes="n")))
for at, ends in enumerate(np.load("{tmp_path}/ends.npy")):
    edges = batch[f"r{{at}}"]
    assert np.array_equal(batch["n"]["n_id"][edges["edge_index"]], ends[:, edges["e_id"]])
"""
    measured(job, store, "256MiB", tmp_path / "scratch")
    assert not list(tmp_path.glob("scratch/index-*"))


def test_writing_a_spool_leaves_a_running_pass_its_rows(store, tmp_path):
    graph = graphspool.open(store, "90MiB", tmp_path)
    loader = loader_of(graph)
    loader.explain()
    batches = iter(loader)
    next(batches)
    loader_of(graph).spool(tmp_path / "spool")
    assert len(list(batches)) == 39 and loader.stats()["hit_rate"] > 0.99
    assert epochs_of(graphspool.Spool(tmp_path / "spool"), 1) == epochs_of(loader_of(store), 1)


def test_threads_that_each_ask_for_one_seed_are_all_served(store, tmp_path):
    loader = loader_of(graphspool.open(store, "16MiB", tmp_path), batch_size=200)
    with ThreadPoolExecutor(16) as pool:
        batches = list(pool.map(lambda at: loader([at]), range(200)))
    assert [batch.n_id[0] for batch in batches] == list(range(1000, 1200))
    assert all(np.array_equal(batch.x, X[batch.n_id]) for batch in batches)


@pytest.mark.parametrize("is_one_loader", [True, False])
def test_passes_at_once_read_about_what_they_do_in_turn(store, tmp_path, is_one_loader):
    costs, seen = [], []
    for together in (False, True):
        graph = graphspool.open(store, "24MiB", tmp_path, "1GB", hot_fraction=0.02)
        first = loader_of(graph, plan="sweep")
        second = first if is_one_loader else loader_of(graph, plan="sweep", seed=1)
        passes = [map(fingerprint, loader) for loader in (first, second)]
        seen.append(list(zip(*(passes if together else map(list, passes)), strict=True)))
        totals = [loader.stats() for loader in {first, second}]
        assert sum(of["packed_batches"] for of in totals) == 80
        costs.append(sum(of["bytes_read"] for of in totals))
    assert seen[0] == seen[1] and costs[1] < 2 * costs[0]


def test_a_window_serves_on_when_another_pass_takes_hot_rows(store, tmp_path):
    graph = graphspool.open(store, "24MiB", tmp_path, "1GB")
    many = {"nodes": np.arange(1000, 9000), "epochs": 1}
    loader, large = loader_of(graph, plan="sweep", **many), loader_of(graph, batch_size=600)
    batches = iter(loader)
    seen = [fingerprint(next(batches))]
    finished = "window-" + "?" * 32  # lock files come and go
    windows, other = set(tmp_path.glob(finished)), iter(large)
    next(other)
    seen += [fingerprint(next(batches)) for _ in range(30)]
    assert windows and windows <= set(tmp_path.glob(finished))
    assert loader.stats()["packed_batches"] == 31
    assert seen == epochs_of(loader_of(store, **many), 1)[:31]


def slow(store, scratch, reads_per_s, bytes_per_s, slowdown=None, **settings):
    speed = {"latency_s": 0, "reads_per_s": reads_per_s, "bytes_per_s": bytes_per_s}
    speed |= {"folders": [str(store)], "slowdown": slowdown}
    return open_with(store, Settings.of(scratch=scratch, slow_disk=speed, **settings))


def test_the_first_batch_comes_before_the_hot_file_which_is_not_read_back(store, tmp_path):
    def read_bytes():
        with open("/proc/self/io") as file:
            return next(int(line.split()[1]) for line in file if line.startswith("read_bytes"))

    def is_read_back(scratch):
        loader = loader_of(slow(store, scratch, 20_000, 8e6, memory="40MiB"), plan="direct")
        batches = iter(loader)
        seen = [fingerprint(next(batches))]
        assert not list(scratch.glob("hot-*/entry.json")) and loader.stats()["hit_rate"] == 0
        before = read_bytes()
        loader.explain()
        (hot,) = scratch.glob("hot-*/rows.bin")
        read = read_bytes() - before
        seen += map(fingerprint, batches)
        assert seen == epochs_of(loader_of(store), 1) and loader.stats()["hit_rate"] > 0.5
        return read >= X.nbytes + hot.stat().st_size / 2

    # The count includes any pages that the kernel has evicted meanwhile, which only add to it.
    assert not all(is_read_back(tmp_path / name) for name in "abc")


def test_a_loader_that_is_dropped_stops_the_filling(store, tmp_path):
    loader = loader_of(slow(store, tmp_path, 20_000, 8e6, memory="40MiB"), plan="direct")
    next(iter(loader))
    del loader
    assert not list(tmp_path.glob("hot-*"))


@pytest.mark.parametrize("slows", [False, True])
def test_the_plan_follows_a_disk_that_slows(tmp_path, slows):
    """Few rows repeat, so a sweep gains nothing until scattered reads cost more than all of x.

    The planner goes by the clock, and a busy machine looks like a slower disk to it. So a batch's
    reads take 40 ms, of which the model hides half: far more than a thread waits for a core.
    """
    store, sign = make_store(tmp_path, random_arrays(160_000, 480_000, 64)), tmp_path / "sign"
    slowdown = [str(sign), 5, 1]
    graph = slow(store, tmp_path / "scratch", 800, 1.4e7, slowdown, hot_fraction=0)
    loader = loader_of(graph, [3], nodes=np.arange(480), batch_size=8, columns=["x"], epochs=1)
    for step, _ in enumerate(loader):
        if slows and step == 0:
            sign.touch()
        time.sleep(0.02)
    packed = loader.stats()["packed_batches"]
    assert step == 59 and (packed > 30 if slows else packed == 0)


def test_a_layer_of_layerwise_may_use_a_loader_of_the_same_graph(tmp_path):
    job = f"""
from graphspool.inference import layerwise
loader = graphspool.Loader(graph, [2], nodes=np.arange(9), batch_size=9)
def layer(x):
    return x + len(list(loader))
out = layerwise(graph, [layer], "{tmp_path}/out", held_out=[])
assert np.array_equal(out[:], graph.column("x")[:] + 1)
"""
    arrays = {"x": X[:100], "edge_index": RANDOM.integers(100, size=(2, 300))}
    measured(job, make_store(tmp_path, arrays), "64MiB", tmp_path / "scratch")


def test_a_large_call_costs_later_calls_nothing(store, tmp_path):
    graph = graphspool.open(store, "48MiB", tmp_path)
    first, second = (loader_of(graph, [-1], nodes=np.arange(NODES), batch_size=1) for _ in "12")
    with pytest.raises(graphspool.BudgetError):
        first(np.arange(NODES))
    for loader, seeds in [
        (first, [0]),
        (first, np.arange(1000, 9000)),
        (second, range(1000, 9000)),
    ]:
        batch = loader(list(seeds))
        assert np.array_equal(batch.x, X[batch.n_id])
