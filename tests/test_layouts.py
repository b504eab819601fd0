"""Public layouts, against the readers of those who publish them."""

import functools
import gzip
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from stores import assert_arrays, read_store

import graphspool
from graphspool._importers import igb

torch = pytest.importorskip("torch")

NODES, EDGES = 30, 80
WRITES = ("author", "writes", "paper")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def ogb(monkeypatch, tmp_path):
    """OGB predates `weights_only`, and its saver writes to the working folder."""
    monkeypatch.setitem(sys.modules, "outdated", None)
    package = pytest.importorskip("ogb")
    for name in ("io", "nodeproppred", "linkproppred", "lsc.mag240m"):
        pytest.importorskip(f"ogb.{name}")
    monkeypatch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
    monkeypatch.chdir(tmp_path)
    return package


def load(source, **options):
    store = Path(source).absolute().parent / "store"
    shutil.rmtree(store, ignore_errors=True)
    graphspool.import_graph(source, store, **options)
    return read_store(store)


def save_with_ogb(ogb, name, graph, split, labels=None):
    saver = ogb.io.DatasetSaver(name, "num_nodes_dict" in graph, 1)
    saver.save_graph_list([graph])
    if labels is not None:
        saver.save_target_labels(labels)
    saver.save_split(split, "random")
    Path("mapping").mkdir()
    Path("mapping/README.md").touch()
    saver.copy_mapping_dir("mapping")
    saver.save_task_info("multiclass classification", "acc", 3)
    return saver.get_meta_dict()


def thirds(ids):
    return dict(zip(("train", "valid", "test"), np.array_split(ids, 3), strict=True))


def our_splits(splits):
    return {name.replace("valid", "val"): ids for name, ids in splits.items()}


def test_ogb_binary_nodes(ogb, rng):
    graph = {
        "num_nodes": NODES,
        "edge_index": rng.integers(NODES - 2, size=(2, EDGES)),
        "node_feat": rng.random((NODES, 4)),
        "node_year": rng.integers(2020, size=(NODES, 1)),
        "edge_feat": rng.random((EDGES, 2)),
    }
    labels = np.where(rng.random((NODES, 1)) < 0.5, np.nan, 2)
    meta = save_with_ogb(ogb, "ogbn-toy", graph, thirds(rng.permutation(NODES)), labels)
    theirs = ogb.nodeproppred.NodePropPredDataset("ogbn-toy", meta_dict=meta)
    graph, labels = theirs[0]
    archive = shutil.make_archive("toy", "zip", Path(meta["dir_path"]).parent)
    for source in (meta["dir_path"], Path(meta["dir_path"]).parent, archive):
        store = load(source)
        columns = {"x": graph["node_feat"], "year": graph["node_year"], "y": labels[:, 0]}
        assert_arrays(store.node.columns, columns)
        assert_arrays(store.edge.columns, {"edge_attr": graph["edge_feat"]})
        assert_arrays(store.node.splits, our_splits(theirs.get_idx_split()))
        np.testing.assert_array_equal(store.edge.edge_index, graph["edge_index"])


def test_ogb_binary_typed_nodes(ogb, rng):
    graph = {
        "num_nodes_dict": {"paper": NODES, "author": 9},
        "edge_index_dict": {WRITES: rng.integers(8, size=(2, EDGES))},
        "node_feat_dict": {"paper": rng.random((NODES, 4))},
        "edge_reltype": {WRITES: np.zeros((EDGES, 1), int)},
    }
    split = {name: {"paper": ids} for name, ids in thirds(rng.permutation(NODES)).items()}
    meta = save_with_ogb(ogb, "ogbn-toy", graph, split, {"paper": rng.integers(3, size=(NODES, 1))})
    theirs = ogb.nodeproppred.NodePropPredDataset("ogbn-toy", meta_dict=meta)
    (graph, labels), store = theirs[0], load(meta["dir_path"])
    paper, writes = store.nodes["paper"], store.relations[WRITES]
    assert {name: nodes.count for name, nodes in store.nodes.items()} == graph["num_nodes_dict"]
    assert_arrays(
        paper.columns, {"x": graph["node_feat_dict"]["paper"], "y": labels["paper"][:, 0]}
    )
    assert_arrays(
        paper.splits, {k: v["paper"] for k, v in our_splits(theirs.get_idx_split()).items()}
    )
    assert_arrays(writes.columns, {"edge_reltype": graph["edge_reltype"][WRITES]})
    np.testing.assert_array_equal(writes.edge_index, graph["edge_index_dict"][WRITES])


