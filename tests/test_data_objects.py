"""A `Data` that changes under its loaders, and attributes that are not plain arrays."""

import os
import pickle
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
import torch_frame
from torch_geometric.data import Data, HeteroData

import graphspool
from graphspool.pyg import LinkNeighborLoader, NeighborLoader

NODES, EDGES = 300, 2000
BUYS = ("user", "buys", "item")


def graph(nodes=NODES, edges=EDGES, width=6, **attributes):
    torch.manual_seed(0)
    own = {"x": torch.randn(nodes, width), "edge_attr": torch.randn(edges, 2)}
    return Data(edge_index=torch.randint(nodes, (2, edges)), **{**own, **attributes})


def steps(loader, change, at=2):
    """The batches of an epoch in which `change` is called before step `at`."""
    for step, batch in enumerate(loader):
        yield batch
        if step + 1 == at:
            change()


def has_rows(batch, data):
    pairs = ((batch.x, data.x, batch.n_id), (batch.edge_attr, data.edge_attr, batch.e_id))
    return all(
        np.array_equal(np.asarray(rows), np.asarray(whole.tolist())[np.asarray(ids)])
        for rows, whole, ids in pairs
    )


CHANGES = {
    "in place": lambda data: (data.x.add_(1), data.edge_attr.neg_()),
    "through numpy": lambda data: np.negative(data.x.numpy(), out=data.x.numpy()),
    "share_memory_": lambda data: data.share_memory_().x.add_(1),
    "set_": lambda data: data.x.set_(torch.randn(NODES, 6)),
    ".data =": lambda data: setattr(data.x, "data", torch.randn(NODES, 9).double()),
    "resize_": lambda data: data.x.resize_(40 * NODES, 6).normal_(),
    "replaced": lambda data: data.update({"x": torch.randn(6, NODES).T}),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("make", [NeighborLoader, graphspool.Loader])
@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_change_within_an_epoch_shows_in_the_next_batch(change, make, device):
    data, options = graph(), {"batch_size": 64, "seed": 1, "shuffle": True, "device": device}
    unchanged = [batch.n_id.tolist() for batch in make(data, [3], **options)]
    seen = []
    for batch in steps(make(data, [3], **options), lambda: CHANGES[change](data)):
        assert has_rows(batch, data)
        seen.append(batch.n_id.tolist())
    assert seen == unchanged


LAYOUTS = {
    "strided tensor": lambda x: torch.from_numpy(np.tile(x, 2))[:, ::2],
    "transposed tensor": lambda x: torch.from_numpy(x.T.copy()).T,
    "part of a tensor": lambda x: torch.from_numpy(np.tile(x, 2))[:, 3:9],
    "permuted tensor": lambda x: torch.from_numpy(x).view(-1, 2, 3).transpose(1, 2),
    "array": lambda x: x,
    "big-endian": lambda x: x.astype(">f4"),
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_read_where_it_is(layout, tmp_path):
    data = graph()
    data.x = x = LAYOUTS[layout](data.x.numpy())
    loader = NeighborLoader(data, [3], batch_size=64)

    def change():
        x[...] = x + 1

    assert all(has_rows(batch, data) for _ in range(2) for batch in steps(loader, change))
    graphspool.import_graph(data, tmp_path / "g.gs")
    assert graphspool.open(tmp_path / "g.gs").column("x")[:].tolist() == x.tolist()


@pytest.mark.parametrize("way", ["own mapping", "other mapping", "save", "rename"])
def test_a_mapped_column_shows_what_its_mapping_shows(way, tmp_path):
    data, path = graph(), tmp_path / "x.npy"
    np.save(path, old := data.x.numpy())
    os.utime(path, ns=(0, 0))
    data.x = np.load(path, mmap_mode="r+" if way == "own mapping" else "r")
    writer = np.load(path, mmap_mode="r+") if way == "other mapping" else data.x
    loader = NeighborLoader(graphspool.open(data, hot_fraction=0.5), [3], batch_size=64)

    def change():
        if way == "save":
            np.save(path, data.x + 1)
        elif way == "rename":
            np.save(tmp_path / "new.npy", old + 1)
            os.replace(tmp_path / "new.npy", path)
        else:
            writer[...] += 1

    assert all(has_rows(batch, data) for _ in range(2) for batch in steps(loader, change))
    graphspool.import_graph(data, tmp_path / "g.gs")
    assert np.array_equal(graphspool.open(tmp_path / "g.gs").column("x")[:], data.x)


def test_rows_that_are_gone_are_an_error(tmp_path):
    def mapped():
        np.save(tmp_path / "x", np.ones((NODES, 600)))
        return graph(x=np.load(tmp_path / "x.npy", mmap_mode="r+"))

    for make, change, message in [
        (graph, lambda data: data.x.untyped_storage().resize_(0), "'x'.*freed"),
        (graph, lambda data: data.x.resize_(5, 6), "x of 'node' has 5 rows"),
        (mapped, lambda _: os.truncate(tmp_path / "x.npy", 0), "'x'.*truncated"),
    ]:
        data = make()
        batches = iter(NeighborLoader(data, [3], batch_size=64))
        next(batches)
        change(data)
        with pytest.raises(graphspool.Error, match=message):
            next(batches)


def test_attributes_come_and_go_within_an_epoch():
    data = graph(y=torch.arange(NODES))

    def change():
        del data.y
        data.z = -torch.arange(NODES)

    first, *_, last = steps(NeighborLoader(data, [3], batch_size=64), change)
    assert torch.equal(first.y, first.n_id) and "z" not in first
    assert torch.equal(last.z, -last.n_id) and "y" not in last


def test_another_thread_may_move_the_memory(tmp_path):
    data, done = graph(20_000, 40_000, 128), threading.Event()
    x, edges = data.x.clone(), data.edge_index.clone()

    def move():
        while not done.is_set():
            for name, values in (("x", x), ("edge_index", edges)):
                data[name].data = values.clone()
                data[name].share_memory_()

    mover = threading.Thread(target=move)
    mover.start()
    try:
        for batch in NeighborLoader(data, [3], batch_size=2048):
            assert torch.equal(batch.x, x[batch.n_id])
        graphspool.import_graph(data, tmp_path / "g.gs")
    finally:
        done.set()
        mover.join()
    stored = graphspool.open(tmp_path / "g.gs")
    assert np.array_equal(stored.column("x")[:], x) and np.array_equal(stored.edge_index(), edges)


@pytest.mark.parametrize("opened", [False, True])
def test_a_new_loader_has_the_present_edges_and_an_old_one_its_own(opened):
    data = graph()
    source, before = graphspool.open(data) if opened else data, data.edge_index.clone()
    old = NeighborLoader(source, [-1], batch_size=NODES)
    data.edge_index.data[0] = before[0].flip(0)
    new = NeighborLoader(source, [-1], batch_size=NODES)
    for (batch,), edges in ((old, before), (new, data.edge_index)):
        assert torch.equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])


