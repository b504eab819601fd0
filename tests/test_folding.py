"""`fold=`: its batches against a plain fold in numpy, however their rows were fetched."""

import pickle
import re

import numpy as np
import pytest
import torch
from folding import folded
from graphs import epochs_of, fingerprint, make_store, random_arrays
from shop_graph import BUYS, FOLLOWS, SERVES, Shop
from torch_geometric.data import Data
from torch_geometric.testing import MyFeatureStore, MyGraphStore

import graphspool
from graphspool import Loader
from graphspool.pyg import NeighborLoader

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")

USERS = {"nodes": {"user": [3, 39, 3, 8, 20], "shop": None}}
LINKS = {"edges": (BUYS, np.arange(0, 120, 9))}
REQUESTS = [
    ([3], USERS),
    ([3, 2], USERS),
    ([2, 2, -1], USERS),
    ([3, 0], USERS),
    ([3, 4], {**USERS, "replace": True, "weight_attr": "weight"}),
    ([3, 2], {**USERS, "layers": True}),
    ([3, 4], {**USERS, "layers": True, "shared_fanout": True}),
    ([2, 3], {**USERS, "disjoint": True}),
    ([2, 3], {**USERS, "time_attr": "born"}),
    ([4], {**LINKS, "neg_sampling": "binary"}),
    ([2, 3], {**LINKS, "neg_sampling": "triplet", "exclude_targets": True}),
    ([2, 3], {**LINKS, "time_attr": "seconds", "temporal_strategy": "last"}),
    ([2, 2], {"edges": {BUYS: [5, 1, 77], SERVES: [5, 1, 77]}, "aligned": True}),
    ([2, 2], {"edges": (FOLLOWS, np.array([[1, 2, 3], [4, 5, 6]])), "disjoint": True}),
]


@pytest.fixture(scope="module", params=["data with reverses", "undirected", "cold"])
def shop(request, tmp_path_factory):
    return Shop(request.param, tmp_path_factory.mktemp("shop"))


def expected(loader, reduction, epochs=1):
    return [fingerprint(folded(batch, reduction)) for _ in range(epochs) for batch in loader]


def test_every_kind_of_request(shop):
    for at, (fanout, request) in enumerate(REQUESTS):
        reduction, options = (
            ["mean", "sum", "max"][at % 3],
            {"batch_size": 8, "seed": at, **request},
        )
        ours = epochs_of(Loader(shop.graph, fanout, fold=reduction, **options), 1)
        assert ours == expected(Loader(shop.graph, fanout, **options), reduction), request


def test_no_hops_and_no_seeds(shop):
    (batch,) = Loader(shop.graph, [], nodes=("user", [2, 1]), fold="mean")
    assert np.array_equal(batch["user"]["x"], shop.nodes["user"]["x"][[2, 1]])
    assert batch["user"]["num_sampled_nodes"] == [2] and not len(batch[BUYS]["num_folded"])
    assert Loader(shop.graph, [2], nodes="user", fold="max")([])["user"]["x"].shape == (0, 3)


@pytest.fixture(scope="module")
def typed_columns():
    arrays, rng = random_arrays(), np.random.default_rng(1)
    x = torch.from_numpy(rng.standard_normal((300, 3, 15)))
    columns = {"half": x.half(), "brain": x.bfloat16(), "double": x, "score": x[:, 0, 0].float()}
    columns |= {"flag": x[:, 0, 0] > 0, "byte": torch.arange(300).byte().view(-1, 1)}
    columns |= {name: torch.from_numpy(arrays[name]) for name in ("x", "y", "edge_index")}
    return Data(**columns, edge_attr=torch.randn(2000, 2).half(), none=torch.empty(300, 0))