def test_ogb_binary_links(ogb, rng):
    edges = rng.integers(NODES, size=(EDGES, 2))
    split = {
        name: {"edge": part, "edge_neg": part[::-1] // 2} for name, part in thirds(edges).items()
    }
    graph = {"num_nodes": NODES, "edge_index": split["train"]["edge"].T}
    meta = save_with_ogb(ogb, "ogbl-toy", graph, split)
    theirs = ogb.linkproppred.LinkPropPredDataset("ogbl-toy", meta_dict=meta)
    store = load(meta["dir_path"])
    np.testing.assert_array_equal(store.edge.edge_index, theirs[0]["edge_index"])
    graph = graphspool.open(Path(meta["dir_path"]).parent / "store")
    for name, arrays in our_splits(theirs.get_edge_split()).items():
        assert_arrays({key: graph.extra(f"{name}_{key}")[:] for key in arrays}, arrays)


def save_csv(path, rows, header=False):
    import pandas

    path.parent.mkdir(parents=True, exist_ok=True)
    pandas.DataFrame(rows).to_csv(f"{path}.csv.gz", header=header, index=False)


def test_ogb_csv_lists_one_direction(ogb, rng):
    root = Path("ogbn_proteins")
    features = np.where(rng.random((NODES, 3)) < 0.2, np.nan, rng.random((NODES, 3)))
    files = {
        "raw/edge": rng.integers(10, size=(EDGES, 2)) + np.array([0, 10]),
        "raw/num-node-list": [NODES],
        "raw/num-edge-list": [EDGES],
        "raw/node-feat": features,
        "raw/edge-feat": rng.random((EDGES, 2)),
        "raw/node_species": rng.integers(9, size=NODES),
        "raw/node-label": rng.integers(2, size=(NODES, 5)),
        **{f"split/species/{name}": ids for name, ids in thirds(np.arange(NODES)).items()},
    }
    for name, rows in files.items():
        save_csv(root / name, rows)
    (root / "processed").mkdir()
    (root / "RELEASE_v1.txt").touch()
    theirs = ogb.nodeproppred.NodePropPredDataset("ogbn-proteins", ".")
    (graph, labels), store = theirs[0], load(root)
    columns = {"x": graph["node_feat"], "species": graph["node_species"], "y": labels}
    assert_arrays(store.node.columns, columns)
    assert_arrays(store.node.splits, our_splits(theirs.get_idx_split()))
    assert_arrays(store.edge.columns, {"edge_attr": graph["edge_feat"][::2]})
    assert sorted(store.edge.csc.T.tolist()) == sorted(graph["edge_index"].T.tolist())

    save_csv(root / "raw/edge", files["raw/edge"][1:])
    with pytest.raises(graphspool.Error, match="has 79 edges"):
        load(root)
    (root / "raw/edge.csv.gz").write_bytes(gzip.compress(b"1,2\n3;4\n"))
    with pytest.raises(graphspool.Error, match=r"edge\.csv\.gz, line 2: .*'3;4'"):
        load(root)
    save_csv(root / "raw/num-node-list", [3, 4])
    with pytest.raises(graphspool.Error, match="holds 2 graphs"):
        load(root)


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
def test_ogb_csv_typed_with_pickled_link_splits(ogb, rng, zipped):
    raw = Path("biokg/raw")
    save_csv(raw / "num-node-dict", {"author": [9], "paper": [NODES]}, header=True)
    save_csv(raw / "triplet-type-list", [WRITES])
    save_csv(raw / "relations/author___writes___paper/edge", [[1, 2], [3, 4]])
    save_csv(raw / "relations/author___writes___paper/num-edge-list", [2])
    save_csv(raw / "node-feat/paper/node-feat", rng.random((NODES, 2)))
    save_csv(raw / "node-label/paper/node-label", np.arange(NODES))
    save_csv(Path("biokg/split/time/paper/train"), [4, 2])
    grid = torch.arange(12).reshape(3, 4)
    held = {
        "head": np.asfortranarray(grid.numpy().astype(">i4")),
        "head_type": ["paper", "author"],
        **{"rows": grid[1:], "turned": grid.T, "strided": grid[:, ::2], "none": np.empty(0)},
    }
    torch.save(held, "biokg/split/time/valid.pt", _use_new_zipfile_serialization=zipped)
    graph, store = ogb.io.read_graph_raw.read_csv_heterograph_raw(str(raw))[0], load("biokg")
    paper = store.nodes["paper"]
    assert_arrays(paper.columns, {"x": graph["node_feat_dict"]["paper"], "y": np.arange(NODES)})
    assert_arrays(paper.splits, {"train": [4, 2]})
    np.testing.assert_array_equal(store.edge.edge_index, graph["edge_index_dict"][WRITES])
    expected = {f"val_{key}": np.asarray(value).tolist() for key, value in held.items()}
    assert_arrays(store.node.extras, expected | {"val_head_type": [1, 0]})


def save_arrays(root, arrays):
    for name, array in arrays.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / name, array)


