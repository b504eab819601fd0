"""The layers that `layerwise` computes as sparse products, against PyG's forward pass."""

import shutil
import threading

import numpy as np
import pytest
import torch
from graphs import make_store
from products import SHAPES, random_graph, shaped
from torch_geometric import nn
from torch_geometric.data import HeteroData

import graphspool
from graphspool._graph import inner_graph
from graphspool._torch.inference import folder, passes, pieces
from graphspool.inference import layerwise

WIDTH = 20
#: Each is made from the width of its output, and says whether it takes weights.
LAYERS = {
    "sage": (lambda out: nn.SAGEConv(WIDTH, out), False),
    "sage sum": (lambda out: nn.SAGEConv(-1, out, "sum", True, False, bias=False), False),
    "sage project": (lambda out: nn.SAGEConv(WIDTH, out, project=True), False),
    "gcn": (lambda out: nn.GCNConv(WIDTH, out, cached=True), True),
    "gcn improved": (lambda out: nn.GCNConv(WIDTH, out, improved=True), True),
    "gcn no loops": (lambda out: nn.GCNConv(WIDTH, out, add_self_loops=False), True),
    "gcn plain": (lambda out: nn.GCNConv(WIDTH, out, normalize=False), True),
    "graph": (lambda out: nn.GraphConv(WIDTH, out), True),
    "graph mean": (lambda out: nn.GraphConv(WIDTH, out, "mean"), True),
    "gin": (lambda out: nn.GINConv(torch.nn.Linear(WIDTH, out), eps=0.3), False),
    "light": (lambda out: nn.LGConv(normalize=out < WIDTH), True),
    "simple": (lambda out: nn.SGConv(WIDTH, out, K=2, add_self_loops=out < WIDTH), True),
}


@pytest.fixture(autouse=True)
def no_pieces(monkeypatch, request):
    if "pieces" not in request.node.name:
        monkeypatch.delattr(pieces.Pieces, "of_type")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    arrays = random_graph(0, width=WIDTH)
    store = make_store(tmp_path_factory.mktemp("plain"), arrays)
    return store, *(torch.from_numpy(arrays[of]) for of in ("x", "edge_index", "edge_weight"))


def randomised(module):
    with torch.no_grad():
        for weights in module.parameters():
            if not torch.nn.parameter.is_lazy(weights):
                weights.normal_(0, 0.3)
    return module


def assert_equal(array, tensor):
    np.testing.assert_allclose(array[:], tensor.detach(), 1e-4, 1e-5 * tensor.abs().max().item())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("name", LAYERS)
def test_each_known_layer_in_each_shape(plain, tmp_path, name, shape):
    """Over the shapes, each layer is narrowing and widening, with and without weights."""
    (store, x, edges, weights), (make, takes_weights) = plain, LAYERS[name]
    turn = list(SHAPES).index(shape) + list(LAYERS).index(name)
    torch.manual_seed(turn)
    conv, given = randomised(make([7, 23][turn % 2])), [weights] * (takes_weights and turn % 3 > 0)
    with shaped(shape):
        columns = ["edge_weight"] * len(given)
        out = layerwise(
            graphspool.open(store, "1MiB"), [conv], tmp_path / "out", edge_columns=columns
        )
    assert "forward" not in vars(conv)
    assert_equal(out, conv(x, edges, *given))


def test_known_layers_inside_a_function(plain, tmp_path):
    store, x, edges, weights = plain
    encode, first, second = torch.nn.Linear(WIDTH, 9), nn.SGConv(9, 4, K=2), nn.GraphConv(WIDTH, 4)

    def layer(x, edges, weights):
        return first(encode(x).relu_(), edges) * second(x, edges, edge_weight=weights) + x[:, :4]

    out = layerwise(store, [layer, torch.tanh], tmp_path / "out", x=x, edge_columns="edge_weight")
    assert_equal(out, layer(x, edges, weights).tanh())


