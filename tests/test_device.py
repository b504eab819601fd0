"""`device=`, `dtype=` and `device_memory=`, against the plain loader's numpy arrays."""

import pickle
import threading
import time

import numpy as np
import pytest

import graphspool

torch = pytest.importorskip("torch")
pyg = pytest.importorskip("graphspool.pyg")

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no CUDA device")
BUYS = ("user", "buys", "item")
NODES, WIDTH = 2000, 24


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=no_gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """Arrays and tiers span several of them, as large ones do."""
    monkeypatch.setattr("graphspool._loading.staging.BUFFER_BYTES", 4096)
    monkeypatch.setattr("graphspool._loading.device.TIER_CHUNK_BYTES", 5000)


def skewed(random, count, size):
    """A few ids, scattered over the range, take most draws."""
    return random.permutation(count)[(count * random.random(size) ** 4).astype(int)]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("plain"), np.random.default_rng(0)
    edges = [skewed(random, NODES, 20000), random.integers(0, NODES, 20000)]
    np.save(folder / "edge_index.npy", edges)
    np.save(folder / "x.npy", random.normal(size=(NODES, WIDTH)).astype(np.float16))
    np.save(folder / "y.npy", random.random(NODES))
    graphspool.import_graph(folder, folder / "graph.gs")
    return folder / "graph.gs"


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    from torch_geometric.data import HeteroData

    data, random = HeteroData(), np.random.default_rng(1)
    torch.manual_seed(1)
    data["user"].x = torch.randn(500, 7).bfloat16()
    data["user"].flags = torch.rand(500, 11) < 0.5
    data["item"].x = torch.randn(300, 3, 5)
    data["unreached"].x = torch.randn(20, 4)
    data[BUYS].edge_index = torch.tensor(
        np.stack([skewed(random, 500, 4000), skewed(random, 300, 4000)])
    )
    data[BUYS].edge_attr = torch.randn(4000, 2, dtype=torch.float64)
    path = tmp_path_factory.mktemp("typed") / "graph.gs"
    graphspool.import_graph(data, path, undirected=True)
    return path


def contents(batch):
    found = {}
    for owner, fields in {**batch.nodes, **batch.edges}.items():
        for name, value in fields.items():
            if torch.is_tensor(value):
                value = value.cpu()
                value = (
                    value.view(torch.uint16) if value.dtype == torch.bfloat16 else value
                ).numpy()
            if isinstance(value, np.ndarray):
                value = (value.dtype.name, value.shape, value.tobytes())
            found[owner, name] = value
    return found


def nodes(graph, **options):
    options = {"nodes": np.arange(300), "batch_size": 64, "shuffle": True, "seed": 3, **options}
    return graphspool.Loader(graph, [5, 3], **options)


def links(graph, **options):
    options = {"batch_size": 64, "seed": 3, "neg_sampling": "binary", **options}
    return graphspool.Loader(graph, [4, 2], edges=(BUYS, np.arange(200)), **options)


@pytest.mark.parametrize("tier", [None, "12KiB", "1GiB"])
@pytest.mark.parametrize(("hot", "plan"), [(None, None), (0.05, "direct"), (0.05, "sweep")])
def test_the_bytes_are_the_plain_paths(plain, typed, device, tier, hot, plan):
    for make, store in ((nodes, plain), (links, typed)):
        expected = make(store)
        graph = graphspool.open(store, hot_fraction=hot)
        loader = make(graph, device=device, device_memory=tier, plan=plan)
        for _ in range(2):
            kept = list(loader)
            assert [contents(batch) for batch in kept] == [contents(batch) for batch in expected]
        assert all(of["n_id"].device.type == device for of in kept[0].nodes.values())
        assert (loader.stats()["device_rows"] > 0) == (tier is not None)
        assert loader.stats()["rows"] == expected.stats()["rows"]


@pytest.mark.parametrize("topology_only", [False, True])
@pytest.mark.parametrize("hot", [None, 0.1])
def test_spools_too(plain, typed, device, tmp_path, topology_only, hot):
    for make, store in ((nodes, plain), (links, typed)):
        path, graph = tmp_path / make.__name__, graphspool.open(store, hot_fraction=hot)
        writer = make(graph, device=device, device_memory="8KiB")
        writer.spool(path, 2, topology_only=topology_only)
        replay = graphspool.Spool(path, device=device, device_memory="12KiB")
        expected = [contents(batch) for batch in make(store)]
        assert [contents(batch) for batch in replay] == expected
        assert contents(replay[1]) == expected[1]
        assert replay.stats()["device_rows"] > 0


