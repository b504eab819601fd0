"""Graphs described by TOML, Parquet, and original ids."""

import datetime

import numpy as np
import pytest
import torch
from stores import assert_arrays, named_edges, read_store

import graphspool

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")
pq = pytest.importorskip("pyarrow.parquet")

SHOP = {
    "items.csv": 'sku,f_0,f_1,vec,tags,part\nb,1,2,"[1, 2]",x|y,Valid\na,3,,3 4,y,train\n',
    "sales.csv": "who,sku,depot,price,day\n"
    "c2,a,d1,1.5,2024-01-01\nc1,zz,d1,2.5,2024-02-01\nc10,b,d2,3.5,2024-03-01\n",
    "graph.toml": """
        [nodes.item]
        file = "items.csv"
        features = ["F_*", "vec"]
        categories = "tags"
        separator = "|"
        split = "part"
        fill = -1

        [[edges]]
        relation = ["customer", "buys", "item"]
        file = "sales.csv"
        src = "who"
        dst = "sku"
        label = "price"
        time = "day"
        split = { by = "time", val = 2024-02-01, test = 2024-03-01 }
        # more

        [[edges]]
        relation = ["depot", "serves", "customer"]
        file = "sales.csv"
        src = "depot"
        dst = "who"
        features = "price"
    """,
}
BUYS, SERVES = ("customer", "buys", "item"), ("depot", "serves", "customer")


def shop(folder, old="", new=""):
    for name, text in SHOP.items():
        (folder / name).write_text(text.replace(old, new) if old else text)
    graphspool.import_graph(folder, folder / "store")
    return read_store(folder / "store")


def test_an_unknown_end_names_its_file_line_and_value(tmp_path):
    with pytest.raises(graphspool.Error, match=r"sales\.csv, line 3: 'zz' .*items\.csv"):
        shop(tmp_path)


def test_dropping_keeps_relations_aligned(tmp_path):
    store = shop(tmp_path, "# more", 'unknown = "drop"')
    assert named_edges(store, BUYS) == [("c2", "a"), ("c10", "b")]
    assert named_edges(store, SERVES) == [("d1", "c2"), ("d2", "c10")]
    assert store.relations[BUYS].columns["edge_label"].tolist() == [1.5, 3.5]
    assert store.relations[SERVES].columns["edge_attr"].tolist() == [[1.5], [3.5]]
    assert_arrays(store.relations[BUYS].splits, {"train": [0], "val": [], "test": [1]})
    items = store.nodes["item"]
    assert_arrays(items.columns, {"x": np.float32([[1, 2, 1, 2, 1, 1], [3, -1, 3, 4, 0, 1]])})
    assert_arrays(items.splits, {"train": [1], "val": [0]})
    assert store.attributes["names"]["item"]["x"] == ["f_0", "f_1", "vec[2]", "tags=x", "tags=y"]


def test_an_aligned_relation_without_the_split_is_pointed_out(tmp_path):
    for name, text in SHOP.items():
        (tmp_path / name).write_text(text.replace("# more", 'unknown = "drop"'))
    notes = graphspool.import_graph(tmp_path, tmp_path / "store")
    assert any("serves has no split" in note for note in notes)


def test_adding_puts_new_nodes_after_the_table(tmp_path):
    store = shop(tmp_path, "# more", 'unknown = "add"')
    assert store.nodes["item"].ids == ["b", "a", "zz"]
    assert store.nodes["customer"].ids == ["c1", "c2", "c10"]
    assert store.nodes["item"].columns["x"][2].tolist() == [0] * 6
    assert_arrays(store.relations[BUYS].splits, {"train": [0], "val": [1], "test": [2]})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\na,3", "\nb,3", r"items\.csv, line 3: 'b' .* already .*line 2"),
        ("3 4", "3 4 5", "line 3: .* has 3 numbers"),
        ('label = "price"', 'label = "cost"', "no column 'cost'. It has: who, sku"),
        ("label =", "lable =", "unknown key 'lable'"),
        ("nodes.item", "nodes.items", "no relation has the node type 'items'"),
        ('"buys", ', "", "write relation ="),
        ("fill = -1", "fill = true", "`fill` is True"),
        ("fill = -1", "fill = ", "not valid TOML.*line 8"),
        ('time = "day"', "", "a split by time needs `time`"),
        ('"items.csv"', '"item*.tsv"', r"item\*\.tsv: no such table"),
        ("# more", 'unknown = "skip"', "`unknown` is 'skip'"),
        ("# more", 'dates = "us"', "dates is 'us'"),
    ],
)
def test_a_wrong_description_says_what_is_wrong(tmp_path, old, new, message):
    with pytest.raises(graphspool.Error, match=message):
        shop(tmp_path, old, new)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted(SHOP)


