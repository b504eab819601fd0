"""What a program written for PyG relies on, beyond the batches of a `Data`."""

import pickle

import numpy as np
import pytest
import torch
import torch_geometric.loader
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.testing import MyFeatureStore, MyGraphStore

import graphspool
import graphspool.pyg
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

COUNTS = {None: 12, "user": 12, "item": 9}
BUYS, SOLD = ("user", "buys", "item"), ("item", "sold", "user")


def numbers(seed, below, *shape):
    return torch.randint(below, shape, generator=torch.Generator().manual_seed(seed))


def small():
    return Data(x=torch.arange(12), edge_index=numbers(0, 12, 2, 40))


def same(one, other):
    one, other = ([sorted(batch.to_dict().items()) for batch in of] for of in (one, other))
    return str(one) == str(other)


def test_repr():
    assert repr(NeighborLoader(small(), [1])) == "NeighborLoader()"
    assert str(LinkNeighborLoader(small(), [1])) == "LinkNeighborLoader()"


WEIGHTS = torch.arange(12.0)


@pytest.mark.parametrize(
    ("followed", "ignored"),
    [
        ({"neg_sampling_ratio": 2}, {"neg_sampling": "triplet"}),
        ({"directed": False}, {"subgraph_type": "bidirectional"}),
        ({}, {"temporal_strategy": "last"}),
        ({}, {"collate_fn": print}),
        ({}, {"dataset": [0]}),
        ({}, {"custom_cls": HeteroData}),
        ({}, {"pin_memory_device": "cuda"}),
        (
            {"neg_sampling": {"mode": "triplet", "dst_weight": WEIGHTS}},
            {"neg_sampling": NegativeSampling("triplet", 1, WEIGHTS.flip(0), WEIGHTS)},
        ),
    ],
)
def test_what_pyg_ignores_warns_and_changes_nothing(followed, ignored):
    arguments = {"batch_size": 20, "seed": 0, **followed}
    expected = LinkNeighborLoader(small(), [2], **arguments)
    with pytest.warns(UserWarning, match="has no effect") as seen:
        loader = LinkNeighborLoader(small(), [2], **arguments | ignored)
    assert len(seen) == 1 and seen[0].filename == __file__ and same(loader, expected)


@pytest.mark.parametrize("labelled", [None, ("paper", "cites", "paper")])
def test_links_of_a_relation_without_edges(labelled):
    data, pairs = HeteroData(paper={"num_nodes": 12}), numbers(1, 12, 2, 7)
    if labelled:
        data[labelled].edge_label_index = pairs
    (batch,) = LinkNeighborLoader(data, [], (("paper", "paper"), pairs), batch_size=7)
    assert batch.edge_types == [labelled or ("paper", "to", "paper")]
    assert torch.equal(batch["paper"].n_id[batch["paper", "paper"].edge_label_index], pairs)


def test_fanouts_may_name_an_edge_type_without_edges():
    data = HeteroData(a={"num_nodes": 12})
    data["a", "knows", "a"].edge_index = small().edge_index
    data["a", "likes", "a"].edge_label_index = numbers(1, 12, 2, 7)
    with pytest.warns(UserWarning, match="'likes'.*has no effect"):
        loader = NeighborLoader(data, dict.fromkeys(data.edge_types, (-1,)), "a")
    into = (small().edge_index[1] == 3).nonzero()[:, 0]
    assert sorted(loader([3])["knows"].e_id.tolist()) == into.tolist()


class Features(MyFeatureStore):
    """Records what it is asked for whole."""

    def __init__(self):
        super().__init__()
        self.whole = set()

    def _get_tensor(self, attr):
        if attr.index is None:
            self.whole.add(attr.attr_name)
        return super()._get_tensor(attr)

    def _get_tensor_size(self, attr):
        return self.store[self.key(attr)][1].shape