def test_doubles_and_quantised_columns(plain, tmp_path):
    store, conv = shutil.copytree(plain[0], tmp_path / "store"), nn.SAGEConv(WIDTH, 30).double()
    graphspool.derive(store, "quantize", "x")
    x = torch.from_numpy(graphspool.open(store).column("x_int8")[:]).double()
    out = layerwise(store, [conv], tmp_path / "out", x="x_int8")
    np.testing.assert_allclose(out[:], conv(x, plain[2]).detach(), 1e-12, 1e-12)


@pytest.mark.parametrize("shape", ["whole", "copied slices", "copied tiles"])
def test_typed_wrappers(tmp_path, shape):
    torch.manual_seed(0)
    data, counts = HeteroData(), {"user": 300, "item": 200, "shop": 3}
    for kind, count in counts.items():
        data[kind].x = torch.randn(count, 12)
    pairs = [
        ("user", "item"),
        ("item", "user"),
        ("user", "user"),
        ("shop", "item"),
        ("user", "shop"),
    ]
    for (src, dst), edges in zip(pairs, [900, 700, 500, 0, 400], strict=True):
        ends = [torch.randint(counts[kind], (edges,)) for kind in (src, dst)]
        data[src, "to", dst].edge_index = torch.stack(ends)

    class One(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.GraphConv((-1, -1), 5, "mean")

        def forward(self, x, edge_index):
            return self.conv(x, edge_index).relu()

    convs = {relation: nn.SAGEConv((-1, -1), 16) for relation in data.edge_types}
    first = nn.HeteroConv(convs | {("user", "to", "user"): nn.GCNConv(12, 16)}, "max")
    second, edges = nn.to_hetero(One(), data.metadata()), data.edge_index_dict
    with shaped(shape):
        out = layerwise(data, [first, second], tmp_path / "out")
    for kind, rows in second(first(data.x_dict, edges), edges).items():
        assert_equal(out[kind], rows)


@pytest.mark.parametrize("change", ["hook", "message hook", "max", "edges", "in place"])
def test_a_known_layer_that_does_more_gets_pieces(plain, tmp_path, change):
    store, x, edges, _ = plain
    layer = conv = nn.GINConv(torch.nn.Identity(), aggr="max" if change == "max" else "sum")
    if change == "hook":
        conv.register_forward_hook(lambda _, given, out: out + nn.SimpleConv("max")(*given))
    if change == "message hook":
        conv.register_message_forward_hook(lambda _, given, out: out.relu())
    if change == "edges":
        layer = lambda x, edges: conv(x, edges[:, edges[0] != edges[1]])  # noqa: E731
    if change == "in place":
        layer = lambda x, edges: conv(x.relu_(), edges)  # noqa: E731
    assert_equal(layerwise(store, [layer], tmp_path / "out"), layer(x.clone(), edges))


def test_two_hops_in_one_function_are_refused_in_pieces_too(plain, tmp_path):
    conv = nn.LGConv()
    with pytest.raises(graphspool.Error, match="would not be exact"):
        layerwise(plain[0], [lambda x, edges: conv(conv(x, edges), edges)], tmp_path / "out")


def test_a_hub_too_large_for_the_loader_is_one_of_the_pieces(tmp_path):
    rng = np.random.default_rng(0)
    edges = np.concatenate(
        [rng.integers(900, size=(2, 3000)), rng.integers([[900], [1]], size=(2, 30_000))], 1
    )
    x, conv = torch.randn(900, 16), nn.GATConv(16, 3)
    graph = graphspool.open(make_store(tmp_path, {"x": x.numpy(), "edge_index": edges}), "2MiB")
    with pytest.warns(UserWarning, match="node 0 has 30,0.. edges, all in one piece"):
        out = layerwise(graph, [conv], tmp_path / "out")
    assert_equal(out, conv(x, torch.from_numpy(edges)))


@pytest.mark.parametrize("change", [None, "first", "second", "edges", "file", "own code"])
def test_a_killed_call_goes_on_where_the_work_is_the_same(plain, tmp_path, monkeypatch, change):
    store, x, edges, weights = plain
    convs = [nn.GCNConv(WIDTH, 6), nn.GraphConv(6, 6), nn.SAGEConv(6, 3)]
    between = (lambda x: x.relu()) if change == "own code" else torch.nn.ReLU()
    layers, work, computed = [convs[0], between, *convs[1:]], tmp_path / "out.partial", []
    write = passes.Pass.write

    def write_and_note(step, *arguments):
        write(step, *arguments)
        computed.append(int(step.name[-1]))
        if computed == [1, 2, 3]:
            raise KeyboardInterrupt

    monkeypatch.setattr(passes.Pass, "write", write_and_note)
    with monkeypatch.context() as killed, pytest.raises(KeyboardInterrupt):
        # A kill gives it no time to tidy up.
        killed.setattr(folder.shutil, "rmtree", lambda *_, **__: None)
        layerwise(store, layers, tmp_path / "out")
    with pytest.raises(graphspool.Error, match="tset"):  # a slip in the next call loses nothing
        layerwise(store, layers, tmp_path / "out", held_out=["tset"])
    if change in ("first", "second"):
        randomised(convs[change == "second"])
    if change == "file":
        np.save(work / "layer2.npy", np.zeros((len(x), 6), np.float32))
    given = [weights] * (change == "edges")
    out = layerwise(store, layers, tmp_path / "out", edge_columns=["edge_weight"] * len(given))
    assert computed[3] == {None: 3, "second": 2, "file": 2}.get(change, 1)
    assert_equal(out, convs[2](convs[1](convs[0](x, edges, *given).relu(), edges, *given), edges))
    left = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*"))
    assert left == ["out", "out/layer1.npy", "out/layer2.npy", "out/layer3.npy"]


def test_a_folder_that_is_being_written_or_is_the_users_is_kept(plain, tmp_path):
    with (
        folder.work_folder(tmp_path / "out", False),
        pytest.raises(FileExistsError, match="another"),
    ):
        layerwise(plain[0], [torch.relu], tmp_path / "out")
    (tmp_path / "new.partial").mkdir()
    (tmp_path / "new.partial/mine").touch()
    with pytest.raises(FileExistsError, match="in the way"):
        layerwise(plain[0], [torch.relu], tmp_path / "new")
    assert (tmp_path / "new.partial/mine").exists()


@pytest.mark.parametrize("made", ["before", "by the layer", "by another thread"])
def test_a_pass_that_starts_beside_pieces_is_inside_the_budget(tmp_path, made):
    """Two batches in flight take 8 MB."""
    rng = np.random.default_rng(0)
    arrays = {
        "x": rng.random((2000, 500), np.float32),
        "edge_index": rng.integers(2000, size=(2, 50)),
    }
    graph = graphspool.open(make_store(tmp_path, arrays), "40MiB", tmp_path / "scratch")
    engine, conv, free, served = inner_graph(graph).store.engine, nn.SimpleConv("max"), [], []
    early = graphspool.Loader(graph, [1], batch_size=2000) if made == "before" else None

    def free_bytes():
        return engine.tenant(0, 1 << 30).bytes

    def use_loader():
        served.extend(early or graphspool.Loader(graph, [1], batch_size=2000))

    def layer(x, edges):
        if not free and free_bytes() < 20 << 20:
            free.append(free_bytes())
            if made == "before":
                use_loader()
            elif made == "by the layer":
                with pytest.raises(graphspool.BudgetError, match="before that starts"):
                    use_loader()
            else:
                thread.start()
                thread.join(0.3)
                assert not served
        return conv(x[:, :2], edges)

    thread = threading.Thread(target=use_loader)
    layerwise(graph, [layer], tmp_path / "out")
    if thread.ident:
        thread.join()
    assert (free[0] > 8e6) == (made == "before") and len(served) == (made != "by the layer")
