"""Layer-wise inference against PyG's forward pass on the whole graph."""

import numpy as np
import pytest
import torch
from torch_geometric import nn
from torch_geometric.data import Data, HeteroData

import graphspool
from graphspool.inference import layerwise


def stored(data, folder, memory=None):
    graphspool.import_graph(data, folder / "graph.gs")
    return graphspool.open(folder / "graph.gs", memory=memory)


def assert_equal(array, tensor):
    np.testing.assert_allclose(array[:], tensor.detach().numpy(), rtol=1e-4, atol=2e-5)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """It has loops, repeated edges, a hub and isolated nodes, and takes many windows to read."""
    torch.manual_seed(0)
    edges = torch.randint(2900, (2, 12_000))
    edges[1, :150] = 7
    loops = torch.arange(0, 900, 3).repeat(2, 1)
    edges = torch.cat([edges[:, edges[0] != edges[1]], edges[:, :40], loops], dim=1)
    data = Data(
        x=torch.randn(3000, 96),
        edge_index=edges,
        edge_attr=torch.randn(edges.shape[1], 3),
        edge_weight=torch.rand(edges.shape[1]) + 0.1,
    )
    return data, stored(data, tmp_path_factory.mktemp("plain"), "2MiB")


@pytest.mark.parametrize(
    ("conv", "column"),
    [
        (nn.SAGEConv, None),
        (nn.GCNConv, None),
        (nn.GCNConv, "edge_weight"),
        (lambda *size: nn.GCNConv(*size, add_self_loops=False), None),
        (lambda *size: nn.GCNConv(*size, improved=True), "edge_weight"),
        (lambda *size: nn.GCNConv(*size, improved=True), None),
        (lambda *size: nn.GATConv(*size, edge_dim=3), "edge_attr"),
        (lambda *size: nn.GINEConv(torch.nn.Linear(*size), edge_dim=3), "edge_attr"),
    ],
)
def test_it_equals_the_forward_pass(plain, tmp_path, conv, column):
    data, graph = plain
    first, second = conv(96, 8), conv(8, 5)
    edges = [data.edge_index, *([data[column]] if column else [])]
    out = layerwise(graph, [first, torch.relu, second], tmp_path / "out", edge_columns=column or ())
    hidden = first(data.x, *edges).relu()
    assert_equal(out, second(hidden, *edges))
    assert_equal(np.load(tmp_path / "out/layer1.npy"), hidden)


def test_modules_inside_a_function_are_evaluated_and_left_as_they_were(plain, tmp_path):
    data, graph = plain
    encode, conv = torch.nn.Linear(96, 8), nn.GCNConv(8, 4, cached=True)
    finish = torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.5))
    expected = finish.eval()(conv(encode(data.x), data.edge_index))
    cache = conv._cached_edge_index
    finish.train()
    out = layerwise(graph, [encode, lambda x, edges: finish(conv(x, edges))], tmp_path / "out")
    assert_equal(out, expected)
    assert finish[0].training and finish[0].num_batches_tracked == 0
    assert conv.cached and conv._cached_edge_index is cache and not conv._forward_pre_hooks


def test_a_layer_may_compute_only_its_targets_from_any_array(plain, tmp_path):
    data, graph = plain
    conv, x = nn.SAGEConv(2, 4), torch.randn(3000, 2).bfloat16()

    def layer(x, edge_index, num_targets):
        return conv((x, x[:num_targets]), edge_index)

    out = layerwise(graph, [layer], tmp_path / "out", x=x, dtype=torch.float16)
    assert out.dtype == np.float16
    expected = conv(x.float(), data.edge_index).detach()
    np.testing.assert_allclose(out[:], expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize(
    "layer",
    [
        nn.TAGConv(96, 4, K=2),
        nn.SSGConv(96, 4, alpha=0.1),
        lambda x, edges: x - x.mean(0),
        lambda x, edges: torch.nn.functional.dropout(x),
    ],
)
def test_a_layer_that_cannot_be_exact_is_refused_and_leaves_nothing(plain, tmp_path, layer):
    with pytest.raises(graphspool.Error, match=r"layer 2 .* would not be exact"):
        layerwise(plain[1], [torch.tanh, layer], tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": []}, "empty"),
        ({"layers": [nn.SAGEConv(96, 4, flow="target_to_source")]}, "outgoing edges"),
        ({"layers": [lambda x, edges: x.sum(0)[:1]]}, "a row for each node"),
        ({"x": "feat"}, "'x'"),
        ({"x": np.zeros((5, 2))}, "3000"),
        ({"edge_columns": ["weight"]}, "edge_weight"),
        ({"dtype": "int8"}, "float"),
    ],
)
def test_bad_arguments(plain, tmp_path, options, message):
    with pytest.raises(graphspool.Error, match=message):
        layerwise(plain[1], **{"layers": [torch.relu], "out": tmp_path / "out", **options})