@pytest.fixture
def mag(tmp_path, rng):
    root = tmp_path / "data/mag240m_kddcup2021"
    arrays = {
        "paper/node_feat": rng.random((NODES, 8)).astype(np.float16),
        "paper/node_label": rng.choice(np.float32([np.nan, -1, 0, 1]), NODES),
        "paper/node_year": rng.integers(2020, size=NODES),
        "paper___cites___paper/edge_index": rng.integers(NODES, size=(2, EDGES)),
        "author___writes___paper/edge_index": rng.integers(8, size=(2, EDGES)),
        "author___affiliated_with___institution/edge_index": rng.integers(3, size=(2, 9)),
    }
    save_arrays(root / "processed", arrays)
    torch.save({"paper": NODES, "author": 9, "institution": 4, "num_classes": 2}, root / "meta.pt")
    torch.save(thirds(rng.permutation(NODES)), root / "split_dict.pt")
    (root / "RELEASE_v1.txt").touch()
    return root


def test_mag240m(ogb, mag):
    theirs, store = ogb.lsc.mag240m.MAG240MDataset(str(mag.parent)), load(mag.parent)
    counts = [theirs.num_papers, theirs.num_authors, theirs.num_institutions]
    assert [nodes.count for nodes in store.nodes.values()] == counts
    columns = {
        "x": theirs.all_paper_feat,
        "y": theirs.all_paper_label,
        "year": theirs.all_paper_year,
    }
    assert_arrays(store.node.columns, columns)
    splits = our_splits(theirs.get_idx_split())
    splits["test"] = splits.pop("test-whole")
    assert_arrays(store.node.splits, splits)
    assert len(store.relations) == 3
    for name, relation in store.relations.items():
        np.testing.assert_array_equal(relation.edge_index, theirs.edge_index(*name))


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize(
    "save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))]
)
def test_no_code_runs_from_a_pickle(mag, tmp_path, save):
    for path, source in ((mag / "meta.pt", mag), (tmp_path / "data.pt", tmp_path / "data.pt")):
        save({"paper": MakesAFolder(tmp_path / "made")}, path)
        with pytest.raises(graphspool.Error, match=rf"{path.name}: .*runs no code"):
            load(source)
    assert not (tmp_path / "made").exists()


