"""Changes to a loader's `Data` and arguments that its next batch must show, as PyG's does."""

import pickle

import pytest
import torch
from torch_geometric.data import Data, HeteroData

import graphspool
from graphspool.pyg import LinkNeighborLoader, NeighborLoader


def chain(nodes=10, steps=(1, 3)):
    """Node i has an edge from i + step, for each step. They are sorted by destination."""
    dst = torch.arange(nodes).repeat_interleave(len(steps))
    src = (dst + torch.tensor(steps).repeat(nodes)) % nodes
    return Data(x=torch.arange(nodes), edge_index=torch.stack([src, dst]))


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("nodes", [14, 20])
def test_a_new_attribute_of_more_nodes_is_cut(typed, nodes):
    data = chain().to_heterogeneous() if typed else chain()
    store = data.node_stores[0]
    loader = NeighborLoader(data, [-1], "0" if typed else None)
    store.x, store.rank = torch.arange(nodes), -torch.arange(nodes)
    assert sorted(loader([8]).node_stores[0].rank.tolist()) == [-9, -8, -1]


def test_a_new_attribute_is_cut_once_the_nodes_are_as_many():
    data = Data(edge_index=chain().edge_index, num_nodes=10)
    loader = NeighborLoader(data, [])
    data.rank = -torch.arange(14)
    assert len(loader([8]).rank) == 14
    data.num_nodes = 14
    assert loader([8]).rank.tolist() == [-8]


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("steps", [(1, 2, 3), (1,)])
def test_a_new_attribute_of_other_edges_is_refused(typed, steps):
    data = chain().to_heterogeneous() if typed else chain()
    store = data.edge_stores[0]
    loader = NeighborLoader(data, [-1], "0" if typed else None)
    store.edge_index, store.edge_norm = chain(steps=steps).edge_index, torch.ones(10 * len(steps))
    with pytest.raises(graphspool.Error, match=r"edge_norm .* 20 edges.*new loader"):
        loader([8])


#: So many ids are too large to be read whole for each batch.
MANY = 33_000


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("inference", [False, True])
def test_large_seeds_and_their_times_are_followed(device, inference):
    data = chain()
    data.time = torch.zeros(10).long()
    with torch.inference_mode(inference):
        seeds, times = torch.arange(MANY) % 10, torch.arange(MANY)
        loader = NeighborLoader(
            data, [], seeds, times, time_attr="time", batch_size=2, device=device
        )
        batches, writable = iter(loader), (lambda of: of) if inference else torch.Tensor.numpy
        assert next(batches).n_id.tolist() == [0, 1]
        writable(seeds)[3] = 7
        assert next(batches).n_id.tolist() == [2, 7]
        writable(times)[4] = 99
        assert next(batches).seed_time.tolist() == [99, 5]
        assert loader.state_dict()["step"] == 3
        writable(seeds)[20] = 5
        assert loader([20]).n_id.tolist() == [5]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("negatives", [None, "binary"])
def test_large_labels_are_followed(device, negatives):
    labels, pairs = torch.ones(MANY).long(), torch.zeros(2, MANY).long()
    options = {"neg_sampling": negatives, "batch_size": 2, "device": device}
    batches = iter(LinkNeighborLoader(chain(), [], pairs, labels, **options))
    next(batches)
    labels.numpy()[2:4] = 5, 6
    assert next(batches).edge_label.tolist() == [5, 6] + [0, 0] * bool(negatives)


@pytest.mark.parametrize("nodes", [10, MANY])
def test_times_and_weights_of_sorted_edges_are_followed(nodes):
    data = chain(nodes)
    data.when, data.weight = torch.zeros(2 * nodes).long(), torch.tensor([1.0, 0.0]).repeat(nodes)
    times = {"time_attr": "when", "input_time": torch.zeros(nodes).long()}
    timed = iter(NeighborLoader(data, [-1], is_sorted=True, **times))
    weighted = iter(NeighborLoader(data, [1], is_sorted=True, weight_attr="weight"))
    assert sorted(next(timed).e_id.tolist()) == [0, 1] and next(weighted).e_id.tolist() == [0]
    data.when.numpy()[2], data.weight.numpy()[2:4] = 1, (0, 1)
    assert next(timed).e_id.tolist() == next(weighted).e_id.tolist() == [3]