def test_parquet_types(tmp_path):
    ids = pa.array([2**64 - 1, 5, 2**53 + 1], pa.uint64())
    nodes = {
        "id": ids,
        "vec": pa.array([[1, 2], None, [5, 6]], pa.list_(pa.float64(), 2)),
        "flag": [True, False, None],
        "tags": [["b", "a"], [], ["b"]],
        "kind": pa.array([10, None, 2]),
        "seen": [datetime.date(1970, 1, day) for day in (1, 2, 3)],
    }
    pq.write_table(pa.table(nodes), tmp_path / "nodes.parquet", row_group_size=2)
    (tmp_path / "split.csv").write_text("split,id\ntest,5\ntrain,18446744073709551615\n")
    (tmp_path / "edges").mkdir()
    for part in range(2):
        dst = pa.array(["5"]).dictionary_encode()
        pq.write_table(
            pa.table({"a": ids[2 * part :][:1], "b": dst}), tmp_path / f"edges/{part}.pq"
        )
    (tmp_path / "g.toml").write_text("""
        [nodes]
        file = "nodes.parquet"
        features = ["vec", "flag"]
        categories = ["tags"]
        label = "kind"
        time = "seen"
        split = { file = "split.csv", id = "id" }
        [edges]
        file = "edges/*.pq"
    """)
    graphspool.import_graph(tmp_path / "g.toml", tmp_path / "store")
    store, nan = read_store(tmp_path / "store"), np.nan
    x = np.float32([[1, 2, 1, 1, 1], [nan, nan, 0, 0, 0], [5, 6, nan, 0, 1]])
    expected = {"x": x, "y": np.array([10, -1, 2]), "time": np.array([0, 86400, 172800])}
    assert_arrays(store.node.columns, expected)
    assert_arrays(store.node.splits, {"test": [1], "train": [0]})
    assert store.edge.edge_index.tolist() == [[0, 2], [1, 1]]
    assert graphspool.open(tmp_path / "store").original_ids([0, 2]).tolist() == [
        2**64 - 1,
        2**53 + 1,
    ]


@pytest.mark.parametrize(
    ("header", "option", "types"),
    [
        ("userId,movieId", {}, ["user", "movie"]),
        ("USERID,MOVIEID", {}, ["user", "movie"]),
        ("user_id,friend_id", {}, ["node"]),
        ("from_account,to_account", {}, ["node"]),
        ("userId,movieId", {"bipartite": False}, ["node"]),
        ("source,target", {"bipartite": True}, ["src", "dst"]),
    ],
)
def test_ends_of_two_kinds_are_two_node_types(tmp_path, header, option, types):
    (tmp_path / "e.csv").write_text(f"{header}\n1,1\n2,1\n")
    graphspool.import_graph(tmp_path / "e.csv", tmp_path / "store", **option)
    assert list(read_store(tmp_path / "store").nodes) == types


def test_ids_that_outgrow_memory_are_numbered_as_a_dict_would(tmp_path):
    rng = np.random.default_rng(0)
    names = np.array([f"{'é' * (n % 3)}{'x' * (n % 40)}{n}" for n in rng.permutation(90_000)])
    declared, ends = names[:30_000], names[rng.integers(len(names), size=(2, 150_000))]
    pq.write_table(pa.table({"id": declared}), tmp_path / "nodes.parquet")
    pq.write_table(pa.table({"a": ends[0], "b": ends[1]}), tmp_path / "edges.parquet")
    (tmp_path / "graph.toml").write_text(
        'nodes.file = "nodes.parquet"\n[edges]\nfile = "edges.parquet"\nunknown = "add"\n'
        'split = { by = "random", val = 0.1, test = 0.2 }'
    )
    added = set(ends.ravel().tolist()) - set(declared.tolist())
    order = declared.tolist() + sorted(added, key=lambda name: (len(name.encode()), name.encode()))
    number = {name: at for at, name in enumerate(order)}
    expected, splits = np.vectorize(number.get)(ends), []
    for memory in ("32MiB", "1GiB"):
        graphspool.import_graph(tmp_path / "graph.toml", tmp_path / memory, memory=memory)
        store, graph = read_store(tmp_path / memory), graphspool.open(tmp_path / memory)
        assert store.node.ids == order
        np.testing.assert_array_equal(store.edge.edge_index, expected)
        np.testing.assert_array_equal(graph.node_ids(ends[:, :9000]), expected[:, :9000])
        np.testing.assert_array_equal(graph.original_ids(expected[:, :9000]), ends[:, :9000])
        splits.append(store.edge.splits)
    assert_arrays(*splits)
    assert np.array_equal(np.sort(np.concatenate([*splits[0].values()])), np.arange(150_000))
    assert len(splits[0]["test"]) == pytest.approx(30_000, rel=0.03)


def test_translating_ids(tmp_path):
    (tmp_path / "e.csv").write_text("user,item\n10,007\n-3,7\n9,7\n")
    graphspool.import_graph(tmp_path / "e.csv", tmp_path / "store")
    graph = graphspool.open(tmp_path / "store")
    users = graph.original_ids(np.arange(3), "user")
    assert users.dtype == np.int64 and sorted(users) == [-3, 9, 10]
    assert graph.node_ids(users, "user").tolist() == [0, 1, 2]
    assert graph.node_ids(["007", 7], "item").tolist() == [1, 0]
    assert graph.original_ids(1, "item") == "007"
    assert graph.node_ids([], "item").shape == graph.original_ids([], "item").shape == (0,)
    assert graph.node_ids(["07", "7", "zzzz"], "item", missing=-1).tolist() == [-1, 0, -1]
    with pytest.raises(graphspool.Error, match="'07'"):
        graph.node_ids(["7", "07"], "item")
    with pytest.raises(IndexError, match="node 2 is out of range"):
        graph.original_ids([2], "item")


def test_original_ids_in_any_collection_are_found_or_refused(tmp_path):
    (tmp_path / "e.csv").write_text("source,target\n10,20\n20,30\n")
    graphspool.import_graph(tmp_path / "e.csv", tmp_path / "store")
    graph, ids = graphspool.open(tmp_path / "store"), [30, 10]
    for given in (
        list(torch.tensor(ids)),
        list(np.array(ids)),
        dict.fromkeys(ids).keys(),
        iter(ids),
    ):
        assert graph.original_ids(graph.node_ids(given)).tolist() == ids
    assert graph.original_ids(graph.node_ids({20})).tolist() == [20]
    for given in ([30.0], list(torch.tensor([30.0])), [[10], [20, 30]]):
        with pytest.raises(graphspool.Error, match="integers or strings"):
            graph.node_ids(given, missing=-1)
