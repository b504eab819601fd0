"""Jobs over the whole graph hide the edges that a loader hides."""

import warnings

import numpy as np
import pytest
import torch
from torch_geometric import nn
from torch_geometric.data import Data
from training import arrays, command, result, store

import graphspool
from graphspool.inference import layerwise

NODES, EDGES = 120, 900
KNOWS, BUYS = "user___knows___user", "user___buys___item"


def files(masks=False, reverse=None):
    """Small enough for many repeated edges, loops, and edges that have their twin."""
    rng = np.random.default_rng(0)
    made = {f"{kind}/x": rng.standard_normal((NODES, 3)) for kind in ("user", "item")}
    for name in (KNOWS, BUYS):
        made[f"{name}/edge_index"] = rng.integers(NODES, size=(2, EDGES)) // [[3], [2]]
        made[f"{name}/weight"] = rng.random(EDGES) + 0.1
        part = rng.integers(8, size=EDGES)
        for number, split in enumerate(("val", "test")):
            chosen = part == number
            ids = rng.permutation(np.flatnonzero(chosen))
            made[f"{name}/{split}_{'mask' if masks else 'idx'}"] = chosen if masks else ids
    if reverse:
        flipped = made[f"{BUYS}/edge_index"][::-1, rng.permutation(EDGES)]
        made[f"item___{reverse}___user/edge_index"] = flipped
    return made


def loader_edges(graph, relation, held_out):
    """The sources, destinations and ids of the edges that a loader may sample."""
    ids = (relation[2], np.arange(NODES))
    (batch,) = graphspool.Loader(graph, [-1], nodes=ids, batch_size=NODES, held_out=held_out)
    src, dst = batch[relation]["edge_index"]
    return batch[relation[0]]["n_id"][src], batch[relation[2]]["n_id"][dst], batch[relation]["e_id"]


def sums(x, src, dst, weights=1.0):
    out = np.zeros((NODES, x.shape[1]))
    np.add.at(out, dst, x[src] * np.reshape(weights, (-1, 1)))
    return out


