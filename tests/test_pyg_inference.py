"""`inference` of PyG's ready-made models, with our loaders."""

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from training import arrays, store

import graphspool
from graphspool.pyg import NeighborLoader

ARRAYS = arrays(100)
DATA = Data(torch.from_numpy(ARRAYS["x"]).float(), torch.from_numpy(ARRAYS["edge_index"]))
MODEL = GraphSAGE(8, 6, num_layers=2).eval()


@pytest.mark.parametrize("cache", [False, True])
def test_it_gives_the_whole_graphs_output(cache):
    found = MODEL.inference(NeighborLoader(DATA, [-1], batch_size=32), cache=cache)
    torch.testing.assert_close(found, MODEL(DATA.x, DATA.edge_index))


@pytest.mark.parametrize(
    "options",
    [
        {"shuffle": True, "seed": 0},
        {"input_nodes": torch.arange(50)},
        {"num_neighbors": [-1, -1]},
        {"fold": "mean"},
    ],
)
def test_a_loader_that_would_give_another_output_is_refused(options):
    loader = NeighborLoader(DATA, **{"num_neighbors": [-1], "batch_size": 32, **options})
    with pytest.raises(graphspool.Error, match="layerwise"):
        MODEL.inference(loader)


def test_a_store_is_sent_to_layerwise(tmp_path):
    with pytest.raises(graphspool.Error, match="layerwise"):
        MODEL.inference(NeighborLoader(graphspool.open(store(tmp_path, ARRAYS)), [-1]))
