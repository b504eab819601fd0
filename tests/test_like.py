"""`--like`, `--overwrite`, `--fit all`, empty splits and `add_column`."""

import fcntl
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import save
from stores import assert_arrays, named_edges, read_store
from torch_geometric.nn import SimpleConv

import graphspool
from graphspool._cli import main
from graphspool.inference import layerwise

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")
pq = pytest.importorskip("pyarrow.parquet")

BUYS, SHIPS = ("customer", "buys", "item"), ("depot", "ships", "item")
DESCRIPTION = """
    [nodes.item]
    file = "items.csv"
    features = "f_*"
    categories = "tags"
    separator = "|"
    label = "kind"
    split = "part"

    [[edges]]
    relation = ["customer", "buys", "item"]
    file = "days/*.csv"
    src = "who"
    dst = "sku"
    features = "count"
    categories = "pay"
    label = "price"
    time = "day"

    [[edges]]
    relation = ["depot", "ships", "item"]
    file = "days/*.csv"
    src = "depot"
    dst = "sku"
"""
HEADER = "who,sku,depot,count,pay,price,day\n"
JANUARY = {
    "items.csv": "sku,f_a,f_b,tags,kind,part\n"
    "tea,1,10,hot|dry,m,train\njam,2,30,wet,z,train\noil,3,20,wet,m,val\n",
    "days/1.csv": HEADER + "cy,tea,d2,1,cash,2,2024-01-01\nbo,jam,d2,3,card,4,2024-01-01\n",
    "days/2.csv": HEADER + "dee,oil,d3,2,card,0.5,2024-01-02\n",
}
FEBRUARY = {
    "items.csv": "sku,F_B,f_new,f_a,tags,kind,part\n"
    "ale,50,7,4,cold|wet,a,test\noil,21,7,5,wet,z,test\n",
    "days/1.csv": HEADER + "al,ale,d1,5,bank,3,2024-02-01\ndee,tea,d3,4,cash,,2024-02-01\n",
}


def month(folder, files, store, description=DESCRIPTION, **options):
    source = folder / "source"
    shutil.rmtree(source, ignore_errors=True)
    (source / "days").mkdir(parents=True)
    for name, text in {**files, "graph.toml": description}.items():
        (source / name).write_text(text)
    return "\n".join(graphspool.import_graph(source, folder / store, **options))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def january(tmp_path_factory):
    folder = tmp_path_factory.mktemp("january")
    month(folder, JANUARY, "old", undirected=True)
    return folder / "old"


@pytest.fixture
def old(january, tmp_path):
    return shutil.copytree(january, tmp_path / "old")


def test_daily_files_make_aligned_relations(january):
    store = read_store(january)
    assert named_edges(store, BUYS) == [("cy", "tea"), ("bo", "jam"), ("dee", "oil")]
    assert named_edges(store, SHIPS) == [("d2", "tea"), ("d2", "jam"), ("d3", "oil")]
    assert_arrays(
        store.relations[BUYS].columns,
        {
            "edge_attr": np.float32([[1, 0, 1], [3, 1, 0], [2, 1, 0]]),
            "edge_label": np.float32([2, 4, 0.5]),
            "time": 1_704_067_200 + np.array([0, 0, 86400]),
        },
    )


def test_numbers_and_places_are_kept(old, tmp_path):
    notes = month(tmp_path, FEBRUARY, "new", like=old)
    before, store = read_store(old), read_store(tmp_path / "new")
    assert {name: of.ids for name, of in store.nodes.items()} == {
        "item": ["tea", "jam", "oil", "ale"],
        "customer": ["bo", "cy", "dee", "al"],
        "depot": ["d2", "d3", "d1"],
    }
    assert list(store.relations) == list(before.relations) and len(store.relations) == 4
    assert named_edges(store, BUYS) == [("al", "ale"), ("dee", "tea")]
    x = np.float32([[1, 10, 1, 1, 0], [2, 30, 0, 0, 1], [5, 21, 0, 0, 1], [4, 50, 0, 0, 1]])
    assert_arrays(store.nodes["item"].columns, {"x": x, "y": np.array([0, 1, 1, 2])})
    assert_arrays(store.nodes["item"].splits, {"train": [], "val": [], "test": [3, 2]})
    columns = store.relations[BUYS].columns
    assert columns["edge_attr"].tolist() == [[5, 0, 0], [4, 0, 1]]
    np.testing.assert_array_equal(columns["edge_label"], np.float32([3, np.nan]), strict=True)
    graph = graphspool.open(tmp_path / "new")
    assert graph.column("y").names == ["m", "z", "a"]
    assert graph.column("x").names == ["f_a", "f_b", "tags=dry", "tags=hot", "tags=wet"]
    assert graph.node_ids(["al", "bo"], "customer").tolist() == [3, 0]
    assert all(words in notes for words in ("'f_new', 'tags=cold'", "'pay=bank'", "2 old nodes"))