@pytest.mark.parametrize("shape", ["directional", "bidirectional", "induced"])
@pytest.mark.parametrize("typed", [False, True])
def test_sources_of_sorted_edges_are_followed(typed, shape):
    data = chain().to_heterogeneous() if typed else chain()
    edges, seeds = data.edge_stores[0], "0" if typed else None
    loader = NeighborLoader(data, [-1], seeds, subgraph_type=shape, is_sorted=True)
    nodes = (sorted(batch.node_stores[0].n_id.tolist()) for batch in loader)
    assert next(nodes) == [0, 1, 3]
    edges.edge_index.numpy()[0, 2] = 7
    assert next(nodes) == [1, 4, 7]
    edges.edge_index = edges.edge_index.flip(1)
    assert next(nodes) == [2, 3, 5]


def test_the_stores_of_a_hetero_data_are_looked_up_for_each_batch():
    data, edges = HeteroData(), chain().edge_index
    data["a"].x, data["b"].x = torch.arange(10), torch.arange(10)
    data["b", "to", "a"].update({"edge_index": edges, "cost": torch.arange(20)})
    batches = iter(NeighborLoader(data, [-1], "a"))
    next(batches)
    del data["a"], data["b"], data["b", "to", "a"]
    data["a"].x, data["new"].x = -torch.arange(10), torch.ones(4, 2)
    data["b", "to", "a"].update({"edge_index": edges, "cost": -torch.arange(20)})
    data["new", "to", "a"].update({"edge_index": edges % 4, "cost": torch.arange(20)})
    batch = next(batches)
    assert batch["a"].x.tolist() == [-1] and "x" not in batch["b"]
    assert sorted(batch["b", "a"].cost.tolist()) == [-3, -2]
    assert batch["new"].x.shape == (0, 2) and batch["new", "a"].edge_index.shape == (2, 0)
    assert len(batch["new", "a"].cost) == 0


def test_rows_come_from_the_data_that_is_assigned():
    loader = NeighborLoader(chain(), [], batch_size=2)
    batches, other = iter(loader), chain()
    next(batches)
    other.x, other.title = -other.x, "other"
    loader.data = other
    batch = next(batches)
    assert batch.x.tolist() == [-2, -3] and batch.title == "other"
    assert pickle.loads(pickle.dumps(loader))([4]).x.tolist() == [-4]
    with pytest.raises(graphspool.Error, match="Make a new loader"):
        loader.data = chain(steps=(2, 4))
    assert loader.data is other


@pytest.mark.parametrize("device", [None, "cpu"])
def test_input_id_is_followed(device):
    names = torch.arange(10) + 50
    batches = iter(NeighborLoader(chain(), [], input_id=names, batch_size=2, device=device))
    assert next(batches).input_id.tolist() == [50, 51]
    names.numpy()[3] = 7
    assert next(batches).input_id.tolist() == [52, 7]


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("negatives", [None, "binary"])
def test_labels_keep_their_graph(device, negatives):
    labels = torch.arange(20.0, requires_grad=True)
    loader = LinkNeighborLoader(chain(), [], None, labels, neg_sampling=negatives, device=device)
    found = loader([4, 2]).edge_label
    assert found.tolist() == ([5, 3, 0, 0] if negatives else [4, 2])
    found.sum().backward()
    assert labels.grad.nonzero()[:, 0].tolist() == [2, 4]


def test_arguments_tell_whose_a_column_is_when_nodes_and_edges_are_as_many():
    data = chain(steps=(1,))
    data.edge_index[1, :2] = 5
    data.w, data.t = (torch.arange(10) == 1).float(), torch.arange(10)
    graph = graphspool.open(data)
    loader = NeighborLoader(graph, [3], weight_attr="w")
    for batch in (loader([5]), pickle.loads(pickle.dumps(loader))([5])):
        assert batch.e_id.tolist() == [1] and batch.w.tolist() == [1]
    assert "w" in graph.columns()
    batch = LinkNeighborLoader(graph, [-1], time_attr="t")([7])
    assert batch.edge_label_time.tolist() == [7] and torch.equal(batch.t, batch.e_id)
    batch = NeighborLoader(graph, [-1], time_attr="t")([5])
    assert torch.equal(batch.t, batch.n_id)
