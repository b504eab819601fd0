"""Each limit of docs/limits.md is refused, and where that is cheap, met."""

import os
import shutil

import numpy as np
import pytest
import torch
from graphs import make_store, random_arrays
from torch_geometric.data import Data
from training import refusal

import graphspool

LOOPS = np.array([[0, 1], [0, 1]])
MIB = 1 << 20


def refused(words):
    return pytest.raises(graphspool.Error, match=words)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return make_store(tmp_path_factory.mktemp("limits"), random_arrays())


def test_an_npy_header(tmp_path):
    def array(length):
        text = b"{'descr': '|u1', 'fortran_order': False, 'shape': (2,)}".ljust(length - 1) + b"\n"
        start = b"\x93NUMPY\2\0" + length.to_bytes(4, "little")
        (tmp_path / "a.npy").write_bytes(start + text + b"\7\6")
        return graphspool.Array(tmp_path / "a.npy")

    assert array(65_536)[:].tolist() == [7, 6]
    with refused(r"a\.npy.*limit of 65,536 bytes"):
        array(65_537)


@pytest.mark.parametrize("opener", [graphspool.open, graphspool.Spool])
def test_a_manifest(store, tmp_path, opener):
    path = shutil.copytree(store, tmp_path / "copy")
    os.truncate(path / "manifest.json", 256 * MIB + 1)
    with refused(r"manifest\.json: larger than 256MiB"):
        opener(path)


def test_a_row_at_the_limit_is_loaded(tmp_path):
    x = np.arange(8 * MIB, dtype=np.int32).reshape(2, -1)
    path = make_store(tmp_path, {"edge_index": LOOPS, "x": x}, copy=False)
    for hot_fraction in (0, None):
        graph = graphspool.open(path, hot_fraction=hot_fraction)
        (batch,) = graphspool.Loader(graph, [1], nodes=[1, 0])
        assert np.array_equal(batch.x, x[::-1])


def test_a_row_past_the_limit(tmp_path):
    x = np.ones((2, 16 * MIB + 1), np.uint8)
    with refused(r"x\.npy: a row .* 16,777,217 bytes, and the limit is 16"):
        make_store(tmp_path, {"edge_index": LOOPS, "x": x})
    assert not (tmp_path / "graph.gs").exists()
    assert graphspool.Array(tmp_path / "source/x.npy")[1].all()
    data = Data(x=torch.from_numpy(x), edge_index=torch.from_numpy(LOOPS))
    with refused("column 'x': a row .* the limit is 16"):
        graphspool.Loader(data, [1])
    assert len(list(graphspool.Loader(data, [1], columns=[]))) == 1


@pytest.mark.skipif(np.__version__.startswith("1."), reason="numpy 1 has the same limit")
def test_dimensions(tmp_path):
    path = make_store(tmp_path / "a", {"edge_index": LOOPS, "x": np.ones([2] + [1] * 31)})
    assert next(iter(graphspool.Loader(path, [1]))).x.ndim == 32
    with refused("33 dimensions, and the limit is 32"):
        make_store(tmp_path / "b", {"edge_index": LOOPS, "x": np.ones([2] + [1] * 32)})


def test_nodes_of_one_type(tmp_path):
    with refused(r"edge_index\.npy.*4294967295"):
        make_store(tmp_path, {"edge_index": np.array([[0, 1, 2], [1, 2, 2**32 - 1]])})
    data = Data(edge_index=torch.from_numpy(LOOPS), num_nodes=2**32)
    with refused("the limit is 4294967295"):
        graphspool.import_graph(data, tmp_path / "graph.gs")


def test_hops(store):
    assert len(graphspool.Loader(store, [1] * 64)([0]).blocks()) == 64
    with refused("65 hops .* the limit is 64"):
        graphspool.Loader(store, [1] * 65)


@pytest.mark.parametrize("negatives", [("binary", 2**19), ("triplet", 2**20)])
def test_seeds_in_a_batch(store, negatives):
    with refused("1,073,743,872 seed nodes.* the limit is 1,073,741,824"):
        graphspool.Loader(store, [1], edges=np.arange(1024), neg_sampling=negatives)


def test_edges_in_a_batch(store):
    with refused("the limit is 2,147,483,648"):
        graphspool.Loader(store, [2, 2**23], replace=True)
    # Without replacement, the graph bounds them.
    assert len(graphspool.Loader(store, [2**31 - 1], batch_size=2**40)(range(300)).e_id) == 2000


def test_batches_in_a_spool(store, tmp_path):
    loader = graphspool.Loader(store, [1], batch_size=1)
    with refused("limit is 2,000,000"):
        loader.spool(tmp_path / "s", 2**31)
    with refused("1000200 batches are too many"):
        loader.spool(tmp_path / "s", 3334)
    assert not list(tmp_path.iterdir())


def test_threads(store):
    with refused("threads must be .* to 1024"):
        graphspool.open(store, threads=1025)


@pytest.mark.parametrize(
    ("cells", "key", "words"),
    [
        (lambda: ["a" * (40 * MIB)], "label", "16"),
        (lambda: ["a" * 65_536], "id", "too long for an id"),
        (lambda: (f"n{at}" for at in range(4097)), "categories", "4,096"),
        (lambda: (f"n{at}" for at in range(262_145)), "label", "262,144"),
    ],
    ids=["line", "id", "categories", "classes"],
)
def test_tables(tmp_path, cells, key, words):
    rows = "".join(f"{at},{cell}\n" for at, cell in enumerate(["first", *cells()]))
    (tmp_path / "nodes.csv").write_text(f"number,cell\n{rows}")
    (tmp_path / "edges.csv").write_text("source,target\n0,0\n")
    toml = f'[nodes]\nfile = "nodes.csv"\n{key} = "cell"\n[edges]\nfile = "edges.csv"\n'
    (tmp_path / "graph.toml").write_text(toml)
    with refused(rf"nodes\.csv.*\b{words}"):
        graphspool.import_graph(tmp_path, tmp_path / "graph.gs")


def test_training(tmp_path):
    many = {"edge_index": LOOPS, "x": np.ones((2, 1)), "y": np.array([0, 2**20])}
    many["train_idx"] = np.arange(2)
    assert "limit is 1,048,576" in refusal("train", make_store(tmp_path / "a", many))
    bare = {"edge_index": LOOPS, "y": np.arange(1_000_001) % 2, "train_idx": np.arange(2)}
    assert "over 1,000,000" in refusal("train", make_store(tmp_path / "b", bare))
