"""Cost follows the job: steps of Python, open files and bytes are counted, and never seconds."""

import re
import resource
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

import graphspool
from graphspool._cli import main
from graphspool._graph import inner_graph, reverses
from graphspool._graph.quantiles import value_at
from graphspool._loading.identity import digest
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

EDGES, NODES, BUDGET = 1_000_000, 1_000_000, 4 << 20
#: Progress is left out, since how much of it is shown depends on the clock.
COUNTED = re.compile(rf"graphspool(?!\._base\.progress)|torch_geometric|{__name__}")


def steps(work):
    """Lines run by this thread. Loops within C show only if they compare or hash a `Name`."""
    count = 0

    def trace(frame, *_):
        nonlocal count
        if not COUNTED.match(frame.f_globals.get("__name__", "")):
            return None
        count += 1
        return trace

    sys.settrace(trace)
    try:
        return work(), count
    finally:
        sys.settrace(None)


class Name(str):
    def __eq__(self, other):
        return str.__eq__(self, other)

    def __hash__(self):
        return str.__hash__(self)


def many_relations(count):
    """All between the same nodes and equally long, so that any might be another's reverse."""
    data, random = HeteroData(), np.random.default_rng(0)
    data["v"].x = torch.zeros(50, 2)
    for at in range(count):
        data["v", f"r{at}", "v"].edge_index = torch.from_numpy(random.integers(50, size=(2, 20)))
    return data


def costs_of_relations(count, folder):
    data, store, costs = many_relations(count), folder / f"{count}.gs", {}
    names = [("v", Name(f"r{at}"), "v") for at in range(count)]
    fanouts, seeds = {of: [1] for of in names}, dict.fromkeys(names, "train")
    _, costs["import"] = steps(lambda: graphspool.import_graph(data, store))
    graph, costs["open"] = steps(lambda: graphspool.open(store, scratch=folder / "scratch"))
    _, costs["info"] = steps(lambda: main(["info", str(store)]))
    split, costs["split"] = steps(lambda: graph.split_edges(names))
    options = {"exclude_targets": True, "batch_size": 4, "seed": 0}
    loader, costs["links"] = steps(lambda: LinkNeighborLoader(split, fanouts, seeds, **options))
    _, costs["state"] = steps(loader.state_dict)
    _, costs["batch"] = steps(lambda: loader([0]))
    loader, costs["data"] = steps(lambda: NeighborLoader(data, fanouts, "v", seed=0))
    _, costs["batch of data"] = steps(lambda: loader([0]))
    batch = graphspool.Loader(graph, [1], seed=0)([0])
    _, costs["look-ups"] = steps(lambda: [batch[of] for of in names])
    return costs


def costs_of_columns(count, folder):
    names, store, costs = [Name(f"c{at}_mask") for at in range(count)], folder / f"{count}.gs", {}
    masks = {str(name): torch.arange(9) % 2 == 0 for name in names}
    data = Data(edge_index=torch.tensor([[0, 1], [1, 2]]), num_nodes=9, **masks)
    graphspool.import_graph(data, store)
    _, costs["info"] = steps(lambda: main(["info", str(store)]))
    for kind, source in {"data": data, "store": store}.items():
        loader, costs[kind] = steps(lambda of=source: graphspool.Loader(of, [1], columns=names))
        batch, costs[f"batch of {kind}"] = steps(lambda of=loader: of([0]))
        _, costs[f"fields of {kind}"] = steps(lambda of=batch: [getattr(of, n) for n in names])
    return costs


@pytest.mark.parametrize("costs_of", [costs_of_relations, costs_of_columns])
def test_start_up_and_a_batch_are_linear(costs_of, tmp_path):
    costs_of(1, tmp_path)  # what is done once is done here
    few, more, most = (costs_of(count, tmp_path) for count in (2, 20, 38))
    added = {name: (more[name] - few[name], most[name] - more[name]) for name in few}
    assert {name: of for name, of in added.items() if of[1] > 1.01 * of[0] + 20} == {}


def test_many_relations_are_split_under_a_low_limit_of_open_files(tmp_path):
    graphspool.import_graph(many_relations(60), tmp_path / "g.gs")
    script = """
import sys, graphspool
graph = graphspool.open(sys.argv[1] + "/g.gs", scratch=sys.argv[1] + "/scratch")
split = graph.split_edges(graph.relations)
for of in graph.relations:
    assert sorted(id for name in split.splits(of) for id in split.split(name, of)) == [*range(20)]
seeds = dict.fromkeys(graph.relations, "train")
next(iter(graphspool.Loader(split, [1], edges=seeds, exclude_targets=True)))
"""
    subprocess.run(
        [sys.executable, "-c", script, tmp_path],
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    data, random = HeteroData(), np.random.default_rng(1)
    ends = torch.from_numpy(random.integers(1000, size=(2, EDGES)))
    data["a"].num_nodes, data["b"].num_nodes = NODES, 1000
    data["a"].train_mask = torch.from_numpy(random.random(NODES) < 0.9)
    data["b", "likes", "b"].edge_index = ends
    data["b", "likes", "b"].time = torch.from_numpy(random.normal(size=EDGES))
    data["b", "liked", "b"].edge_index = ends.flip(0)[:, random.permutation(EDGES)]
    data["b", "has", "a"].edge_index = torch.zeros(2, 1, dtype=torch.int64)
    store = tmp_path_factory.mktemp("large") / "g.gs"
    graphspool.import_graph(data, store)
    return store, data


def within_budget(work):
    """numpy tells tracemalloc of its arrays. The engine's own memory is not counted here."""
    tracemalloc.start()
    try:
        result = work()
        assert tracemalloc.get_traced_memory()[1] < BUDGET
    finally:
        tracemalloc.stop()
    return result


def opened(store, memory=BUDGET):
    return graphspool.open(store, memory, store.parent / "scratch")


def test_splitting_stays_within_the_budget_and_does_not_depend_on_it(large):
    store, data = large
    split = within_budget(lambda: opened(store).split_edges("likes", seed=3))
    ample = opened(store, "1GiB").split_edges("likes", seed=3)
    assert np.array_equal(split.split("val", "likes"), ample.split("val", "likes"))
    split = within_budget(lambda: opened(store).split_edges("likes", time_attr="time"))
    by_time = np.argsort(data["likes"].time.numpy())
    for name, ids in {"val": by_time[800_000:900_000], "test": by_time[900_000:]}.items():
        assert np.array_equal(split.split(name, "likes"), np.sort(ids))


def test_masks_reverses_and_checksums_stay_within_the_budget(large):
    store, data = large
    graph = inner_graph(opened(store))
    ids, expected = within_budget(lambda: graph.split_ids("train", "a")), data["a"].train_mask
    assert np.array_equal(ids[:], np.flatnonzero(expected))
    assert within_budget(lambda: digest(ids.chunks())) == digest([np.flatnonzero(expected)])
    assert within_budget(lambda: reverses(graph, ("b", "likes", "b"))) == [("b", "liked", "b")]


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int64", "uint64", "float16", "float64"]
)
def test_a_quantile_is_the_sorted_value(dtype):
    random = np.random.default_rng(2)
    values = np.frombuffer(random.bytes(4000), dtype if dtype != "bool" else "u1")
    values = values > 100 if dtype == "bool" else values[values == values]
    values = np.concatenate([values, values[:50], np.array([0, 1], dtype)])
    for place in (0, 1, len(values) // 3, len(values) // 2, len(values) - 1):
        found = value_at(place, values.dtype, lambda: np.array_split(values, 3))
        assert found == np.sort(values)[place] and found.dtype == values.dtype