def test_splits_of_edges_that_have_changed_are_refused():
    data = graph()
    split = graphspool.open(data).split_edges()
    data.edge_index.data[0] = 0
    with pytest.raises(graphspool.Error, match="call split_edges again"):
        LinkNeighborLoader(split, [1], "train")


def test_seeds_their_times_and_labels_are_followed_within_an_epoch():
    data = graph(time=torch.arange(NODES))
    seeds, times = torch.arange(100), torch.full((100,), NODES)
    loader = NeighborLoader(data, [-1], seeds, times, time_attr="time", batch_size=10)

    def change():
        seeds.share_memory_().add_(150)
        times.data.fill_(200)
        data.time.data.copy_(data.time.flip(0))

    for batch in steps(loader, change):
        assert torch.equal(batch.n_id[:10], seeds[batch.input_id])
        assert torch.equal(batch.seed_time, times[batch.input_id])
        src, dst = data.edge_index
        fit = [(dst == seed) & (data.time[src] <= times[0]) for seed in batch.n_id[:10]]
        assert sorted(batch.e_id.tolist()) == sorted(torch.stack(fit).nonzero()[:, 1].tolist())
    labels = torch.arange(100.0)
    loader = LinkNeighborLoader(data, [1], data.edge_index[:, :100], labels, batch_size=10)
    for batch in steps(loader, lambda: labels.set_(-labels)):
        assert torch.equal(batch.edge_label, labels[batch.input_id])


def test_seeds_may_be_resized_only_between_epochs():
    seeds = torch.arange(100)
    loader = NeighborLoader(graph(), [], seeds, batch_size=10)
    seeds.resize_(200).copy_(torch.arange(100, 300))
    for copy in (loader, pickle.loads(pickle.dumps(loader))):
        assert torch.equal(torch.cat([batch.n_id for batch in copy]), seeds)
    with pytest.raises(graphspool.Error, match="200 seeds became 50"):
        list(steps(loader, lambda: seeds.resize_(50)))


