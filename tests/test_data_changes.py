"""Changes to a loader's `Data` and arguments that its next batch must show, as PyG's does."""

import pytest
import torch
from torch_geometric.data import Data

import graphspool
from graphspool.pyg import NeighborLoader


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
