"""No input hides that a layer is not exact, and none has an exact layer refused."""

import numpy as np
import pytest
import torch
from torch_geometric import nn
from torch_geometric.data import Data

import graphspool
from graphspool.inference import layerwise

NODES, WIDTH = 3000, 8
GENERATOR = torch.Generator().manual_seed(0)
EDGES = torch.randint(NODES, (2, 4 * NODES), generator=GENERATOR)
DENSE = torch.rand(NODES, WIDTH, generator=GENERATOR)
#: The nodes with the most edges, which are never among the few that are cheap to try.
HUBS = torch.zeros(NODES, 1).index_fill(0, EDGES[1].bincount().topk(3).indices, 1)
SPARSE = DENSE * HUBS


class OwnLGConv(nn.LGConv):
    """It divides by the degree of each source, which a piece does not have."""


class OwnSGConv(nn.SGConv):
    """Only the exact class is computed as a product."""


inexact = OwnLGConv()


def run(layers, folder, x, edges=EDGES, **columns):
    graph = graphspool.open(Data(x=x, edge_index=edges, **columns), memory="4MiB")
    return layerwise(graph, layers, folder / "out", edge_columns=list(columns))[:]


def beside_a_large_place(x, edges):
    return torch.cat([1e6 * x, inexact(x, edges)], dim=1)


REFUSED = {
    "zeros": ([inexact], 0 * DENSE),
    "few rows": ([inexact], SPARSE),
    "few ones": ([inexact], HUBS),
    "tiny": ([lambda x, edges: 1 + 1e20 * inexact(x, edges)], 1e-20 * SPARSE),
    "saturated": ([inexact, torch.tanh], 1e9 * DENSE),
    "not a number": ([inexact], DENSE.where(HUBS > 0, torch.nan)),
    "dead before": ([lambda x: (x - 1).relu(), inexact], DENSE + SPARSE),
    "dead after": ([inexact, lambda x: (x - 2).relu()], DENSE + 50 * SPARSE),
    "large bias": ([lambda x, edges: 1e5 + inexact(x, edges)], DENSE),
    "large place": ([beside_a_large_place], DENSE),
    "classes": ([inexact, lambda x: x.argmax(1)], DENSE),
    "indices": ([lambda x, edges: inexact(torch.eye(2)[x[:, 0]][:, 1:], edges)], HUBS.long()),
    "greatest": ([lambda x: x / x.max().clamp(min=1)], 1 + 9 * SPARSE),
    "mean": ([lambda x: x - x.mean(0)], 1 + SPARSE),
    "random": ([lambda x: x * torch.rand_like(x)], SPARSE),
    "cached": ([OwnSGConv(WIDTH, 4, cached=True)], SPARSE),
}


@pytest.mark.parametrize("case", REFUSED)
def test_rows_do_not_hide_it(tmp_path, case):
    with pytest.raises(graphspool.Error, match="would not be exact"):
        run(REFUSED[case][0], tmp_path, REFUSED[case][1])


def test_edges_do_not_hide_it(tmp_path):
    with pytest.raises(graphspool.Error, match="would not be exact"):
        run([inexact], tmp_path, DENSE, torch.tensor([[5, 6, 7], [6, 7, 8]]))
    with pytest.raises(graphspool.Error, match="would not be exact"):
        run([inexact], tmp_path, DENSE, edge_weight=HUBS[EDGES[1], 0] + HUBS[EDGES[0], 0])


def checks_its_input(x, edges):
    assert x.abs().max() < 100
    return nn.SimpleConv("max")(x, edges)


@pytest.mark.parametrize("x", [SPARSE, 1e-12 * DENSE, 50 * (DENSE - 0.5)], ids=range(3))
@pytest.mark.parametrize(
    "make",
    [
        lambda: [nn.GCNConv(WIDTH, 32), torch.nn.LayerNorm(32), torch.relu],
        lambda: [nn.TransformerConv(WIDTH, 16, heads=2), lambda x: x.softmax(1)],
        lambda: [nn.GENConv(WIDTH, 16)],
        lambda: [checks_its_input],
    ],
)
def test_exact_layers_are_computed(tmp_path, make, x):
    torch.manual_seed(0)
    first, *rest = layers = make()
    expected = (first.eval() if isinstance(first, torch.nn.Module) else first)(x, EDGES)
    for layer in rest:
        expected = layer(expected)
    np.testing.assert_allclose(run(layers, tmp_path, x), expected.detach(), 1e-3, 1e-4)


@pytest.mark.parametrize("error", [KeyError, type("UnknownId", (Exception,), {})])
def test_a_layer_may_reject_made_up_rows_in_any_way(tmp_path, error):
    conv = nn.SimpleConv("sum")

    def looks_up(ids, edges):
        if (ids % 7).any():
            raise error
        return conv(DENSE[ids // 7], edges)

    found = run([looks_up], tmp_path, 7 * torch.arange(NODES))
    np.testing.assert_allclose(found, conv(DENSE, EDGES), 1e-5)
