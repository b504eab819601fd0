"""Models on folded batches: PyG's layers, `check_fold`, `sparse_layers` and `train`."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from graphs import random_arrays
from shop_graph import NODES, Shop
from test_folding import REQUESTS
from torch_geometric import nn
from torch_geometric.data import Data
from training import arrays, refusal, result, store, typed_arrays

import graphspool
from graphspool._training import runs
from graphspool._training.batches import inputs, loader_arguments
from graphspool._training.classifier_spec import describe
from graphspool._training.models import Network
from graphspool._training.settings import LARGE
from graphspool.lightning import DataModule
from graphspool.pyg import LinkNeighborLoader, NeighborLoader, sparse_layers

pytestmark = pytest.mark.filterwarnings("ignore:no edge points into")

LAYERS = [
    ("mean", lambda: nn.SAGEConv(3, 3)),
    ("sum", lambda: nn.GINConv(nn.MLP([3, 5, 3], norm=None), train_eps=True)),
    ("max", lambda: nn.SAGEConv(3, 3, aggr="max")),
    ("sum", lambda: nn.GraphConv(3, 3)),
]


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return Shop("undirected", tmp_path_factory.mktemp("shop"))


@pytest.fixture(scope="module")
def data():
    found = random_arrays(width=8)
    return Data(**{name: torch.from_numpy(found[name]) for name in ("x", "y", "edge_index")})


def outputs_and_gradients(model, forward, batch):
    model.zero_grad()
    out = forward(batch)
    out.sin().sum().backward()
    return out.detach(), [of.grad if of.grad is not None else 0 * of for of in model.parameters()]


@pytest.mark.parametrize(("at", "asked"), list(enumerate(REQUESTS)))
def test_outputs_and_gradients_are_those_of_plain_batches(shop, at, asked):
    torch.manual_seed(at)
    (fanout, request), (reduction, layer) = asked, LAYERS[at % len(LAYERS)]
    convs = torch.nn.ModuleList(
        nn.HeteroConv({relation: layer() for relation in shop.edges}) for _ in fanout
    )

    def seeds(batch, x):
        return torch.cat([x[kind][: batch[kind].num_sampled_nodes[0]] for kind in NODES])

    def whole(batch):
        x = batch.x_dict
        for conv in convs:
            x = {kind: rows.tanh() for kind, rows in conv(x, batch.edge_index_dict).items()}
        return seeds(batch, x)

    def sparse(batch):
        x = batch.x_dict
        for conv, matrices in zip(convs, sparse_layers(batch), strict=True):
            out = dict.fromkeys(NODES, 0)
            for (src, name, dst), adj in matrices.items():
                own = conv.convs[src, name, dst]
                out[dst] = out[dst] + own((x[src], x[dst][: adj.size(0)]), adj)
            x = {kind: rows.tanh() for kind, rows in out.items()}
        return seeds(batch, x)

    options = {key: value for key, value in request.items() if key not in ("nodes", "edges")}
    kind = NeighborLoader if "nodes" in request else LinkNeighborLoader
    chosen = request.get("nodes", request.get("edges"))
    plain, folded = (
        next(iter(kind(shop.graph, fanout, chosen, batch_size=16, seed=0, fold=fold, **options)))
        for fold in (None, reduction)
    )
    calls = [sparse] if request.get("layers") else [whole, sparse]
    expected = outputs_and_gradients(convs, calls[0], plain)
    for call in calls:
        found = outputs_and_gradients(convs, call, folded)
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_sparse_layers_follow_the_blocks(data):
    for layers in (False, True):
        options = {"batch_size": 20, "seed": 0, "layers": layers, "replace": True}
        batch = next(iter(NeighborLoader(data, [3, 2, 2], **options))).clone().to("cpu")
        blocks = next(iter(graphspool.Loader(data, [3, 2, 2], **options))).blocks()
        for adj, block in zip(sparse_layers(batch), blocks, strict=True):
            dense = np.zeros((*block.num_dst.values(), *block.num_src.values()))
            np.add.at(dense, tuple(*block.edge_index.values())[::-1], 1)
            assert adj.layout == torch.sparse_csr
            assert np.array_equal(adj @ torch.eye(adj.size(1)), dense)
    batch.edge_index = batch.edge_index[:, 1:]
    for wrong, words in [(batch, "as it was sampled"), (data, "num_sampled"), (None, "a Data")]:
        with pytest.raises(graphspool.Error, match=words):
            sparse_layers(wrong)


def on_seeds(model):
    return lambda batch: model(batch.x.float(), batch.edge_index)[: batch.batch_size]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_check_fold_tells_right_models_from_wrong_ones(data, dtype):
    torch.manual_seed(0)
    data = Data(x=data.x.to(dtype), edge_index=data.edge_index)
    loader = NeighborLoader(data, [4, 4], batch_size=50, fold="mean")
    state = loader.state_dict()
    assert loader.check_fold(on_seeds(nn.GraphSAGE(8, 8, 2))) < 100 * torch.finfo(dtype).eps
    assert (loader.state_dict(), loader.stats()["batches"]) == (state, 0)
    for wrong in [
        nn.GAT(8, 8, 2),
        nn.GCN(8, 8, 2),
        nn.Sequential("x, e", [(nn.SAGEConv(8, 8), "x, e -> x"), (nn.GCNConv(8, 8), "x, e -> x")]),
        nn.GraphSAGE(8, 8, 2, aggr="max"),
        nn.GraphSAGE(8, 8, 2, project=True),
        nn.GraphSAGE(8, 8, 2, norm="batch"),
    ]:
        with pytest.raises(graphspool.Error, match=r"differ by up to.*attention"):
            loader.check_fold(on_seeds(wrong))


def test_check_fold_says_what_is_wrong_with_the_call(data):
    loader = NeighborLoader(data, [4, 4], batch_size=50, fold="mean", device="cpu")
    model, table = nn.GraphSAGE(8, 8, 2, dropout=0.5), torch.nn.Embedding(300, 8)
    for forward, words in [
        (on_seeds(model), r"model\.eval\(\)"),
        (lambda batch: model(batch.x, batch.edge_index), "batch_size"),
        (lambda batch: table(batch.n_id)[:50], "n_id and e_id are -1"),
        (lambda batch: batch.x[:50] * torch.nan, "no finite number"),
        (lambda batch: None, "Return the seeds' outputs"),
    ]:
        with pytest.raises(graphspool.Error, match=words):
            loader.check_fold(forward)
    assert loader.check_fold(lambda batch: {"out": [on_seeds(model.eval())(batch)]}) < 1e-5
    with pytest.raises(graphspool.Error, match="does not fold"):
        NeighborLoader(data, [2]).check_fold(on_seeds(model))


def test_a_data_module_folds_every_stage(data):
    module = DataModule(data, [2, 2], train=[0, 1], val=[2, 3], fold="mean")
    for loader in (module.train_dataloader(), module.val_dataloader()):
        assert next(iter(loader)).n_id[-1] == -1


@pytest.mark.parametrize("model", ["sage", "rsage"])
def test_the_built_in_models_change_only_by_rounding(model, tmp_path):
    """With no relation among papers, sage takes one mean across all the others."""
    files = typed_arrays() | {"paper___cites___paper/edge_index": None}
    rng = np.random.default_rng(0)
    files["paper/x"] = files["paper/x"].astype(np.float32)
    files["author/x"] = rng.standard_normal((200, 5), np.float32)
    graph = graphspool.open(store(tmp_path, files))
    task = describe(graph, model, "paper", "y", 4, None)
    settings = replace(LARGE, model=model, hidden=8, dropout=0.0)
    network = Network(task, settings)
    plain, folded = (
        next(iter(NeighborLoader(graph, **loader_arguments(graph, task, of, np.arange(40), True))))
        for of in (settings, replace(settings, fold=True))
    )
    assert folded["paper"].n_id[-1] == -1
    found = (
        outputs_and_gradients(network, lambda batch: network(*inputs(batch, task)), of)
        for of in (plain, folded)
    )
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-3)


def test_train_folds_where_it_can_and_predict_follows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files, folds = arrays(120), []
    path = store(tmp_path, files | {"counts": (files["x"] > 0).astype(np.int8)})
    start = NeighborLoader.__init__

    def spy(self, *args, **kwargs):
        folds.append(kwargs["fold"])
        start(self, *args, **kwargs)

    monkeypatch.setattr(NeighborLoader, "__init__", spy)
    quick = ["--hidden", 8, "--epochs", 1, "--accelerator", "cpu"]
    for out, options in {
        "folded": [],
        "asked": ["--no-fold"],
        "attention": ["--model", "gat"],
        "integers": ["--features", "counts"],
        "learnt": ["--features", ""],
    }.items():
        folds.clear()
        done, is_folded = result("train", path, *quick, "--out", out, *options), out == "folded"
        assert done["fold"] is runs.load(tmp_path / out, runs.BEST).settings.fold is is_folded
        again = result("predict", path, f"{out}.npy", "--run", out, "--split", "test")
        assert again["acc"] == done["test_acc"]
        assert set(folds) == {"mean" if is_folded else None}
    assert "Leave --no-fold out" in refusal("train", path, "--resume", "folded", "--no-fold")
    assert result("train", path, "--resume", "asked", "--epochs", 2)["fold"] is False