def test_a_folder_in_use_is_kept(plain, tmp_path):
    (tmp_path / "mine").write_text("kept")
    with pytest.raises(FileExistsError):
        layerwise(plain[1], [torch.relu], tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_typed_graph_with_edge_columns(tmp_path):
    torch.manual_seed(0)
    data, counts = HeteroData(), {"user": 500, "item": 300, "shop": 4}
    for width, (kind, count) in enumerate(counts.items(), 3):
        data[kind].x = torch.randn(count, width)
    buys, bought = ("user", "buys", "item"), ("item", "bought", "user")
    knows, sells = ("user", "knows", "user"), ("shop", "sells", "item")
    for relation, edges in {buys: 2000, bought: 900, knows: 700, sells: 0}.items():
        ends = [torch.randint(counts[kind], (edges,)) for kind in relation[::2]]
        data[relation].edge_index = torch.stack(ends)
    data[buys].edge_attr = torch.randn(2000, 2)

    def layer(relations):
        convs = {relation: nn.SAGEConv(-1, 6) for relation in relations}
        convs[buys] = nn.GATConv((-1, -1), 6, edge_dim=2, add_self_loops=False)
        return nn.HeteroConv(convs | {knows: nn.GCNConv(-1, 6)})

    first, second = layer([bought, sells]), layer([bought])
    edges = data.edge_index_dict, data.edge_attr_dict
    hidden = {kind: rows.relu() for kind, rows in first(data.x_dict, *edges).items()}
    expected = second(hidden, *edges)
    graph = stored(data, tmp_path, "2MiB")
    out = layerwise(graph, [first, torch.relu, second], tmp_path / "out", edge_columns="edge_attr")
    assert out.keys() == expected.keys() == {"user", "item"}
    for kind in expected:
        assert_equal(out[kind], expected[kind])


@pytest.mark.parametrize("conv", [nn.GCNConv, nn.SAGEConv, nn.GATConv])
def test_cora(shared_data, tmp_path, conv):
    graph = stored(shared_data / "cora", tmp_path, "24MiB")
    x, edges = (
        torch.from_numpy(np.load(shared_data / f"cora/{n}.npy")) for n in ("x", "edge_index")
    )
    first, second = conv(1433, 16), conv(16, 7)
    out = layerwise(graph, [first, torch.nn.ReLU(), second], tmp_path / "out")
    assert_equal(out, second(first(x, edges).relu(), edges))


@pytest.mark.filterwarnings("ignore:.*edges, all in one piece")
def test_acm(shared_data, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet", reason="ACM's features are in Parquet")
    papers = parquet.read_table(shared_data / "acm/nodes/paper.parquet").sort_by("paper_id")
    data = HeteroData()
    data["paper"].x = torch.from_numpy(np.stack(papers["feat"].to_numpy(zero_copy_only=False)))
    for kind, count in {"author": 7167, "subject": 60}.items():
        pairs = np.loadtxt(
            shared_data / f"acm/edges/paper_{kind}.csv", int, delimiter=",", skiprows=1
        )
        data[kind].x = torch.randn(count, 8)
        data["paper", "to", kind].edge_index = torch.from_numpy(pairs.T.copy())
        data[kind, "to", "paper"].edge_index = torch.from_numpy(pairs.T[::-1].copy())

    class One(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.SAGEConv((-1, -1), 16)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index).relu()

    first, second = (nn.to_hetero(One(), data.metadata()) for _ in range(2))
    expected = second(first(data.x_dict, data.edge_index_dict), data.edge_index_dict)
    out = layerwise(stored(data, tmp_path, "256MiB"), [first, second], tmp_path / "out")
    assert out.keys() == expected.keys()
    for kind in expected:
        assert_equal(out[kind], expected[kind])