def remote(typed, layout, sized=True):
    """The two stores, the edges in the order of their ids, and the features."""
    features, graph, edges, columns = Features(), MyGraphStore(), {}, {}
    for at, relation in enumerate([BUYS, SOLD] if typed else [None]):
        size = tuple(COUNTS[of] for of in (relation[::2] if typed else (None, None)))
        # The last node has no edges, so the edges do not tell how many nodes there are.
        ends = np.stack([numbers(2 * at + end, size[end] - 1, 40) for end in (0, 1)])
        stored = list(ends)
        if layout != "coo":
            end = int(layout == "csc")
            ends = ends[:, np.argsort(ends[end], kind="stable")]
            stored = list(ends)
            stored[end] = np.searchsorted(ends[end], np.arange(size[end] + 1))
        stored = tuple(map(torch.tensor, stored))
        graph.put_edge_index(stored, relation, layout, size=size if sized else None)
        edges[relation] = torch.tensor(ends)
    for at, name in enumerate(["user", "item"] if typed else [None]):
        columns[name, "x"] = numbers(10 + at, 1000, COUNTS[name], 3)
        columns[name, "time"] = numbers(20 + at, 10, COUNTS[name])
    for at, relation in enumerate(edges):
        columns[relation, "edge_attr"] = numbers(30 + at, 1000, 40, 2)
    for (group, name), values in columns.items():
        features.put_tensor(values, group_name=group, attr_name=name, index=None)
    return (features, graph), edges, columns


def part(batch, name):
    return batch if name is None else batch[name]


def check_rows(batch, edges, columns):
    for (group, name), values in columns.items():
        ids = part(batch, group)["n_id" if name in ("x", "time") else "e_id"]
        assert torch.equal(part(batch, group)[name], values[ids])
    for relation, ends in edges.items():
        own = part(batch, relation)
        for end, name in enumerate(relation[::2] if relation else (None, None)):
            assert torch.equal(part(batch, name).n_id[own.edge_index[end]], ends[end, own.e_id])