@pytest.mark.parametrize("edges", [EDGES, 100_000])
def test_weights_and_edge_times_are_followed_between_epochs(edges):
    data = graph(edges=edges, weight=torch.ones(edges), when=torch.zeros(edges).long())
    times = {"time_attr": "when", "input_time": torch.zeros(NODES).long()}
    loaders = [
        NeighborLoader(data, [2], batch_size=NODES, **options)
        for options in ({"weight_attr": "weight"}, times)
    ]
    for parity in (0, 1):
        allowed = np.arange(edges) % 2 == parity
        data.weight.numpy()[:], data.when.numpy()[:] = allowed, ~allowed
        for (batch,) in loaders:
            assert set((batch.e_id % 2).tolist()) == {parity}


@pytest.mark.parametrize("device", [None, "cpu"])
def test_gradients_reach_features_and_weights(device):
    data = graph(weight=torch.nn.Parameter(torch.ones(EDGES)))
    data.x.requires_grad_()
    with torch.no_grad():
        data.weight[::2] = 0
    batch = next(iter(NeighborLoader(data, [2], batch_size=9, weight_attr="weight", device=device)))
    (batch.x.sum() + batch.weight.sum()).backward()
    assert torch.equal(data.x.grad[:, 0], batch.n_id.bincount(minlength=NODES).float())
    assert torch.equal(data.weight.grad, batch.e_id.bincount(minlength=EDGES).float())
    assert (batch.e_id % 2).all()


def numbered(count):
    """Attributes whose row i holds i + 1, and how to read that back from each."""
    values, kind = torch.arange(1.0, count + 1)[:, None], torch_frame.numerical
    return {
        "frame": (
            torch_frame.TensorFrame({kind: values}, {kind: ["id"]}),
            lambda of: of.feat_dict[kind],
        ),
        "coo": (values.to_sparse(), lambda of: of.to_dense()),
        "csr": (values.to_sparse_csr(), lambda of: of.to_dense()),
        "csc": (values.to_sparse_csc(), lambda of: of.to_dense()),
        "scipy": (scipy.sparse.coo_matrix(values.numpy()), lambda of: of.toarray()),
        "list": (values.tolist(), np.array),
        "tuple": (tuple(values.tolist()), np.array),
        "text": (values.numpy().astype(str), lambda of: of.astype(float)),
        "complex": (values * 1j, lambda of: of.imag),
    }


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("make", [NeighborLoader, graphspool.Loader])
def test_everything_with_a_row_for_each_node_or_edge_is_cut(typed, make, tmp_path):
    data, edges = HeteroData() if typed else Data(), graph().edge_index
    owners = {"n_id": "v", "e_id": ("v", "to", "v")}
    for (ids, owner), count in zip(owners.items(), (NODES, EDGES), strict=True):
        store = data[owner] if typed else data
        store.update({f"{ids}_{name}": of for name, (of, _) in numbered(count).items()})
    store.update({"edge_index": edges, "pair_index": edges + 0})
    (data["v"] if typed else data).num_nodes = NODES
    loader = make(
        data,
        [3],
        batch_size=8,
        **{"nodes" if make is graphspool.Loader else "input_nodes": "v" if typed else None},
    )
    batch = loader(range(8))
    for ids, owner in owners.items():
        fields = batch[owner] if typed else batch
        for name, (_, read) in numbered(1).items():
            assert np.array_equal(np.asarray(read(fields[f"{ids}_{name}"]))[:, 0], fields[ids] + 1)
    assert np.array_equal(fields["pair_index"], edges[:, fields["e_id"]])
    notes = " ".join(graphspool.import_graph(data, tmp_path / "g.gs"))
    assert all(f"left out {name}" in notes for name in ("n_id_list", "e_id_csr", "pair_index"))
    with pytest.warns(UserWarning, match="n_id_frame.*leaves them out"):
        loader.spool(tmp_path / "s")


def test_columns_leave_out_what_is_cut_too():
    data = graph(name=list(range(NODES)), tag=list(range(NODES)))
    batch = NeighborLoader(data, [3], columns=["name"])([5])
    assert batch.name == batch.n_id.tolist() and not {"tag", "x"} & set(batch.keys())