@pytest.mark.parametrize("reduction", ["mean", "sum", "max"])
def test_every_type_in_memory_a_store_and_a_spool(typed_columns, reduction, tmp_path, monkeypatch):
    monkeypatch.setattr("graphspool._loading.folding._STEP_BYTES", 2000)
    graphspool.import_graph(typed_columns, tmp_path / "graph.gs")
    options = {"nodes": np.arange(20), "seed": 1}
    for graph in (typed_columns, tmp_path / "graph.gs"):
        ours = epochs_of(Loader(graph, [3, 9], fold=reduction, **options), 1)
        assert ours == expected(Loader(graph, [3, 9], **options), reduction)
    Loader(typed_columns, [3, 9], fold=reduction, **options).spool(tmp_path / "spool")
    assert epochs_of(graphspool.Spool(tmp_path / "spool"), 1) == ours


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A batch fetches several megabytes, so it is folded on threads and, if cold, in slices."""
    arrays = random_arrays(nodes=6000, edges=60_000, width=512)
    arrays["train_idx"] = arrays["train_idx"][:300]
    return make_store(tmp_path_factory.mktemp("wide"), arrays)


WIDE = {"fanout": [5, 12], "nodes": "train", "batch_size": 100, "shuffle": True, "seed": 3}


@pytest.fixture(scope="module")
def wide_batches(wide):
    return expected(Loader(wide, **WIDE), "mean")


def least_budget(store, **options):
    return least_of(lambda: Loader(graphspool.open(store, memory="1MiB"), **options))


def least_of(refused):
    with pytest.raises(graphspool.BudgetError) as refusal:
        refused()
    number, unit = re.findall(r"(\d+)([KM])iB", str(refusal.value))[-1]
    return int(number) << {"K": 10, "M": 20}[unit]


@pytest.mark.parametrize("plan", ["direct", "sweep"])
def test_bytes_do_not_depend_on_plan_budget_or_threads(wide, wide_batches, plan, tmp_path):
    least = least_budget(wide, **WIDE, fold="mean")
    assert least < least_budget(wide, **WIDE)
    for settings in [
        {"memory": least, "threads": 3},
        {"memory": least, "threads": 1, "hot_fraction": 0},
        {"memory": "1GiB", "threads": 3, "hot_fraction": 0.3},
        {"memory": "1GiB", "threads": 4},
    ]:
        graph = graphspool.open(wide, scratch=tmp_path, **settings)
        loader = Loader(graph, **WIDE, fold="mean", plan=plan)
        assert epochs_of(loader, 1) == wide_batches, settings
        if plan == "sweep" and "hot_fraction" in settings:
            assert loader.stats()["packed_batches"]


def test_a_folded_sweep_reads_no_more_than_a_plain_one(wide, tmp_path):
    graph = graphspool.open(wide, least_budget(wide, **WIDE), tmp_path, hot_fraction=0)
    read = []
    for fold in (None, "mean"):
        loader = Loader(graph, **WIDE, fold=fold, plan="sweep", epochs=1)
        epochs_of(loader, 1)
        read.append(loader.stats()["bytes_read"])
        del loader
    assert read[1] < 1.2 * read[0]


def test_calls_shards_and_pickles(wide, wide_batches):
    graph = graphspool.open(wide, hot_fraction=0.1)
    plain, ours = Loader(graph, **WIDE), Loader(graph, **WIDE, fold="mean")
    assert fingerprint(ours(range(90))) == fingerprint(folded(plain(range(90)), "mean"))
    assert epochs_of(pickle.loads(pickle.dumps(ours)), 1) == wide_batches
    shard = Loader(graph, **WIDE, fold="mean", shard="exact", rank=1, world_size=2)
    assert epochs_of(shard, 1) == wide_batches[1::2]
    with pytest.raises(graphspool.Error, match="fold was None when it was saved"):
        ours.load_state_dict(plain.state_dict())
    assert "fold" not in plain.state_dict()["request"]


def as_numpy(batch):
    for fields in [*batch.nodes.values(), *batch.edges.values()]:
        fields.update({k: v.numpy() for k, v in fields.items() if torch.is_tensor(v)})
    return fingerprint(batch)


def test_on_a_device(wide, wide_batches, typed_columns):
    loader = Loader(wide, **WIDE, fold="mean", device="cpu", device_memory="1MiB")
    assert list(map(as_numpy, loader)) == wide_batches
    assert loader.stats()["device_rows"] > 100
    options = {"nodes": np.arange(20), "seed": 1, "columns": ["x", "y"]}
    sent = Loader(typed_columns, [3, 3], fold="sum", device="cpu", **options)
    assert list(map(as_numpy, sent)) == expected(Loader(typed_columns, [3, 3], **options), "sum")


@pytest.mark.parametrize("topology_only", [False, True])
def test_a_spool_replays_folded_batches(wide, wide_batches, topology_only, tmp_path):
    path, graph = tmp_path / "spool", graphspool.open(wide, memory="22MiB")
    Loader(graph, **WIDE, fold="mean").spool(path, topology_only=topology_only)
    least = least_of(lambda: graphspool.Spool(path, "1MiB"))
    for memory in (least, "1GiB"):
        assert epochs_of(graphspool.Spool(path, memory), 1) == wide_batches
    # Only a spool that was written with room for hot rows has any for the device.
    Loader(wide, **WIDE, fold="mean").spool(path := tmp_path / "hot", topology_only=topology_only)
    sent = graphspool.Spool(path, device="cpu", device_memory="1MiB")
    assert list(map(as_numpy, sent)) == wide_batches
    assert sent.stats()["device_rows"] > 100


def test_a_spool_of_typed_links(shop, tmp_path):
    options = {**LINKS, "neg_sampling": "binary", "batch_size": 8, "seed": 0}
    Loader(shop.graph, [2, 3], fold="max", **options).spool(tmp_path / "spool")
    ours = epochs_of(graphspool.Spool(tmp_path / "spool"), 1)
    assert ours == expected(Loader(shop.graph, [2, 3], **options), "max")


def test_a_feature_store(typed_columns):
    features, edges = MyFeatureStore(), MyGraphStore()
    edges.put_edge_index(tuple(typed_columns.edge_index), None, "coo", size=(300, 300))
    for name in ("x", "y", "brain", "edge_attr"):
        features.put_tensor(typed_columns[name], group_name=None, attr_name=name, index=None)
    (ours,), (local,) = (
        NeighborLoader(graph, [3, 4], torch.arange(9), batch_size=9, fold="mean", seed=0)
        for graph in ((features, edges), typed_columns)
    )
    assert all(ours[name].equal(local[name]) for name in ("x", "y", "brain", "edge_attr", "n_id"))
    assert set(ours.keys()) <= {*local.keys(), "num_nodes"}


def test_a_write_to_sorted_edges_is_seen_in_the_last_hop():
    ends = np.stack([np.arange(40_000) % 7, np.arange(40_000) // 2])
    data = Data(x=torch.arange(20_000.0).view(-1, 1), edge_index=torch.from_numpy(ends))
    batches = iter(NeighborLoader(data, [2], torch.tensor([0, 1]), is_sorted=True, fold="sum"))
    assert next(batches).x.flatten().tolist() == [0, 0 + 1]
    ends[0, 3] = 100
    assert next(batches).x.flatten().tolist() == [1, 2 + 100]


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_sum_that_overflows_raises(is_stored, tmp_path):
    x = torch.tensor([[1, 6e4], [torch.inf, 6e4], [torch.nan, 0]]).half()
    graph = Data(x=x, edge_index=torch.tensor([[0, 1, 1, 2], [2, 2, 0, 0]]))
    if is_stored:
        graphspool.import_graph(graph, graph := tmp_path / "graph.gs")
    np.testing.assert_equal(Loader(graph, [2], fold="mean")([2]).x[1], [np.inf, 6e4])
    np.testing.assert_equal(Loader(graph, [2], fold="sum")([0]).x[1], [np.nan, 6e4])
    with pytest.raises(graphspool.Error, match=r"x.*too large for float16.*derive cast"):
        Loader(graph, [2], fold="sum")([2])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("x", torch.arange(3)),
        ("tokens", torch.ones(3, 2, dtype=torch.long)),
        ("edge_attr", torch.ones(2, 2, dtype=torch.bool)),
        ("names", ["a", "b", "c"]),
        ("x", torch.ones(3, 2, requires_grad=True)),
    ],
)
def test_what_cannot_be_folded_raises(name, value):
    data = Data(edge_index=torch.tensor([[0, 1], [2, 2]]), y=torch.arange(3), **{name: value})
    with pytest.raises(graphspool.Error, match=rf"{name}.*columns=.*derive cast"):
        NeighborLoader(data, [2], fold="mean")
    assert NeighborLoader(data, [2], fold="mean", columns=["y"])([2]).y.tolist() == [2, -1]


def test_what_it_cannot_go_with_raises(typed_columns):
    for wrong in ({"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}):
        with pytest.raises(graphspool.Error, match="fold needs subgraph_type='directional'"):
            NeighborLoader(typed_columns, [2], fold="mean", **wrong)
    for wrong in ("avg", True):
        with pytest.raises(graphspool.Error, match=r"fold.*mean"):
            Loader(typed_columns, [2], fold=wrong)
