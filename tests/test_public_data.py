"""Real data sets import with the counts that their publishers give, and the examples learn."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from stores import named_edges, read_store

import graphspool

pytest.importorskip("pyarrow", reason="needs the `tables` extra")
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    pytest.importorskip("torch_geometric", reason="needs the `pyg` extra")
    monkeypatch.syspath_prepend(EXAMPLES)
    return __import__


def sizes(store):
    nodes = [nodes.count for nodes in store.nodes.values()]
    return nodes, [relation.csc.shape[1] for relation in store.relations.values()]


def load(source, folder, **options):
    graphspool.import_graph(source, folder / source.name, **options)
    return read_store(folder / source.name)


def test_cora_in_both_layouts(shared_data, tmp_path):
    plain, bolt = (load(shared_data / name, tmp_path) for name in ("cora", "graphbolt-cora"))
    assert sizes(plain) == sizes(bolt) == ([2708], [10556])
    np.testing.assert_array_equal(bolt.edge.csc, plain.edge.csc)
    np.testing.assert_array_equal(bolt.node.columns["x"] > 0, plain.node.columns["x"] > 0)
    for name, count in {"train": 140, "val": 500, "test": 1000}.items():
        ids = bolt.node.splits[name]
        assert len(ids) == count
        np.testing.assert_array_equal(bolt.node.columns["y"][ids], plain.node.columns["y"][ids])
    assert bolt.node.extras["link_prediction_test_seeds"].shape == (2110, 2)


def test_ddi(shared_data, tmp_path):
    assert sizes(load(shared_data / "ogbl-ddi", tmp_path)) == ([4267], [2_135_822])


def test_bitcoin_with_and_without_a_header(shared_data, tmp_path):
    folder = shared_data / "bitcoin-otc"
    named = load(folder / "ratings.csv", tmp_path, time="time")
    bare = load(folder / "soc-sign-bitcoinotc.csv.gz", tmp_path, time=4)
    rows = np.loadtxt(folder / "ratings.csv", delimiter=",", skiprows=1)
    for store, rating in ((named, "rating"), (bare, "column3")):
        assert sizes(store) == ([5881], [35_592])
        np.testing.assert_array_equal(np.array(named_edges(store), int), rows[:, :2])
        np.testing.assert_array_equal(store.edge.columns[rating], rows[:, 2])
        np.testing.assert_array_equal(store.edge.columns["time"], rows[:, 3])
    with pytest.raises(graphspool.Error, match="name one file"):
        load(folder, tmp_path)


def test_movielens(shared_data, tmp_path, example):
    folder = shared_data / "movielens-small"
    assert sizes(load(folder / "ratings.csv", tmp_path)) == ([610, 9742 - 18], [100_836])
    assert sizes(load(folder / "tags.csv", tmp_path))[1] == [3683]
    store = example("movielens").make_store(folder, tmp_path)
    assert sizes(read_store(store)) == ([9742, 610], [100_836] * 2)
    assert graphspool.open(store).node_ids([1, 193609], "movie").tolist() == [0, 9741]


def test_acm(shared_data, tmp_path, example):
    store = read_store(example("acm").make_store(shared_data / "acm", tmp_path))
    assert sizes(store) == ([4019, 7167, 60], [13_407, 4019] * 2)
    assert np.bincount(store.node.columns["y"]).tolist() == [1993, 965, 1061]
    assert [len(store.node.splits[name]) for name in ("train", "val", "test")] == [180, 1000, 1000]
    assert {nodes.columns["x"].shape[1] for nodes in store.nodes.values()} == {1902}


def run(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *arguments]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.usefixtures("example")
def test_the_acm_example_learns(shared_data):
    assert run("acm.py", shared_data / "acm", "--epochs", "10")["test_acc"] >= 0.85


@pytest.mark.usefixtures("example")
def test_the_movielens_example_beats_the_mean(shared_data):
    scores = run("movielens.py", shared_data / "movielens-small", "--epochs", "1")
    assert scores["test_rmse"] < 0.9 * scores["mean_rmse"]