@pytest.mark.parametrize("timed", [None, "time", "stamp"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
@pytest.mark.parametrize("typed", [False, True])
def test_a_feature_store_and_a_graph_store(typed, layout, timed):
    stores, edges, columns = remote(typed, layout, sized=timed != "time")
    of, into, source = ("item", BUYS, "user") if typed else (None, None, None)
    arguments, qualifies = {}, torch.ones(40, dtype=torch.bool)
    if timed == "stamp":
        columns[into, "stamp"] = numbers(40, 10, 40)
        stores[0].put_tensor(columns[into, "stamp"], into, "stamp", None)
    if timed:
        arguments = {"time_attr": timed, "input_time": torch.full((COUNTS[of],), 5)}
        when = columns[into, timed] if timed == "stamp" else columns[source, timed][edges[into][0]]
        qualifies = when <= 5
    loader = NeighborLoader(stores, [-1], of, **arguments)
    assert len(loader) == COUNTS[of] and loader.data is stores
    for seed, batch in enumerate(loader):
        check_rows(batch, edges, columns)
        expected = ((edges[into][1] == seed) & qualifies).nonzero()[:, 0]
        assert sorted(part(batch, into).e_id.tolist()) == expected.tolist()
    assert stores[0].whole == ({timed} if timed else set())


@pytest.mark.parametrize("layout", ["coo", "csc"])
def test_links_of_a_graph_store(layout):
    stores, edges, columns = remote(True, layout)
    loader = LinkNeighborLoader(stores, [2, 2], BUYS, torch.arange(40), batch_size=15, shuffle=True)
    for batch in pickle.loads(pickle.dumps(loader)):
        check_rows(batch, edges, columns)
        src, dst = batch[BUYS].edge_label_index
        found = torch.stack([batch["user"].n_id[src], batch["item"].n_id[dst]])
        assert torch.equal(found, edges[BUYS][:, batch[BUYS].edge_label])


class Mine(Data):
    pass


def test_options_of_a_feature_store(tmp_path):
    (features, graph), edges, columns = remote(False, "coo")
    features.put_tensor((torch.arange(40) % 2).float(), None, "weight", None)
    arguments = {"weight_attr": "weight", "columns": ["x", "weight"], "custom_cls": Mine}
    loader = NeighborLoader((features, graph), [-1], batch_size=12, **arguments)
    features.put_tensor(-columns[None, "x"], None, "x", None)
    (batch,) = loader
    check_rows(batch, edges, {(None, "x"): -columns[None, "x"]})
    assert type(batch) is Mine and "time" not in batch and batch.weight.tolist() == [1] * 20
    with pytest.raises(graphspool.Error, match="FeatureStore"):
        loader.spool(tmp_path / "spool")
    with pytest.raises(graphspool.Error, match=r"\(feature_store, graph_store\)"):
        NeighborLoader((graph, features), [1])
    with pytest.raises(graphspool.Error, match=r"'date'.*'x', 'time'"):
        NeighborLoader((features, graph), [1], time_attr="date")


@pytest.mark.parametrize("typed", [False, True])
def test_a_data_serves_as_both_stores(typed):
    data, name = (small().to_heterogeneous(), "0") if typed else (small(), None)
    batch = part(NeighborLoader((data, data), [-1], name)([3]), name)
    sources = small().edge_index[0, small().edge_index[1] == 3].tolist()
    assert torch.equal(batch.x, batch.n_id) and set(batch.x.tolist()) == {3, *sources}


def test_pygs_other_loaders_are_there_too():
    from graphspool.pyg import DataLoader

    for name in set(torch_geometric.loader.__all__) - set(graphspool.pyg.__all__):
        ours, theirs = getattr(graphspool.pyg, name), getattr(torch_geometric.loader, name)
        assert issubclass(ours, theirs) and issubclass(theirs, ours)
    loader = DataLoader([small(), small()], batch_size=2)
    assert type(loader) is torch_geometric.loader.DataLoader and isinstance(loader, DataLoader)
    assert next(iter(loader)).x.tolist() == [*range(12)] * 2

    class Own(DataLoader):
        pass

    assert type(Own([small()])) is Own and not isinstance(loader, Own)
    assert not hasattr(graphspool.pyg, "NeighbourLoader")


@pytest.mark.parametrize("name", ["DataLoader", "HGTLoader", "ClusterData", "RandomNodeLoader"])
def test_given_a_store_they_say_what_to_use(name):
    kind, graph = getattr(graphspool.pyg, name), graphspool.open(small())
    for call in (lambda: kind(graph, 2), lambda: kind(data="papers.gs")):
        with pytest.raises(graphspool.Error, match=f"{name} is PyG's own.*NeighborLoader"):
            call()


def test_zip_loader_says_what_to_use_for_ours():
    loaders = [NeighborLoader(small(), [hops], shuffle=True, seed=3) for hops in (1, 2)]
    with pytest.raises(graphspool.Error, match=r"zip\(one, other\).*aligned=True"):
        graphspool.pyg.ZipLoader(loaders, batch_size=2)
    assert all(one.input_id == other.input_id for one, other in zip(*loaders, strict=True))


def test_an_untyped_feature_is_the_edges_only_if_it_has_their_rows():
    stores, _, _ = remote(False, "coo")
    stores[0].put_tensor(-torch.arange(COUNTS[None]), None, "edge_count", None)
    batch = NeighborLoader(stores, [-1])([3, 5])
    assert torch.equal(batch.edge_count, -batch.n_id) and len(batch.edge_attr) == len(batch.e_id)


@pytest.mark.parametrize("name", [None, "item"])
def test_features_come_and_go_within_an_epoch(name):
    stores, _, _ = remote(name is not None, "coo")
    batches = iter(NeighborLoader(stores, [-1], name))
    assert "x" in part(next(batches), name)
    stores[0].put_tensor(-torch.arange(COUNTS[name]), name, "y", None)
    stores[0].remove_tensor(name, "x", None)
    nodes = part(next(batches), name)
    assert torch.equal(nodes.y, -nodes.n_id) and "x" not in nodes