def check_layerwise(graph, held_out, folder):
    for at, relation in enumerate(graph.relations):
        source, _, target = relation
        weighted = "weight" in graph.columns(relation)

        def layer(x, edges, *weights, relation=relation, source=source, target=target):
            messages = x[source][edges[relation][0]]
            messages = messages * weights[0][relation][:, None] if weights else messages
            return {target: torch.zeros_like(x[target]).index_add(0, edges[relation][1], messages)}

        options = {"relations": [relation], "edge_columns": ["weight"] * weighted}
        out = layerwise(graph, [layer], folder / f"out{at}", held_out=held_out, **options)
        src, dst, ids = loader_edges(graph, relation, held_out)
        assert 0 < len(src) < len(loader_edges(graph, relation, [])[0])
        weights = graph.column("weight", relation)[ids] if weighted else 1.0
        expected = sums(graph.column("x", source)[:], src, dst, weights)
        np.testing.assert_allclose(out[target][:], expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore:no edge points into")
@pytest.mark.parametrize(
    ("made", "undirected", "held_out"),
    [
        (files(), False, ["val", "test"]),
        (files(), True, "test"),
        (files(masks=True), True, ["val", "test"]),
        (files(reverse="rev_buys"), False, ["val"]),
        (files(reverse="sold_to"), True, ["val", "test"]),
    ],
)
def test_stored_splits(tmp_path, made, undirected, held_out):
    path = store(tmp_path, made, undirected)
    graph = graphspool.open(path)
    check_layerwise(graph, held_out, tmp_path)
    for relation in graph.relations:
        src, dst, _ = loader_edges(graph, relation, held_out)
        sides = {relation[0]: (relation[2], dst, src), relation[2]: (relation[0], src, dst)}
        for owner, (other, starts, ends) in sides.items():
            options = {"of": owner, "over": relation, "name": "m", "overwrite": True}
            graphspool.derive(path, "mean", "x", held_out=held_out, **options)
            degrees = np.bincount(ends, minlength=NODES).clip(1)[:, None]
            expected = sums(graph.column("x", other)[:], starts, ends) / degrees
            np.testing.assert_allclose(graphspool.open(path).column("m", owner)[:], expected)


@pytest.mark.parametrize("merged", [False, True])
def test_splits_made_by_split_edges(tmp_path, merged):
    left_out = ("_idx", "weight") if merged else "_idx"
    made = {name: array for name, array in files().items() if not name.endswith(left_out)}
    graph = graphspool.open(store(tmp_path, made))
    by_time = {} if merged else {"time_attr": "weight"}
    check_layerwise(graph.split_edges(["knows", "buys"], **by_time), ["val", "test"], tmp_path)


@pytest.mark.parametrize("weighted", [False, True])
def test_gcn_counts_no_held_out_edge_in_its_degrees(tmp_path, weighted):
    torch.manual_seed(0)
    edges = torch.cat([torch.randint(400, (2, 3000)), torch.randint(50, (200,)).repeat(2, 1)], 1)
    mask, weights = torch.rand(3200) < 0.3, torch.rand(3200) + 0.1
    data = Data(x=torch.randn(400, 64), edge_index=edges, edge_weight=weights, test_mask=mask)
    pairs = list(map(tuple, edges.T.tolist()))
    twins = {pair[::-1] for pair, hidden in zip(pairs, mask, strict=True) if hidden}
    kept = ~mask & torch.tensor([pair not in twins for pair in pairs])
    conv, graph = nn.GCNConv(64, 4), graphspool.open(data, memory="1MiB")
    columns = ["edge_weight"] * weighted
    out = layerwise(graph, [conv], tmp_path / "out", held_out=["test"], edge_columns=columns)
    expected = conv(data.x, edges[:, kept], weights[kept] if weighted else None)
    np.testing.assert_allclose(out[:], expected.detach(), atol=1e-5)


def test_more_hidden_pairs_than_the_budget_sorts_at_once(tmp_path):
    rng = np.random.default_rng(0)
    src, dst = edges = rng.integers(2000, size=(2, 900_000))
    x, mask = rng.random((2000, 1)), rng.random(900_000) < 0.7
    made = {"n/x": x, "n___to___n/edge_index": edges, "n___to___n/val_mask": mask}
    path = store(tmp_path, made, undirected=False)
    graphspool.derive(path, "sum", "x", held_out=["val"], memory="32MiB")
    kept = ~mask & ~np.isin(dst * 2000 + src, (src * 2000 + dst)[mask], kind="table")
    expected = np.bincount(dst[kept], x[src[kept], 0], 2000)
    np.testing.assert_allclose(graphspool.open(path).column("x_sum")[:, 0], expected)


def test_the_default_hides_nothing_and_warns(tmp_path):
    made = files()
    path = store(tmp_path, made, undirected=False)
    expected = sums(made["user/x"], *made[f"{KNOWS}/edge_index"])
    conv = nn.HeteroConv({("user", "knows", "user"): nn.SimpleConv()})

    def run(name, **options):
        graphspool.derive(path, "sum", "x", of="user", over="knows", name=name, **options)
        out = layerwise(path, [conv], tmp_path / name, **options)
        np.testing.assert_allclose(graphspool.open(path).column(name)[:], expected)
        np.testing.assert_allclose(out["user"][:], expected, atol=1e-4)

    with pytest.warns(UserWarning, match="held_out=") as caught:
        run("warned")
    assert [each.filename for each in caught] == [__file__] * 2
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        run("silent", held_out=[])
    with pytest.raises(graphspool.Error, match="unknown edge split 'dev'"):
        run("unknown", held_out=["dev"])
    with pytest.raises(graphspool.Error, match="takes no held_out"):
        graphspool.derive(path, "cast", "x", of="user", dtype="float16", held_out=[])


@pytest.mark.filterwarnings("default:this passes messages")
def test_commands(tmp_path):
    made = arrays()
    edges = {"edge_index": made.pop("edge_index"), "test_idx": np.arange(0, 3600, 2)}
    made = {f"n/{name}": array for name, array in made.items()}
    path = store(tmp_path, made | {f"n___to___n/{name}": of for name, of in edges.items()})
    assert result("derive", path, "mean", "x", "--held-out", "test")["held_out"] == ["test"]
    result("train", path, "--epochs", 1, "--hidden", 8, "--no-fold", "--out", tmp_path / "run")

    def predict(*options):
        out, run = tmp_path / "scores.npy", ("--run", tmp_path / "run", "--output", "scores")
        status, _, err = command("predict", path, out, "--overwrite", *run, *options)
        assert status == 0, err
        return np.load(out), "--held-out test" in err

    hidden, whole = (predict("--fanout", "all,all", *of)[0] for of in ([], ["--held-out", "none"]))
    assert np.abs(hidden - whole).max() > 1e-2
    for options, expected in [(["--held-out", "test"], hidden), (["--held-out", "none"], whole)]:
        scores, warned = predict("--exact", *options)
        np.testing.assert_allclose(scores, expected, atol=1e-5)
        assert not warned
    scores, warned = predict("--exact")
    np.testing.assert_allclose(scores, whole, atol=1e-5)
    assert warned