def test_derived_columns_are_made_again_in_their_order(old, tmp_path):
    graphspool.derive(old, "mean", "x", of="depot", name="x_raw")
    first = graphspool.derive(old, "standard", "x", of="item", name="x", overwrite=True)
    graphspool.derive(old, "mean", "x", of="customer")
    graphspool.derive(old, "cast", "x", of="item", dtype="float64", name="x", overwrite=True)
    graphspool.derive(old, "minmax", "edge_label", of="buys", fit="all")
    graphspool.add_column(old, "score", np.ones(3), of="item")
    graphspool.derive(old, "cast", "score", dtype="float16")
    notes = month(tmp_path, FEBRUARY, "new", like=old)
    graph = graphspool.open(tmp_path / "new")
    raw = np.array([[0] * 5, [0] * 5, [5, 21, 0, 0, 1], [4, 50, 0, 0, 1]])
    scaled = (raw - [1.5, 20, 0.5, 0.5, 0.5]) / [0.5, 10, 0.5, 0.5, 0.5]
    np.testing.assert_allclose(graph.column("x", "item")[:], scaled, rtol=1e-6, strict=True)
    np.testing.assert_allclose(graph.column("x", "customer")[2:], scaled[[0, 3]], rtol=1e-6)
    assert graph.column("x_raw")[2].tolist() == raw[3].tolist()
    assert graph.column("edge_label_minmax", "buys")[0] == np.float32(2.5 / 3.5)
    assert graph.column("x", "item").derivation["earlier"]["scale"] == first["scale"]
    for of, name in [("item", "x"), ("customer", "x"), ("buys", "edge_label_minmax")]:
        assert graph.column(name, of).derivation == graphspool.open(old).column(name, of).derivation
    assert "old has score of 'item', score_float16 of 'item', and this store has not" in notes
    assert "lacks their x as it was imported" in notes


def test_a_store_of_the_first_release_is_followed(tmp_path):
    old = Path(__file__).parent / "fixtures/v1/tables"
    before = graphspool.open(old)
    (src, name, dst), places = before.relations[0], before.column("x", "user").names
    numbers = [place for place in places if "=" not in place]
    categories = list({place.partition("=")[0] for place in places if "=" in place})
    header, row = ",".join(numbers + categories), "7," * len(numbers) + "new," * len(categories)
    files = {"users.csv": f"id,{header}\nnew,{row[:-1]}\n", "days/1.csv": "src,dst\nnew,newer\n"}
    description = f"""
        nodes.user = {{file = "users.csv", features = {numbers}, categories = {categories}}}
        edges = {{file = "days", relation = {[src, name, dst]}}}
    """
    month(tmp_path, files, "new", description, like=old)
    graph, was = graphspool.open(tmp_path / "new"), before.column("x_standard", "user")
    np.testing.assert_allclose(graph.column("x_standard", "user")[:-1], was[:], rtol=1e-6)
    assert graph.column("x_standard", "user").derivation == was.derivation
    mean = torch.from_numpy(graph.column("x", dst)[-1].view(np.int16)).view(torch.bfloat16)
    assert mean.tolist() == graph.column("x", "user")[-1].tolist() == [7, 0, 0]


def test_rows_that_outgrow_memory_find_their_nodes(tmp_path):
    rng = np.random.default_rng(0)
    description = 'nodes = {file = "n.parquet", features = "v"}\nedges.file = "e.csv"'
    (tmp_path / "graph.toml").write_text(description)
    values = {}
    for store, like in (("a", None), ("b", tmp_path / "a")):
        ids, rows = rng.permutation(30_000)[:20_000], rng.random((20_000, 64), np.float32)
        values |= dict(zip(ids.tolist(), rows, strict=True))
        lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), 64)
        pq.write_table(pa.table({"id": ids, "v": lists}), tmp_path / "n.parquet")
        (tmp_path / "e.csv").write_text(f"src,dst\n{ids[0]},{ids[1]}\n")
        graphspool.import_graph(tmp_path, tmp_path / store, like=like, memory="32MiB")
    before, after = read_store(tmp_path / "a").node, read_store(tmp_path / "b").node
    assert after.ids[:20_000] == before.ids and len(after.ids) == len(values)
    np.testing.assert_array_equal(after.columns["x"], [values[int(id_)] for id_ in after.ids])


