"""Bad arguments, empty things, and the ways in which people call PyG's loaders."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from shop_graph import BUYS, FOLLOWS, NEAR, SERVES, Shop
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling, NumNeighbors
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import trim_to_layer

import graphspool
from graphspool import Loader
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")


@pytest.fixture(scope="module", params=["data", "store"])
def shop(request, tmp_path_factory):
    return Shop(request.param, tmp_path_factory.mktemp("shop"))


def ring(count=6, **attributes):
    """With a chord, so that there are more edges than nodes."""
    src = torch.tensor([*range(count), 0])
    return Data(edge_index=torch.stack([src, torch.tensor([*range(1, count), 0, 3])]), **attributes)


USERS, LINKS = {"nodes": "user"}, {"edges": BUYS}
BAD = [
    ({"nodes": "person"}, "unknown node type 'person'.*'user', 'item', 'shop'"),
    ({"nodes": [0]}, "name a node type.*'user'"),
    ({"nodes": ("user", [40])}, "40 is out of range for 40 nodes"),
    ({"nodes": ("user", [-1])}, "-1 is out of range"),
    ({"nodes": ("user", [0.5])}, "not a whole number"),
    ({"nodes": ("user", np.ones(3, bool))}, "mask over the 40 nodes"),
    ({"nodes": ("user", "train")}, "unknown split"),
    ({"nodes": {}}, "at least one type"),
    ({"edges": ("user", "likes", "item")}, "unknown relation.*'buys'"),
    ({"edges": (BUYS, [[0], [20]])}, "20 is out of range for 20 nodes of 'item'"),
    ({"edges": (BUYS, np.zeros((3, 2), int))}, r"shape \[2, E\]"),
    ({"edges": {BUYS: None, FOLLOWS: None}, "aligned": True}, "equally many"),
    ({"edges": {BUYS: None, SERVES: None}, "edge_label": [0]}, "must be a dict"),
    ({"edges": (BUYS, [[0], [0]]), "edge_label": "time"}, "the seeds are pairs"),
    ({"edges": (BUYS, [[0], [0]]), "time_attr": "time"}, "Give edge_label_time"),
    ({**USERS, **LINKS}, "not both"),
    ({**USERS, "columns": ["z"]}, "unknown column 'z'.*'x'.*'edge_attr'"),
    ({**USERS, "columns": {"user": ["time"]}}, "unknown column of 'user'.*'x'"),
    ({**USERS, "time_attr": "date"}, "unknown column for times 'date'.*'time'"),
    ({**USERS, "time_attr": "x"}, "a time is one number"),
    ({**USERS, "time_attr": "time"}, "Give input_time"),
    ({**USERS, "time_attr": "born", "input_time": [1]}, "length 1, but there are 40"),
    ({**USERS, "time_attr": "born", "input_time": [np.nan] * 40}, "NaN"),
    ({**USERS, "time_attr": "born", "time_window": -1}, "0 or more"),
    ({**USERS, "weight_attr": "seconds"}, "not negative"),
    ({**USERS, "strict_time": True}, "needs time_attr"),
    ({**USERS, "temporal_strategy": "last"}, "needs time_attr"),
    ({**USERS, "exclude_targets": True}, "needs links"),
    ({**USERS, "subgraph_type": "whole"}, "'directional', 'bidirectional', 'induced'"),
    ({**USERS, "layers": True, "subgraph_type": "induced"}, "layers needs"),
    ({**USERS, "shufle": True}, "unknown argument 'shufle'.*'shuffle'"),
    ({**USERS, "held_out": ["test"]}, "unknown edge split"),
    ({**USERS, "held_out": False}, "held_out lists"),
    ({**USERS, "batch_size": 0}, "batch_size must be"),
    ({**USERS, "sampler": [40]}, "out of range"),
    ({**USERS, "fanout": 5}, "a number for each hop"),
    ({**USERS, "fanout": [-2]}, "a fan-out must be"),
    ({**USERS, "fanout": {BUYS: [1]}}, "no fan-outs are given for.*'serves'"),
    ({**USERS, "fanout": NumNeighbors({BUYS: [1]}, default=[1, 1])}, "same number of hops"),
    ({**LINKS, "edge_label": np.zeros(121)}, "length 121, but there are 120 seeds"),
    ({**LINKS, "edge_label": "price"}, "unknown column.*'edge_label'"),
    ({**LINKS, "edge_label": {SERVES: "time"}}, "has no seeds"),
    ({**LINKS, "filter_negatives": True}, "needs neg_sampling"),
    ({**LINKS, "neg_sampling": "hard"}, "'binary', 'triplet'"),
    ({**LINKS, "neg_sampling": ("binary", 0)}, "above 0"),
    ({**LINKS, "neg_sampling": ("triplet", 1.5)}, "whole amount"),
    ({**LINKS, "neg_sampling": "triplet", "edge_label": "time"}, "no labels"),
    ({**LINKS, "neg_sampling": {"dst_weight": np.ones(3)}}, "each of the 20 nodes"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD, ids=[message for _, message in BAD])
def test_bad_arguments(shop, arguments, message):
    with pytest.raises(graphspool.Error, match=message) as raised:
        list(Loader(shop.graph, **{"fanout": [2], **arguments}))
    assert isinstance(raised.value, ValueError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"val": 0.6, "test": 0.6}, "add up to 1"),
        ({"val": "half"}, "add up to 1"),
        ({"at": (1, 2)}, "needs time_attr"),
        ({"at": 5, "time_attr": "time"}, "val and test start"),
        ({"time_attr": "date"}, "unknown column.*'time'"),
        ({"relations": [BUYS, FOLLOWS], "aligned": True}, "equally many"),
        ({"relations": None}, "name a relation"),
    ],
)
def test_bad_splits(shop, arguments, message):
    with pytest.raises(graphspool.Error, match=message):
        shop.graph.split_edges(**{"relations": BUYS, **arguments})


def test_splits_of_equal_length_are_not_taken_for_aligned():
    data = HeteroData()
    data["a"].num_nodes = 2
    for name, time in (("one", [1, 2, 3, 4]), ("other", [4, 3, 2, 1])):
        data["a", name, "a"].update({"edge_index": torch.zeros(2, 4), "time": torch.tensor(time)})
    graph = graphspool.open(data).split_edges(["one", "other"], time_attr="time", at=(3, 4))
    with pytest.raises(graphspool.Error, match="different rows"):
        Loader(graph, [1], edges={"one": "train", "other": "train"}, aligned=True)
    with pytest.raises(graphspool.Error, match=r"split of each of.*'one'.*'other'"):
        Loader(graph, [1], edges="train")


@pytest.mark.parametrize("name", ["neighbor_sampler", "transform_sampler_output", "worker"])
def test_arguments_that_cannot_be_honoured_raise(name):
    with pytest.raises(graphspool.Error, match=name):
        NeighborLoader(ring(), [1], **{name: print})


def test_a_seed_type_that_nothing_points_into_warns(shop):
    with pytest.warns(UserWarning, match="'shop' nodes.*--undirected") as seen:
        NeighborLoader(shop.graph, [2], "shop")
    assert seen[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        NeighborLoader(shop.graph, [2], "item")


def test_empty_things_work(shop):
    timed = {"time_attr": "time", "neg_sampling": "binary", "edge_label": "edge_label"}
    for loader in [
        NeighborLoader(shop.graph, [2], ("user", [])),
        NeighborLoader(shop.graph, [2], ("user", torch.zeros(40, dtype=torch.bool)), shuffle=True),
        LinkNeighborLoader(shop.graph, [2], (BUYS, torch.empty(2, 0)), torch.empty(0, 1)),
        LinkNeighborLoader(shop.graph, [2], NEAR, exclude_targets=True, **timed),
        LinkNeighborLoader(shop.graph.split_edges(BUYS, val=0), [2], "val", **timed),
        LinkNeighborLoader(shop.graph.split_edges(NEAR, time_attr="time"), [2], "train"),
    ]:
        assert len(loader) == 0 and list(loader) == []
    assert LinkNeighborLoader(shop.graph, [2], BUYS, **timed)([])[BUYS].edge_label.shape == (0, 1)
    (batch,) = NeighborLoader(shop.graph, [2, 2], ("user", [39]))
    assert batch["user"].n_id.tolist() == [39] and batch["item"].x.shape == (0, 3)
    assert batch[BUYS].edge_index.shape == (2, 0) and batch[NEAR].edge_attr.shape == (0, 2)
    (batch,) = NeighborLoader(shop.graph, [], ("user", [5]))
    assert batch["user"].num_sampled_nodes == [1] and batch[FOLLOWS].num_sampled_edges == []


def test_graphs_without_edges_work():
    x, typed = torch.eye(3), HeteroData()
    typed["a"].x = x
    (batch,) = NeighborLoader(typed, [2], "a", batch_size=3)
    assert torch.equal(batch["a"].x, x)
    (batch,) = NeighborLoader(Data(x=x, edge_index=torch.empty(2, 0)), [2], batch_size=3)
    assert torch.equal(batch.x, x) and batch.edge_index.shape == (2, 0)


def test_the_way_people_really_call_it():
    pairs, labels = torch.tensor([[0.0, 1, 2, 2], [1, 0, 1, 1]]), torch.arange(4.0)[:, None]
    data = HeteroData()
    data["customer"].x, data["product"].x = torch.randn(3, 2), torch.randn(2, 5)
    relation = ("customer", "to", "product")
    data[relation].update({"edge_index": pairs, "edge_label": labels, "edge_attr": -labels})
    loader = LinkNeighborLoader(
        data=data,
        num_neighbors={key: [30] * 2 for key in data.edge_types},
        edge_label_index=[relation, data[relation].edge_index],
        edge_label=data[relation].edge_label,
        batch_size=3,
        directed=True,
        is_sorted=False,
        shuffle=True,
        num_workers=6,
        persistent_workers=True,
        pin_memory=True,
    )
    for _ in range(2):
        seen = []
        for batch in loader:
            of = batch[relation]
            assert of.edge_index.dtype == of.edge_label_index.dtype == torch.long
            assert torch.equal(of.edge_label, labels[of.input_id])
            assert torch.equal(of.edge_label_attr, -labels[of.input_id])
            products = batch["product"].n_id[of.edge_label_index[1]]
            assert torch.equal(products, pairs[1, of.input_id].long())
            seen += of.input_id.tolist()
        assert sorted(seen) == [0, 1, 2, 3]


def test_after_pygs_own_transforms(shop):
    torch.manual_seed(0)
    data = ToUndirected()(shop.data.edge_type_subgraph([BUYS]).clone())
    del data[BUYS].edge_label, data["rev_buys"].edge_label
    split = RandomLinkSplit(edge_types=BUYS, rev_edge_types=("item", "rev_buys", "user"))
    for part in split(data):
        pairs, labels = part[BUYS].edge_label_index, part[BUYS].edge_label
        arguments = {"batch_size": 16, "exclude_targets": True}
        for batch in LinkNeighborLoader(part, [-1], (BUYS, pairs), labels, **arguments):
            of = batch[BUYS]
            assert torch.equal(of.edge_label, labels[of.input_id])
            passed = torch.cat([of.edge_index, batch["rev_buys"].edge_index.flip(0)], dim=1)
            assert not (passed[:, :, None] == of.edge_label_index[:, None]).all(0).any()


def test_pygs_own_option_objects_and_trim_to_layer():
    data = ring(x=torch.randn(6, 2))
    arguments = {"subgraph_type": SubgraphType.directional, "transform": lambda of: (of, 7)}
    loader = NeighborLoader(data, NumNeighbors([1, 1]), **arguments)
    batch, marker = loader([2])
    counts = (batch.num_sampled_nodes, batch.num_sampled_edges)
    x, edge_index, _ = trim_to_layer(1, *counts, batch.x, batch.edge_index)
    assert marker == 7 and torch.equal(x, data.x[[2, 1]]) and edge_index.tolist() == [[1], [0]]
    only = torch.eye(6)[4]
    before_2_6 = SimpleNamespace(mode="binary", amount=2, weight=only)
    for negatives in (NegativeSampling("binary", 2, only, only), before_2_6):
        batch = LinkNeighborLoader(data, [1], neg_sampling=negatives)([0])
        assert batch.n_id[batch.edge_label_index].tolist() == [[0, 4, 4], [1, 4, 4]]


def test_torchs_seed_and_generator_repeat_a_run():
    def order(**arguments):
        return next(iter(NeighborLoader(ring(50), [1], batch_size=50, shuffle=True, **arguments)))

    runs = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        own = order(generator=torch.Generator().manual_seed(seed))
        runs.append((order().input_id.tolist(), own.input_id.tolist()))
    assert runs[0] == runs[1] and runs[0][0] != runs[2][0] and runs[0][1] != runs[2][1]


def test_attributes_that_the_engine_cannot_hold_are_sliced_too():
    names, learnt = list("abcdef"), torch.randn(6, 2, requires_grad=True)
    data = ring(num_nodes=6, names=names, learnt=learnt, n_id=torch.arange(6) + 100)
    batch = NeighborLoader(data, [1])([2])
    assert batch.names == ["c", "b"] and batch.n_id.tolist() == [102, 101] and batch.num_nodes == 2
    batch.learnt.sum().backward()
    assert learnt.grad[:, 0].tolist() == [0, 1, 1, 0, 0, 0]


def test_a_disjoint_batch_replaces_the_graphs_own_batch():
    data = ring(batch=torch.full((6,), 9))
    assert NeighborLoader(data, [1])([2, 5]).batch.tolist() == [9] * 4
    assert NeighborLoader(data, [1], disjoint=True)([2, 5]).batch.tolist() == [0, 1, 0, 1]


def test_edge_attributes_of_a_data_that_has_only_edges():
    batch = NeighborLoader(ring(weight=torch.arange(7.0)), [-1])([3])
    assert sorted(batch.weight.tolist()) == [2, 6]


def test_weights_changed_in_place_reach_the_next_loader():
    data = ring(num_nodes=6, weight=torch.tensor([1.0, 1, 1, 1, 1, 1, 0]))
    first = NeighborLoader(data, [1], weight_attr="weight")
    assert first([3]).e_id.tolist() == [2]
    data.weight[[2, 6]] = torch.tensor([0.0, 1])
    assert NeighborLoader(data, [1], weight_attr="weight")([3]).e_id.tolist() == [6]


def test_an_edge_mask_is_held_out_only_when_a_split_names_the_seeds():
    test = torch.arange(7) == 6
    data = ring(num_nodes=6, train_mask=~test, test_mask=test)
    assert sorted(NeighborLoader(data, [-1])([3]).e_id.tolist()) == [2, 6]
    assert NeighborLoader(data, [-1], held_out=["test"])([3]).e_id.tolist() == [2]
    assert sorted(LinkNeighborLoader(data, [-1], "train")([2]).e_id.tolist()) == [1, 2]


def test_parallel_edges_are_hidden_one_by_one_as_rows_and_together_as_pairs():
    data = Data(edge_index=torch.tensor([[0, 0, 0, 2], [1, 1, 1, 1]]), num_nodes=3)
    (by_row,) = Loader(data, [-1], edges=[1], exclude_targets=True)
    (by_pair,) = Loader(data, [-1], edges=[[0], [1]], exclude_targets=True)
    assert sorted(by_row.e_id) == [0, 2, 3] and sorted(by_pair.e_id) == [3]


def test_a_merged_relation_holds_out_both_directions(tmp_path):
    pairs = torch.randint(30, (2, 200), generator=torch.Generator().manual_seed(0))
    graphspool.import_graph(Data(edge_index=pairs), tmp_path / "g.gs", undirected=True)
    graph = graphspool.open(tmp_path / "g.gs").split_edges(val=0.2, test=0.2)
    train = {tuple(pair) for pair in graph.edge_index(graph.split("train")).T}
    assert train == {pair[::-1] for pair in train} and 150 < len(train) < 280
    for batch in Loader(graph, [-1, -1], edges="train", batch_size=20, exclude_targets=True):
        passed = {tuple(pair) for pair in batch.n_id[batch.edge_index].T}
        own = batch.n_id[batch.edge_label_index]
        assert passed and passed <= train - {tuple(pair) for pair in [*own.T, *own[::-1].T]}


def test_a_relation_that_is_only_predicted(shop):
    likes, pairs = ("user", "likes", "shop"), np.array([[0, 0, 0, 0, 0], [0, 1, 2, 4, 5]])
    arguments = {"neg_sampling": "triplet", "filter_negatives": True, "exclude_targets": True}
    (batch,) = LinkNeighborLoader(shop.graph, [2], (likes, pairs), batch_size=5, **arguments)
    assert batch["shop"].n_id[batch["shop"].dst_neg_index].tolist() == [3] * 5
    with pytest.raises(graphspool.Error, match="no negative could be found"):
        list(Loader(shop.graph, [2], edges=(likes, [[0] * 6, range(6)]), **arguments))


def test_nanoseconds_are_compared_exactly():
    now = 1_700_000_000_000_000_000
    data = Data(edge_index=torch.tensor([[1, 2, 3, 4], [0] * 4]), time=now + torch.arange(-2, 2))
    arguments = {"time_attr": "time", "input_time": [now], "strict_time": True, "time_window": 1}
    (batch,) = Loader(data, [-1], nodes=[0], **arguments)
    assert batch.e_id.tolist() == [1] and batch.seed_time.tolist() == [now]
