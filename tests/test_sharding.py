"""Shards and saved states, in one process. `test_ranks.py` has real jobs."""

import io
import itertools
import json
import pickle

import numpy as np
import pytest

import graphspool
from graphspool._graph import inner_graph

SEEDS = np.arange(3, 106)


@pytest.fixture(scope="module")
def graph(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("arrays"), np.random.default_rng(0)
    np.save(folder / "edge_index.npy", random.integers(0, 300, (2, 2000)))
    np.save(folder / "x.npy", random.normal(size=(300, 8)).astype(np.float32))
    np.save(folder / "edge_weight.npy", random.random(2000))
    store = tmp_path_factory.mktemp("store") / "graph.gs"
    graphspool.import_graph(folder, store)
    return graphspool.open(store)


@pytest.fixture(scope="module")
def spool(graph, tmp_path_factory):
    path = tmp_path_factory.mktemp("spool") / "train.spool"
    sampling(graph).spool(path, 2, world_size=3)
    return path


def sampling(graph, fanout=(3, 2), **options):
    options = {"nodes": SEEDS, "batch_size": 10, "shuffle": True, "seed": 1, **options}
    return graphspool.Loader(graph, list(fanout), **options)


@pytest.fixture(params=["loader", "spool", "pyg"])
def make(request, graph, spool):
    if request.param == "loader":
        return lambda **options: sampling(graph, **options)
    if request.param == "spool":
        return lambda seed=1, **options: graphspool.Spool(spool, shuffle=True, seed=seed, **options)
    pyg = pytest.importorskip("graphspool.pyg")
    return lambda seed=1, **options: pyg.NeighborLoader(
        graph, [3, 2], SEEDS, batch_size=10, shuffle=True, seed=seed, **options
    )


def seen(batches):
    return [
        [np.asarray(b[name]).tobytes() for name in ("n_id", "edge_index", "x")] for b in batches
    ]


@pytest.mark.parametrize("world", [1, 2, 3, 13])
def test_shards_divide_the_single_process_epoch(make, world):
    whole = seen(make())
    for rank in range(world):
        exact, even = (make(shard=how, rank=rank, world_size=world) for how in ("exact", "even"))
        own, padded = seen(exact), seen(even)
        assert own == whole[rank::world] and len(exact) == len(own)
        assert len(padded) == len(even) == -(-11 // world)
        assert padded[: len(own)] == own and all(batch in whole for batch in padded)


@pytest.mark.parametrize("taken", [0, 1, 5, 6])
def test_rank_0s_state_resumes_every_rank_without_replay(make, taken):
    first = make(shard="even", rank=0, world_size=2)
    list(first)
    running = iter(first)
    list(itertools.islice(running, taken))
    state = json.loads(json.dumps(first.state_dict()))
    for rank in range(2):
        steady = make(shard="even", rank=rank, world_size=2)
        epochs = [seen(steady) for _ in range(3)]
        resumed = make(shard="even", rank=rank, world_size=2, seed=None)
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        resumed = pickle.loads(pickle.dumps(resumed))
        batches = iter(resumed)
        resumed.sampler.set_epoch(1)
        assert seen(batches) == epochs[1][taken:]
        assert resumed.stats()["batches"] == 6 - taken
        assert seen(resumed) == epochs[2]


def test_a_state_between_epochs_fits_any_world(make):
    before = make(shard="even", rank=0, world_size=2)
    list(before)
    after, steady = make(), make()
    after.load_state_dict(before.state_dict())
    steady.set_epoch(1)
    assert seen(after) == seen(steady)


def test_another_epoch_drops_a_loaded_state(make):
    loader, steady = make(), make()
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    for each in (loader, steady):
        each.set_epoch(1)
    assert seen(loader) == seen(steady)


def test_a_state_loads_without_running_code(graph):
    torch = pytest.importorskip("torch")
    state, file = sampling(graph, seed=2**64 - 1).state_dict(), io.BytesIO()
    torch.save(state, file)
    assert torch.load(io.BytesIO(file.getvalue()), weights_only=True) == state


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch_size": 20}, "batch_size was 10 when it was saved, and is 20 now"),
        ({"seed": 2}, "seed was 1 .* is 2 now"),
        ({"fanout": [3, 3]}, r"fanout was \[3, 2\] .* is \[3, 3\] now"),
        ({"shuffle": False}, "shuffle was True .* is False now"),
        ({"subgraph_type": "induced"}, "subgraph_type was directional .* is induced now"),
        ({"weight_attr": "edge_weight"}, "weight_attr was None .* is edge_weight now"),
        ({"nodes": SEEDS[1:]}, "seed count was 103"),
        ({"nodes": SEEDS + 1}, "checksum of the seeds"),
        ({"shard": "even", "rank": 0, "world_size": 2}, "world_size was 1 .* is 2 now"),
        ({"shard": "even", "columns": []}, "columns was"),
    ],
)
def test_a_state_that_does_not_fit_names_the_value(graph, change, message):
    loader = sampling(graph)
    next(iter(loader))
    with pytest.raises(graphspool.Error, match=message):
        sampling(graph, **change).load_state_dict(loader.state_dict())