def test_a_cut_pickle_is_named(mag):
    (mag / "split_dict.pt").write_bytes((mag / "split_dict.pt").read_bytes()[:300])
    with pytest.raises(graphspool.Error, match=r"split_dict\.pt: not a readable"):
        load(mag)


def test_a_root_with_two_sets_asks_which(mag):
    shutil.copytree(mag, mag.parent / "other")
    with pytest.raises(graphspool.Error, match=r"mag240m_kddcup2021, other"):
        load(mag.parent)


@pytest.mark.parametrize("typed", [False, True])
def test_igb_with_headerless_arrays(tmp_path, rng, typed):
    processed = tmp_path / "igb/full/processed"
    cites, x = rng.integers(10, size=(2, 2)), rng.random((10, 1024), np.float32)
    arrays = {"paper__cites__paper/edge_index": cites, "paper/node_label_2K": np.arange(10)}
    if typed:
        arrays |= {"paper__topic__fos/edge_index": [[9, 0]], "fos/node_feat": x[:3]}
    save_arrays(processed, arrays)
    x.tofile(processed / "paper/node_feat.npy")
    x[:, 0].tofile(processed / "paper/node_label_19.npy")
    store = load(tmp_path / "igb")
    assert [nodes.count for nodes in store.nodes.values()] == [10, 3][: 1 + typed]
    assert_arrays(store.node.columns, {"x": x, "y": x[:, 0], "y_2k": np.arange(10)})
    assert_arrays(store.node.splits, {"train": range(6), "val": [6, 7], "test": [8, 9]})
    assert store.edge.edge_index.T.tolist() == cites.tolist() and store.typed == typed


def test_graphbolt_typed(tmp_path, rng):
    root, weight = tmp_path / "set", torch.rand(2, 3)
    save_arrays(root, {"feat": rng.random((4, 2)), "seeds": [3, 1], "labels": [7, 8]})
    torch.save(weight, root / "weight.pt")
    (root / "writes.csv").write_text("0,3\n \n1,2\n")
    description = """
        graph:
          nodes: [{type: author, num: 2}, {type: paper, num: 4}]
          edges: [{type: "author:writes:paper", format: csv, path: writes.csv}]
        feature_data:
          - {domain: node, type: paper, name: feat, format: numpy, path: feat.npy}
          - {domain: edge, type: "author:writes:paper", name: w, format: torch, path: weight.pt}
        tasks:
          - validation_set:
              - type: paper
                data:
                  - {name: seeds, format: numpy, path: seeds.npy}
                  - {name: labels, format: numpy, path: labels.npy}
    """
    (root / "metadata.yaml").write_text(description)
    store = load(root)
    paper = store.nodes["paper"]
    assert_arrays(paper.columns, {"x": np.load(root / "feat.npy"), "y": np.array([-1, 8, -1, 7])})
    assert_arrays(paper.splits, {"val": [3, 1]})
    assert_arrays(store.relations[WRITES].columns, {"w": weight.numpy()})
    assert store.edge.edge_index.tolist() == [[0, 1], [3, 2]]
    (root / "metadata.yaml").write_text(description.replace("num: 2", "count: 2"))
    with pytest.raises(graphspool.Error, match=r"metadata\.yaml: .*'num' is missing"):
        load(root)


