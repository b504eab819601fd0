"""Each reader makes of a quantised column what it makes of the same values stored as floats."""

import shutil

import numpy as np
import pytest
import torch
from graphs import epochs_of, make_store, typed_arrays
from torch_geometric.nn import GATConv, SAGEConv
from training import arrays, result

import graphspool
from graphspool.inference import layerwise

BUYS = ("user", "to", "item")


def twins(folder, files, columns):
    """A store in which `columns` are quantised, and one that has their values as floats."""
    small = make_store(folder, files, undirected=True)
    for of, name, dtype, bits in columns:
        replace = {"of": of, "name": name, "overwrite": True}
        graphspool.derive(small, "cast", name, dtype=dtype, **replace)
        graphspool.derive(small, "quantize", name, bits=bits, **replace)
    floats = shutil.copytree(small, folder / "floats.gs")
    for of, name, dtype, _ in columns:
        graphspool.derive(floats, "cast", name, dtype=dtype, of=of, name=name, overwrite=True)
    return small, floats


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    files, random = typed_arrays(), np.random.default_rng(3)
    files["user/x"] = random.standard_normal((200, 259))
    files["item/x"] = random.standard_normal((150, 3, 67))
    files["item/x"][::9, 1, 5] = np.nan
    columns = [
        ("user", "x", "float32", 8),
        ("item", "x", "bfloat16", 4),
        ("shop", "x", "float64", 4),
        (BUYS, "edge_attr", "float16", 4),
    ]
    return twins(tmp_path_factory.mktemp("typed"), files, columns)


@pytest.fixture(scope="module")
def untyped(tmp_path_factory):
    return twins(tmp_path_factory.mktemp("untyped"), arrays(), [(None, "x", "float16", 8)])


def nodes(graph, **options):
    return graphspool.Loader(
        graph, [4, 3], nodes=("user", "train"), batch_size=40, seed=1, **options
    )


def links(graph, **options):
    edges = (BUYS, np.arange(60))
    return graphspool.Loader(graph, [3, 3], edges=edges, batch_size=30, seed=1, **options)


@pytest.mark.parametrize("is_folded", [False, True])
@pytest.mark.parametrize(
    ("hot", "plan", "fold"), [(None, None, "max"), (0.2, "direct", "sum"), (0.2, "sweep", "mean")]
)
def test_loaders(typed, hot, plan, fold, is_folded):
    small, fold = graphspool.open(typed[0], hot_fraction=hot), fold if is_folded else None
    for make in (nodes, links):
        assert epochs_of(make(small, plan=plan, fold=fold)) == epochs_of(make(typed[1], fold=fold))


@pytest.mark.parametrize("fold", [None, "mean"])
@pytest.mark.parametrize("topology_only", [False, True])
def test_spools_stay_small(typed, tmp_path, topology_only, fold):
    sizes = []
    for store in typed:
        writer = nodes(graphspool.open(store, hot_fraction=0.2), fold=fold)
        writer.spool(tmp_path / store.name, 2, topology_only=topology_only)
        sizes.append(sum(file.stat().st_size for file in (tmp_path / store.name).iterdir()))
    assert topology_only or sizes[0] < 0.5 * sizes[1]
    assert result("verify", spool := tmp_path / typed[0].name)["ok"]
    assert epochs_of(graphspool.Spool(spool)) == epochs_of(nodes(typed[1], fold=fold))


def test_cold_rows_are_read_small(typed):
    loaders = [nodes(graphspool.open(of, hot_fraction=0), plan="direct") for of in typed]
    assert epochs_of(loaders[0]) == epochs_of(loaders[1])
    small, floats = (loader.stats()["bytes_read"] for loader in loaders)
    assert 0 < small < 0.5 * floats


@pytest.mark.parametrize("fold", [None, "mean"])
def test_rows_that_stay_on_the_device(untyped, tmp_path, fold):
    options = {"device": "cpu", "device_memory": "4KiB", "dtype": torch.float32}
    request = {"fanout": [4, 3], "nodes": "train", "batch_size": 99, "seed": 1, "fold": fold}
    graphspool.Loader(untyped[0], **request).spool(tmp_path / "spool")
    expected = [
        of.x.astype(np.float32).tobytes() for of in graphspool.Loader(untyped[1], **request)
    ]
    live = graphspool.Loader(untyped[0], **request, **options)
    for loader in (live, graphspool.Spool(tmp_path / "spool", **options)):
        assert [batch.x.numpy().tobytes() for batch in loader] == expected
        assert loader.stats()["device_rows"] > 0


@pytest.mark.parametrize("kind", [SAGEConv, GATConv])
def test_layerwise(untyped, tmp_path, kind):
    layers = [kind(8, 5)]
    small, floats = (layerwise(graphspool.open(of), layers, tmp_path / of.name) for of in untyped)
    np.testing.assert_allclose(small[:], floats[:], atol=1e-5)


def test_train_and_predict(untyped, tmp_path):
    scores = []
    for store in untyped:
        run, out = tmp_path / store.stem, tmp_path / f"{store.stem}.npy"
        result("train", store, "--hidden", 8, "--epochs", 1, "--out", run)
        result("predict", store, "--run", run, out, "--output", "scores")
        scores.append(np.load(out))
    assert np.array_equal(*scores)