def test_the_tier_holds_the_hottest_rows_and_they_are_not_sent(plain, device):
    held, row_bytes = NODES // 20, 2 * WIDTH
    without = nodes(plain, device=device)
    tiered = nodes(plain, device=device, device_memory=held * row_bytes)
    asked = torch.cat([batch.n_id for batch in without]).cpu().numpy()
    assert len(list(tiered)) == 5
    hits = tiered.stats()["device_rows"]
    best = np.sort(np.bincount(asked))[-held:].sum()
    assert 0.8 * best <= hits <= best
    # In a row's place goes its slot, and with each other row its place too.
    lists = 8 * (2 * len(asked) - hits)
    assert tiered.stats()["sent_bytes"] == without.stats()["sent_bytes"] - hits * row_bytes + lists


def test_loaders_of_a_graph_share_a_tier(plain, device):
    graph = graphspool.open(plain)
    loaders = [
        nodes(graph, nodes=np.arange(n), device=device, device_memory=9000) for n in (900, 9)
    ]
    for loader in loaders:
        next(iter(loader))
    (one,), (other,) = (loader._sender._tiers.values() for loader in loaders)
    assert one is other and 8900 < one.nbytes <= 9000


def test_dtype_converts_features_and_spares_labels(plain, device):
    expected = next(iter(nodes(plain)))
    batch = next(iter(nodes(plain, device=device, dtype=torch.float32, device_memory="8KiB")))
    assert (batch.x.dtype, batch.y.dtype) == (torch.float32, torch.float64)
    assert np.array_equal(batch.x.cpu().numpy(), expected.x.astype(np.float32))
    batch = next(iter(nodes(plain, device=device, dtype={"y": "float32"})))
    assert (batch.x.dtype, batch.y.dtype) == (torch.float16, torch.float32)
    batch = next(iter(nodes(plain, device=device, dtype={"x": np.float32, "y": int})))
    assert (batch.x.dtype, batch.y.dtype) == (torch.float32, torch.int64)


def test_pyg_batches(plain, device):
    def make(**options):
        seeds, ids = torch.arange(100), torch.arange(100) + 7
        return pyg.NeighborLoader(plain, [3], seeds, input_id=ids, batch_size=32, seed=0, **options)

    def double(data):
        assert data.x.device.type == device
        return data.apply(lambda x: 2 * x, "x")

    sent = make(device=device, device_memory="8KiB", transform=double)
    for ours, theirs in zip(pickle.loads(pickle.dumps(make(device=device))), make(), strict=True):
        assert torch.equal(ours.input_id.cpu(), theirs.input_id)
    for ours, theirs in zip(sent, make(), strict=True):
        assert torch.equal(ours.x.cpu(), 2 * theirs.x)


def test_a_data_object_keeps_its_other_attributes(device):
    from torch_geometric.data import Data

    edges = torch.tensor([[1, 2, 0], [0, 1, 2]])
    data = Data(torch.randn(3, 4), edges, name=list("abc"), scale=torch.ones(7))
    with pytest.warns(UserWarning, match="device_memory has no effect"):
        batch = next(iter(pyg.NeighborLoader(data, [1], device=device, device_memory="1MiB")))
    assert batch.name == ["a", "b"] and batch.scale.device.type == device
    assert torch.equal(batch.x.cpu(), data.x[:2]) and data.scale.device.type == "cpu"


def test_a_state_does_not_count_the_batch_that_is_on_its_way(plain, device):
    loader, resumed = nodes(plain, device=device, device_memory="8KiB"), nodes(plain)
    running = iter(loader)
    next(running)
    resumed.load_state_dict(loader.state_dict())
    assert [contents(batch) for batch in resumed] == [contents(batch) for batch in running]


def test_the_next_batch_is_sent_unasked_and_the_thread_ends_with_the_pass(plain, device):
    def senders():
        return [of for of in threading.enumerate() if of.name.startswith("gs-send")]

    loader = nodes(plain, device=device)
    running, deadline = iter(loader), time.monotonic() + 30
    next(running)
    while loader.stats()["batches"] < 2 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert loader.stats()["batches"] == 2 and senders()
    running.close()
    assert not senders()
    running = iter(loader)
    for _ in range(len(loader)):
        next(running)
    assert not senders()


@no_gpu
def test_a_busy_stream_never_sees_a_batch_change(plain):
    sums, square = [], torch.randn(4096, 4096, device="cuda")
    for batch in nodes(plain, device="cuda", device_memory="8KiB", batch_size=8):
        for _ in range(4):
            square @ square
        sums.append(batch.x.view(torch.int16).sum())
    expected = [int(batch.x.view(np.int16).sum()) for batch in nodes(plain, batch_size=8)]
    assert torch.stack(sums).tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "not a torch device"),
        ({"device": "cuda:99"}, "torch sees"),
        ({"device_memory": "1GiB"}, "needs a device"),
        ({"device": "cpu", "device_memory": "much"}, "not a size"),
        ({"dtype": "real"}, "must be a type such as"),
        ({"dtype": {"z": "float32"}}, "unknown field in dtype 'z'"),
        ({"dtype": "float32", "columns": ["y"]}, "have none of them"),
    ],
)
def test_bad_arguments(plain, options, message):
    with pytest.raises(graphspool.Error, match=message):
        list(nodes(plain, **options))