def test_arrays_keep_their_positions_and_their_hops(tmp_path):
    arrays = {"edge_index": np.array([[0, 1], [1, 2]]), "x": np.float32([[1], [2], [4]])}
    graphspool.import_graph(save(tmp_path / "a", arrays), tmp_path / "old")
    graphspool.derive(tmp_path / "old", "propagate", "x", hops=2, norm="sum")
    arrays = {"edge_index": np.array([[2, 3], [3, 0]]), "x": np.float32([[1], [2], [4], [8]])}
    graphspool.import_graph(save(tmp_path / "b", arrays), tmp_path / "new", like=tmp_path / "old")
    columns = read_store(tmp_path / "new").node.columns
    assert [columns[f"x_hop{n}"][:, 0].tolist() for n in (1, 2)] == [[8, 0, 0, 4], [4, 0, 0, 0]]
    with pytest.raises(graphspool.Error, match="has 4 nodes, and the new source only 3"):
        graphspool.import_graph(tmp_path / "a", tmp_path / "less", like=tmp_path / "new")
    source = save(tmp_path / "c", {"edge_index": np.array([[0], [1]])})
    graphspool.import_graph(source, tmp_path / "bare", like=tmp_path / "new")
    assert read_store(tmp_path / "bare").node.count == 4


@pytest.mark.parametrize(
    ("was", "now", "message"),
    [
        ("\noil,21", "\nale,21", r"items\.csv, line 3: 'ale' .* already .*line 2"),
        ("f_a", "g_a", "the old store has the feature 'f_a'"),
        (",z,test", ",z|a,test", "has several names"),
        (",3,2024", ",high,2024", "'high' in column 'price' is not a number"),
    ],
)
def test_a_failure_loses_nothing(old, tmp_path, was, now, message):
    before, files = contents(old), {name: text.replace(was, now) for name, text in FEBRUARY.items()}
    with pytest.raises(graphspool.Error, match=message):
        month(tmp_path, files, "old", like=old, overwrite=True)
    assert contents(old) == before and sorted(os.listdir(tmp_path)) == ["old", "source"]


def test_a_graph_of_another_kind_is_refused(old, tmp_path):
    (tmp_path / "e.csv").write_text("src,dst\n1,2\n")
    with pytest.raises(graphspool.Error, match=r"has the node types 'item'.* files have 'node'"):
        graphspool.import_graph(tmp_path / "e.csv", tmp_path / "new", like=old)
    source = save(tmp_path / "a", {"___".join(BUYS) + "/edge_index": np.zeros((2, 3), int)})
    with pytest.raises(graphspool.Error, match="has ids, and the new source has none"):
        graphspool.import_graph(source, tmp_path / "new", like=old)


def test_a_store_is_replaced_by_one_like_it(old, tmp_path):
    graphspool.derive(old, "minmax", "x", of="item")
    month(tmp_path, FEBRUARY, "first", like=old, overwrite=True)
    (tmp_path / "link").symlink_to(old)
    line = ["import", str(tmp_path / "source"), str(tmp_path / "link"), "--like", str(old)]
    assert main(line) == 1 and main([*line, "--overwrite"]) == 0 == main(["verify", str(old)])
    assert graphspool.open(old).column("x_minmax")[3, 0] == 3
    assert sorted(os.listdir(tmp_path)) == ["first", "link", "old", "source"]


def test_only_an_idle_store_is_replaced(old, tmp_path, monkeypatch):
    def refused(store, message):
        before = contents(tmp_path / store)
        with pytest.raises(graphspool.Error, match=message):
            month(tmp_path, JANUARY, store, overwrite=True)
        assert contents(tmp_path / store) == before

    shutil.copytree(Path(__file__).parent / "fixtures/v1/spool", tmp_path / "spool")
    refused("spool", "is no store")
    (old / "notes.txt").write_text("mine")
    refused("old", r"notes\.txt: is no part of the store")
    with (old / "notes.txt").rename(old / "derive.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        refused("old", "another process is changing it")
    rename = Path.rename

    def fail_for_the_new(path, target):
        if path.parent.suffix == ".partial":
            raise OSError(5, "Input/output error")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_for_the_new)
    refused("old", "cannot put it in place")