def test_a_state_follows_the_edges_and_not_their_place():
    torch, pyg = pytest.importorskip("torch"), pytest.importorskip("torch_geometric")

    def loader(sources):
        edges = torch.tensor([sources, [0, 1, 2]])
        return graphspool.Loader(pyg.data.Data(edge_index=edges, num_nodes=3), [1])

    state = loader([1, 2, 0]).state_dict()
    loader([1, 2, 0]).load_state_dict(state)
    with pytest.raises(graphspool.Error, match="checksum of the edges"):
        loader([2, 2, 0]).load_state_dict(state)


def test_a_sampler_resumes_only_in_the_same_order(graph):
    def loader(order):
        return sampling(graph, shuffle=False, sampler=order)

    first, same, other = loader(range(50)), loader(range(50)), loader(range(1, 51))
    running = iter(first)
    next(running)
    for each in (same, other):
        each.load_state_dict(first.state_dict())
    assert seen(same) == seen(running)
    with pytest.raises(graphspool.Error, match="sampler's order"):
        next(iter(other))


@pytest.mark.parametrize(
    "change", [{"version": 2}, {"step": -1}, {"epoch": "1"}, {"request": None}, {"seed": None}]
)
def test_a_malformed_state_is_refused(graph, change):
    loader = sampling(graph)
    for state in ({**loader.state_dict(), **change}, {"version": 1}, {}, None):
        with pytest.raises(graphspool.Error, match="state"):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shard": True}, "unknown shard"),
        ({"shard": "even", "rank": 0}, "both rank= and world_size="),
        ({"shard": "even", "rank": 2, "world_size": 2}, "from 0 to 1"),
        ({"rank": 0, "world_size": 2}, "need shard="),
        ({"shard": "even", "rank": 0, "world_size": 2, "seed": None}, "the same seed"),
    ],
)
def test_bad_arguments(graph, options, message):
    with pytest.raises(graphspool.Error, match=message):
        list(sampling(graph, **options))


def test_a_launchers_variables_are_read_at_use(graph, monkeypatch):
    sharded, plain, whole = sampling(graph, shard="exact"), sampling(graph), seen(sampling(graph))
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert seen(sharded) == whole[1::3]
    with pytest.warns(UserWarning, match="not sharded"):
        assert seen(plain) == whole


@pytest.mark.filterwarnings("error")
def test_unsharded_ranks_share_the_hosts_budget(graph, monkeypatch):
    for name, value in {"RANK": "1", "WORLD_SIZE": "9000", "LOCAL_WORLD_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    loader = sampling(
        graphspool.open(inner_graph(graph).store.path, memory="64MiB"), rank=0, world_size=1
    )
    assert len(list(loader)) == 11
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "9000")
    with pytest.raises(graphspool.Error, match="too small"):
        list(loader)