def test_pyg_objects_mapped_or_saved(tmp_path):
    geometric = pytest.importorskip("torch_geometric.data")
    x, edge_index = torch.rand(5, 3), torch.tensor([[0, 1, 4], [2, 3, 3]])
    np.save(tmp_path / "x.npy", x.numpy())
    mapped = torch.from_numpy(np.load(tmp_path / "x.npy", mmap_mode="c"))
    typed = geometric.HeteroData({"a": {"x": x}}, a__to__a={"edge_index": edge_index})
    torch.save(typed, tmp_path / "typed.pt")
    torch.save(geometric.Data(x, edge_index), tmp_path / "plain.pt")
    sources = [geometric.Data(mapped, edge_index), tmp_path / "typed.pt", tmp_path / "plain.pt"]
    for at, source in enumerate(sources):
        graphspool.import_graph(source, tmp_path / f"store{at}")
        store = read_store(tmp_path / f"store{at}")
        assert_arrays(store.node.columns, {"x": x.numpy()})
        assert store.edge.edge_index.tolist() == edge_index.tolist()


def test_a_saved_object_needs_a_torch_that_runs_none_of_its_code(tmp_path, monkeypatch):
    geometric = pytest.importorskip("torch_geometric.data")
    torch.save(geometric.Data(torch.rand(2, 1), torch.tensor([[0], [1]])), tmp_path / "data.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1+cu121"))
    with pytest.raises(graphspool.Error, match=r"needs torch 2\.6"):
        graphspool.import_graph(tmp_path / "data.pt", tmp_path / "store")


def test_igb_splits_the_full_set_as_its_loaders_do(tmp_path, monkeypatch):
    monkeypatch.setattr(igb, "_FULL_PAPERS", 20)
    monkeypatch.setattr(igb, "_FULL_LABELLED", {"y": 10})
    arrays = {"paper__cites__paper/edge_index": [[0, 1]], "paper/node_label_19": np.zeros(20)}
    for more, sizes in (({}, [6, 2, 2]), ({"paper__topic__fos/edge_index": [[9, 0]]}, [12, 4, 4])):
        save_arrays(tmp_path / "full/processed", arrays | more)
        splits = load(tmp_path / "full").node.splits
        assert [len(splits[name]) for name in ("train", "val", "test")] == sizes


def test_graphbolt_arrays_with_no_name(tmp_path):
    root = tmp_path / "set"
    save_arrays(root, {"e": [[0], [1]], "a": np.eye(3), "b": [4, 5, 6], "ids": [2], "labels": [1]})
    (root / "metadata.yaml").write_text("""
        graph: {nodes: [{num: 3}], edges: [{format: numpy, path: e.npy}]}
        feature_data:
          - {domain: node, format: numpy, path: a.npy}
          - {domain: node, name: null, format: numpy, path: b.npy}
        tasks:
          - train_set: [{data: [{format: numpy, path: ids.npy}, {format: numpy, path: labels.npy}]}]
    """)
    nodes = load(root).node
    expected = {"x": np.eye(3), "b": [4, 5, 6], "y": [-1, -1, 1], "train": [2]}
    assert_arrays(nodes.columns | nodes.splits, expected)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_features_are_stored_dense(tmp_path, rng):
    geometric, sparse = map(pytest.importorskip, ("torch_geometric.data", "scipy.sparse"))
    x = torch.from_numpy(rng.random((400, 500), np.float32)).mul(9).sub(8).relu()
    for form in (x.to_sparse(), x.to_sparse_csr(), x.to_sparse_csc(), sparse.csc_array(x.numpy())):
        data = geometric.Data(form, torch.tensor([[0], [1]]), other=x.to_sparse())
        notes = graphspool.import_graph(data, tmp_path / "s", memory="32MiB", overwrite=True)
        assert_arrays(read_store(tmp_path / "s").node.columns, {"x": x.numpy()})
        assert any(note.startswith("left out other: it is sparse") for note in notes)


def test_the_callers_allow_list_stays_as_it_was(tmp_path):
    geometric = pytest.importorskip("torch_geometric.data")
    torch.save(geometric.Data(torch.rand(2, 1), torch.tensor([[0], [1]])), tmp_path / "data.pt")
    with torch.serialization.safe_globals([geometric.Data]):
        before = set(torch.serialization.get_safe_globals())
        load(tmp_path / "data.pt")
        assert set(torch.serialization.get_safe_globals()) == before