def test_splits_may_be_empty_and_scalings_need_none(tmp_path):
    x = np.random.default_rng(0).normal(5, 2, (40, 3))
    arrays = {"edge_index": np.array([[0, 1], [1, 2]]), "x": x, "edge_attr": np.array([2, 6])}
    store = tmp_path / "store"
    graphspool.import_graph(save(tmp_path / "a", arrays | {"train_idx": np.array([])}), store)
    assert list(graphspool.Loader(store, [1], nodes="train")) == []
    for column, cause in (("x", "is empty"), ("edge_attr", "There are none")):
        with pytest.raises(graphspool.Error, match=f"{cause}.*--fit all"):
            graphspool.derive(store, "standard", column)
    assert main(["derive", str(store), "standard", "x", "--fit", "all"]) == 0
    graphspool.derive(store, "minmax", "edge_attr", fit="all")
    graph = graphspool.open(store)
    np.testing.assert_allclose(graph.column("x_standard")[:], (x - x.mean(0)) / x.std(0))
    assert graph.column("edge_attr_minmax")[:].tolist() == [0, 1]
    description = 'edges = {file = "days", split = {by = "random", val = 0, test = 1}}'
    month(tmp_path, {"days/1.csv": "src,dst\n1,2\n2,3\n"}, "edges", description)
    assert_arrays(
        read_store(tmp_path / "edges").edge.splits, {"train": [], "val": [], "test": [0, 1]}
    )
    assert len(list(graphspool.Loader(tmp_path / "edges", [1], edges="test"))) == 1


def test_any_array_becomes_a_column(old, tmp_path):
    values = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(tmp_path / "v.npy", np.asfortranarray(values.astype(">f4")))
    given = {
        "plain": values,
        "strided": np.repeat(values, 2, 0)[::2],
        "tensor": torch.tensor(values, requires_grad=True),
        "file": graphspool.Array(tmp_path / "v.npy"),
    }
    for name, array in given.items():
        graphspool.add_column(old, name, array, of="rev_buys")
    graphspool.add_column(old, "x", graphspool.open(old).column("file"), of="item", overwrite=True)
    store, column = read_store(old), graphspool.open(old).column("x")
    assert_arrays(
        {n: store.relations[BUYS].columns[n] for n in given}, dict.fromkeys(given, values)
    )
    assert column[:].tolist() == values.tolist() and column.names is column.derivation is None
    assert main(["verify", str(old)]) == 0
    assert "x of 'item' had been replaced" in month(tmp_path, FEBRUARY, "new", like=old)


def test_the_output_of_layerwise_becomes_a_column(old, tmp_path):
    def layer(x, edges):
        sums = SimpleConv()((x["item"], x["customer"]), edges["item", "rev_buys", "customer"])
        return {"customer": sums, "item": -x["item"]}

    inputs = {"item": "x", "customer": np.zeros((3, 5), np.float32)}
    graphspool.add_column(old, "h", layerwise(old, [layer], tmp_path / "out", x=inputs))
    nodes = read_store(old).nodes
    x = nodes["item"].columns["x"]
    assert nodes["customer"].columns["h"].tolist() == x[[1, 0, 2]].tolist()
    assert nodes["item"].columns["h"].tolist() == (-x).tolist()


@pytest.mark.parametrize(
    ("name", "array", "of", "message"),
    [
        ("v", np.ones(4), "item", "has 4 rows, but there are 3 nodes"),
        ("v", np.ones(3), None, "name a node type"),
        ("v", ["a", "b", "c"], "item", "dense array of numbers"),
        ("v", {"item": np.ones(3)}, "depot", "a dict that has one"),
        ("x", {"depot": np.ones(2), "item": np.ones(3)}, None, "'x' of 'item' already"),
        ("n_id", np.ones(3), "item", "batches have their own n_id"),
    ],
)
def test_a_wrong_array_changes_nothing(january, name, array, of, message):
    before = contents(january)
    with pytest.raises(graphspool.Error, match=message):
        graphspool.add_column(january, name, array, of=of)
    assert contents(january) == before