@pytest.mark.parametrize("memory", ["32MiB", "1GiB"])
def test_a_spool_has_the_rows_as_they_were_when_it_was_written(memory, tmp_path):
    data = graph(width=8000)
    loader = graphspool.Loader(graphspool.open(data, memory), [1], nodes=range(60), batch_size=20)
    for name in "ab":
        data.x.data.add_(1)
        loader.spool(tmp_path / name)
        for batch in graphspool.Spool(tmp_path / name):
            assert np.array_equal(batch.x, data.x[batch.n_id])


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc])
@pytest.mark.parametrize("key", ["adj_t", "adj"])
@pytest.mark.parametrize("typed", [False, True])
def test_edges_as_a_sparse_matrix(layout, key, typed, tmp_path):
    torch.manual_seed(0)
    dense = torch.rand(40, 30 if typed else 40).sub(0.8).relu()
    matrix = (dense.T if key == "adj_t" else dense).to_sparse(layout=layout)
    data, attributes = HeteroData(), {key: matrix, "edge_attr": matrix.values() * 2}
    data["user"].x, data["item"].x = torch.randn(40, 1), torch.randn(30, 1)
    data[BUYS].update(attributes)
    data = data if typed else Data(**attributes)
    seeds = torch.tensor([7, 3, 20])
    (batch,) = NeighborLoader(data, [-1], ("item", seeds) if typed else seeds, batch_size=3)
    src, edges, dst = (batch[of] for of in ("user", BUYS, "item")) if typed else [batch] * 3
    expected = dense[src.n_id][:, dst.n_id]
    expected[:, 3:] = 0
    assert edges[key].layout == layout and "edge_index" not in edges
    assert torch.equal(edges[key].to_dense(), expected.T if key == "adj_t" else expected)
    assert torch.equal(edges[key].values() * 2, edges.edge_attr)
    assert torch.equal(edges[key].values(), matrix.values()[edges.e_id])
    assert expected.count_nonzero() == dense[:, seeds].count_nonzero()
    graphspool.import_graph(data, tmp_path / "g.gs")
    stored = graphspool.open(tmp_path / "g.gs")
    assert np.array_equal(dense[tuple(stored.edge_index())], stored.column(f"{key}_value")[:])


SPARSE_TENSOR = """
import torch, torch_geometric.loader, graphspool.pyg
from torch_geometric.data import Data
from torch_sparse import SparseTensor

torch.manual_seed(0)
data = Data(adj_t=SparseTensor.from_dense(torch.rand(50, 50).sub(0.9).relu()))
found = []
for loaders in (torch_geometric.loader, graphspool.pyg):
    batch = next(iter(loaders.NeighborLoader(data, [-1, -1], batch_size=3)))
    rows, columns, values = batch.adj_t.coo()
    edges = zip(batch.n_id[rows].tolist(), batch.n_id[columns].tolist(), values.tolist())
    found.append((sorted(edges), sorted(batch.e_id.tolist()), sorted(batch.keys())))
assert found[0] == found[1] and found[0][0]
"""


def test_a_sparse_tensor_gives_what_pyg_gives(tmp_path):
    python = os.environ.get("PYG_PYTHON") or Path(__file__).parents[1] / ".envs/pyg/bin/python"
    if not Path(python).exists():
        reason = f"torch-sparse is not at {python}. Run .ci/run, or set PYG_PYTHON."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    # Only the package: the folder that holds it may have another torch.
    (tmp_path / "graphspool").symlink_to(Path(graphspool.__file__).parent)
    subprocess.run([python, "-c", SPARSE_TENSOR], cwd=tmp_path, check=True)


@pytest.mark.filterwarnings("ignore:no edge points")
@pytest.mark.parametrize("fanout", [[], [2]])
def test_nodes_without_edges(fanout):
    x, pairs = torch.arange(10.0), torch.tensor([[1, 8, 3], [4, 4, 9]])
    typed = HeteroData(paper={"x": x})
    (batch,) = NeighborLoader(Data(x=x), fanout, pairs[0], batch_size=3)
    assert batch.x.tolist() == [1, 8, 3] and "edge_index" not in batch
    (batch,) = LinkNeighborLoader(Data(num_nodes=10), fanout, pairs, batch_size=3)
    assert torch.equal(batch.n_id[batch.edge_label_index], pairs) and batch.num_nodes == 5
    (batch,) = LinkNeighborLoader(typed, fanout, (("paper", "paper"), pairs), batch_size=3)
    assert torch.equal(batch["paper"].x[batch["paper", "paper"].edge_label_index], pairs.float())
