"""How often each neighbour of one node is drawn, against the exact chances."""

import itertools

import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData

from graphspool import Loader

DRAWS = 4000
WEIGHTS = [5.0, 0.0, 1.0, 2.5, 0.25, 1.0]

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")


def expected_counts(weights, fanout, replace):
    """The mean number of times that each is taken, drawing one after another by weight."""
    weights = np.array(weights)
    if replace:
        return fanout * weights / weights.sum()
    counts = np.zeros(len(weights))
    for order in map(list, itertools.permutations(np.flatnonzero(weights), fanout)):
        left = weights.sum() - np.cumsum([0, *weights[order[:-1]]])
        counts[order] += np.prod(weights[order] / left)
    return counts


def assert_follows(ids, expected):
    counts = np.bincount(ids, minlength=len(expected))
    assert counts.sum() == round(DRAWS * expected.sum())
    assert (abs(counts - DRAWS * expected) <= 4.5 * np.sqrt(DRAWS * expected)).all(), counts


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("hidden", [0, 3, 400], ids=lambda count: f"{count} hidden")
def test_draws_among_the_edges_that_are_not_hidden(replace, weighted, hidden):
    sources = torch.tensor([2, 3, 4, 5, 6, 7] + [1] * hidden)
    data = Data(edge_index=torch.stack([sources, 0 * sources]), num_nodes=8)
    data.weight = torch.tensor(WEIGHTS + [3.0] * hidden)
    arguments = {"weight_attr": "weight" if weighted else None, "replace": replace, "seed": 0}
    seeds = np.tile([[1], [0]], DRAWS)
    (batch,) = Loader(
        data, [3], edges=seeds, batch_size=DRAWS, disjoint=True, exclude_targets=True, **arguments
    )
    assert_follows(batch.e_id, expected_counts(WEIGHTS if weighted else [1] * 6, 3, replace))


def test_weights_within_a_window_of_time():
    data = Data(edge_index=torch.stack([torch.arange(1, 11), torch.zeros(10).long()]))
    data.time, data.weight = torch.arange(10), torch.tensor([1e6, 1e6, *WEIGHTS, 1e6, 1e6])
    arguments = {"time_attr": "time", "input_time": [7] * DRAWS, "time_window": 5, "seed": 0}
    (batch,) = Loader(
        data, [2], nodes=[0] * DRAWS, batch_size=DRAWS, weight_attr="weight", **arguments
    )
    assert_follows(batch.e_id, expected_counts([0, 0, *WEIGHTS, 0, 0], 2, False))


@pytest.mark.parametrize("weighted", [False, True])
def test_a_shared_fanout_draws_from_all_relations_as_one(weighted):
    data = HeteroData()
    data["a"].num_nodes, data["b"].num_nodes = 1, 6
    for name, ids in (("few", [0, 1]), ("many", [2, 3, 4, 5])):
        data["b", name, "a"].edge_index = torch.tensor([ids, [0] * len(ids)])
        data["b", name, "a"].weight = torch.tensor(WEIGHTS)[ids]
    arguments = {"weight_attr": "weight" if weighted else None, "disjoint": True, "seed": 0}
    (batch,) = Loader(
        data, [3], nodes=("a", [0] * DRAWS), batch_size=DRAWS, shared_fanout=True, **arguments
    )
    assert_follows(batch["b"]["n_id"], expected_counts(WEIGHTS if weighted else [1] * 6, 3, False))


def test_filtered_negatives_keep_their_weights():
    data = Data(edge_index=torch.tensor([[0], [3]]), popularity=torch.tensor(WEIGHTS), num_nodes=6)
    negatives = {"mode": "triplet", "amount": DRAWS, "dst_weight": "popularity"}
    (batch,) = Loader(data, [0], edges=[0], neg_sampling=negatives, filter_negatives=True, seed=0)
    free = np.array(WEIGHTS) * (np.arange(6) != 3)
    assert_follows(batch.n_id[batch.dst_neg_index[0]], expected_counts(free, 1, True))
