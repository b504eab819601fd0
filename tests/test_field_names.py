"""Columns that have the names of a batch's own fields."""

import numpy as np
import pytest
import torch
from torch_geometric.data import Data

import graphspool
from graphspool._importers import build
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

NODES, EDGES = 30, 100
ALWAYS = ["n_id", "e_id", "input_id", "batch_size", "num_nodes"]
ALWAYS += ["num_sampled_nodes", "num_sampled_edges"]
EDGE_INDEX = np.random.default_rng(0).integers(NODES, size=(2, EDGES))


def imported(folder, columns):
    folder.mkdir()
    for name, values in {"x": np.arange(NODES), "edge_index": EDGE_INDEX, **columns}.items():
        np.save(folder / name, values)
    return folder / "g.gs", graphspool.import_graph(folder, folder / "g.gs")


def assert_same_fields(batches, expected):
    for batch, plain in zip(batches, expected, strict=True):
        for name, value in plain.items():
            assert np.array_equal(batch[name], value), name


@pytest.mark.parametrize("count", [NODES, EDGES])
@pytest.mark.parametrize("released", [False, True])
def test_a_column_with_a_reserved_name_gets_another(
    count, released, tmp_path, monkeypatch, recwarn
):
    if released:
        monkeypatch.setattr(build, "_rename_reserved", lambda spec: None)
    store, notes = imported(tmp_path / "a", dict.fromkeys(ALWAYS, -np.arange(count)))
    plain, _ = imported(tmp_path / "b", {})
    batches, expected = (
        list(NeighborLoader(of, [2], batch_size=8, seed=0)) for of in (store, plain)
    )
    assert_same_fields(batches, expected)
    told = " ".join(str(of.message) for of in recwarn) if released else " ".join(notes)
    for name in ALWAYS:
        assert f"{name}_column" in told
        ids = batches[0].n_id if count == NODES else batches[0].e_id
        assert torch.equal(batches[0][f"{name}_column"], -ids)


@pytest.mark.parametrize("count", [NODES, EDGES])
@pytest.mark.parametrize("mode", [None, "binary", "triplet"])
def test_the_fields_of_some_requests_replace_columns_only_there(count, mode, tmp_path):
    names = ["batch", "seed_time", "src_index", "dst_pos_index", "dst_neg_index", "edge_label"]
    names += ["edge_label_index", "edge_label_time", "edge_label_attr"]
    own = {"time": np.arange(NODES), "edge_attr": np.arange(EDGES)}
    data = Data(torch.arange(NODES), torch.from_numpy(EDGE_INDEX), **own)
    data.update({name: -torch.arange(count) for name in names})
    graphspool.import_graph(data, tmp_path / "g.gs")
    plain, _ = imported(tmp_path / "b", own)
    options = {"time_attr": "time", "batch_size": 16, "seed": 0}
    if mode is None:
        options |= {"input_time": np.arange(NODES)}
    else:
        options |= {"edge_label_time": np.full(EDGES, NODES), "neg_sampling": mode}
    make = NeighborLoader if mode is None else LinkNeighborLoader
    expected = list(make(plain, [2], **options))
    for source in (data, tmp_path / "g.gs"):
        assert_same_fields(make(source, [2], **options), expected)
        numpy = graphspool.Loader(source, [2], edges=mode and np.arange(EDGES), **options)
        assert_same_fields(numpy, expected)
    batch = NeighborLoader(tmp_path / "g.gs", [2])([3])
    assert torch.equal(batch.src_index, -(batch.n_id if count == NODES else batch.e_id))


def test_a_data_object_shows_its_own_ids_as_under_pyg():
    data = Data(x=torch.arange(NODES), edge_index=torch.from_numpy(EDGE_INDEX))
    data.update({"n_id": 100 + data.x, "e_id": -torch.arange(EDGES), "input_id": -data.x})
    data.update({"name": data.x.tolist(), "edge_attr": torch.arange(EDGES)})
    batch = NeighborLoader(data, [2])([3, 4])
    assert torch.equal(batch.n_id, 100 + batch.x) and torch.equal(batch.e_id, -batch.edge_attr)
    assert batch.name == batch.x.tolist() and batch.input_id.tolist() == [3, 4]


def test_derive_refuses_a_reserved_name(tmp_path):
    store, _ = imported(tmp_path / "a", {})
    with pytest.raises(graphspool.Error, match="n_id"):
        graphspool.derive(store, "cast", "x", dtype="float32", name="n_id")
