"""Tables in memory, what a description can ask of tables, and a store in place of a HeteroData."""

import datetime
import pickle

import numpy as np
import pandas
import polars
import pytest
import torch
import torch_frame
from stores import assert_arrays, named_edges, read_store
from torch_frame.data import MultiEmbeddingTensor, MultiNestedTensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero

import graphspool
from graphspool.pyg import NeighborLoader

pa = pytest.importorskip("pyarrow", reason="needs the `tables` extra")
dataset = pytest.importorskip("pyarrow.dataset")

BUYS = ("user", "buys", "item")
KINDS = {
    "pandas": pandas.DataFrame,
    "pandas with categories": lambda of: pandas.DataFrame(of).astype({next(iter(of)): "category"}),
    "pandas with an index": lambda of: pandas.DataFrame(of).set_index(next(iter(of))),
    "polars": lambda of: polars.DataFrame(of).cast({next(iter(of)): polars.Categorical}),
    "arrow in chunks": lambda of: pa.concat_tables([pa.table(of)[:1], pa.table(of)[1:]]),
    "arrow batch": pa.record_batch,
    "arrow dataset": lambda of: dataset.dataset(pa.table(of)),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(source, files=(), **options):
        for name in files:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(files[name])
        if isinstance(source, str):
            (tmp_path / "graph.toml").write_text(source)
            source = "graph.toml"
        notes = graphspool.import_graph(source, "store", overwrite=True, **options)
        store = read_store("store")
        store.notes = "\n".join(notes)
        return store

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_tables_in_memory(load, kind):
    days = [datetime.datetime(1970, 1, day) for day in (2, 3, 4)]
    columns = {"user": ["b", "a", "b"], "item": [7, 9, 9], "price": [0.5, None, 2.0], "day": days}
    sales = KINDS[kind](columns)
    store = load(sales, time="day")
    assert named_edges(store, ("user", "to", "item")) == [("b", "7"), ("a", "9"), ("b", "9")]
    expected = {"price": np.float32([0.5, np.nan, 2]), "time": 86400 * np.array([1, 2, 3])}
    assert_arrays(store.edge.columns, expected)

    users = KINDS[kind]({"id": ["b", "a"], "vec": [[1.0, 2.0], [3.0, 4.0]], "tags": [["x"], []]})
    store = load(
        {
            "nodes": {"user": {"file": users, "features": "vec", "categories": ("tags",)}},
            "edges": [
                {"relation": BUYS, "file": sales, "label": "price"},
                {"relation": ("item", "of", "user"), "file": sales, "src": "item", "dst": "user"},
            ],
        }
    )
    assert store.nodes["user"].columns["x"].tolist() == [[1, 2, 1], [3, 4, 0]]
    assert [of.edge_index.tolist() for of in store.relations.values()] == [
        [[0, 1, 0], [0, 1, 1]],
        [[0, 1, 1], [0, 1, 0]],
    ]


def test_what_pandas_alone_can_hold(load):
    numbered = pandas.DataFrame([[5, 6, 7], [8, 9, 10]], index=[3, 1])
    assert named_edges(load(numbered, src=2, dst=1)) == [("7", "6"), ("10", "9")]
    mixed = pandas.DataFrame({"src": [1, "a", 2**70], "dst": [2.0, 3.0, None], "o": [{}, 1, load]})
    assert named_edges(load(mixed, unknown="drop")) == [("1", "2"), ("a", "3")]
    with pytest.raises(
        graphspool.Error, match="the DataFrame, row 3: an empty cell in column 'dst'"
    ):
        load(mixed)
    pairs = np.random.default_rng(0).integers(1000, size=(100_000, 2))
    store = load(pandas.DataFrame(pairs), memory="32MiB")
    np.testing.assert_array_equal(store.edge.edge_index.T, pairs)


def test_what_polars_alone_can_hold(load):
    wide = polars.DataFrame({"src": polars.Series([2**70], dtype=polars.Int128), "dst": [2]})
    assert named_edges(load(wide)) == [(str(2**70), "2")]
    with pytest.raises(graphspool.Error, match=r"a LazyFrame is not a graph.* a DataFrame"):
        load(wide.lazy())


def test_a_list_of_files_with_dates_in_their_names(load):
    files = {
        "b/sales-2024-01-31.csv": "who,what\nann,tea\n",
        "a/7-1970-01-02.csv": "what,who\njam,bo\n",
    }
    edges = '[edges]\nsrc = "who"\ndst = "what"\ntime = {file_name = "%Y-%m-%d"}\n'
    store = load(edges + 'file = ["b/sales-2024-01-31.csv", "a"]', files)
    assert named_edges(store) == [("ann", "tea"), ("bo", "jam")]
    assert store.edge.columns["time"].tolist() == [1_706_659_200, 86400]
    store = load('edges = {file = "1970", time = {file_name = "%Y/%j"}}', {"1970/003.csv": "1,2\n"})
    assert named_edges(store) == [("1", "2")] and store.edge.columns["time"].tolist() == [2 * 86400]
    with pytest.raises(graphspool.Error, match=r"late\.csv: its name has no date like '%Y-%m-%d'"):
        load(edges + 'file = "a"', {"a/late.csv": "who,what\ncy,oil\n"})
    with pytest.raises(graphspool.Error, match="named twice"):
        load(edges + 'file = ["b", "b/*.csv"]')


def test_several_labels(load):
    files = {"n.csv": "id,y_a,f,y_b\n1,1,5,no\n2,,6,yes\n", "e.csv": "src,dst,p,q\n1,3,0.5,7\n"}
    store = load(
        'nodes = {file = "n.csv", label = ["y_*"], features = "*", fill = 9}\n'
        'edges = {file = "e.csv", label = ["q", "p"], unknown = "add"}',
        files,
    )
    y = np.float32([[1, 0], [np.nan, 1], [np.nan, np.nan]])
    assert_arrays(store.node.columns, {"y": y, "x": np.float32([[5], [6], [0]])})
    assert_arrays(store.edge.columns, {"edge_label": np.float32([[7, 0.5]])})
    assert graphspool.open("store").column("y").names == ["y_a", "y_b"]


EVENTS = "src,dst,kind,n,day\n1,2,buy,4,2024-01-01\n2,3,view,,2024-01-02\n3,4,,2.5,2024-01-03\n"


@pytest.mark.parametrize(
    ("where", "sources"),
    [
        ('kind = "buy"', "1"),
        ('KIND = ["view", ""]', "23"),
        ('kind.not = "buy"', "23"),
        ("n = [2.5, 4]", "13"),
        ("n.not = 4", "23"),
        ("n = {min = 0, max = 2.5}", "3"),
        ("day.below = 2024-01-03, src.min = 2", "2"),
    ],
)
def test_a_row_filter(load, where, sources):
    store = load(f'edges = {{file = "e.csv", where = {{{where}}}}}', {"e.csv": EVENTS})
    assert named_edges(store) == [(src, str(int(src) + 1)) for src in sources]
    assert f"kept {len(sources)} of 3 rows" in store.notes


def test_filters_make_several_relations_of_one_file(load):
    edges = [
        {"relation": ("a", of, "a"), "file": "e.csv", "where": {"kind": of}}
        for of in ("buy", "view")
    ]
    store = load({"edges": edges}, {"e.csv": EVENTS + ",,junk,x,y\n"})
    assert [named_edges(store, of["relation"]) for of in edges] == [[("1", "2")], [("2", "3")]]
    with pytest.raises(graphspool.Error, match=r"e\.csv, line 3: '3' in column 'dst' is not among"):
        load({"nodes": {"a": {"file": pa.table({"id": [1, 2]})}}, "edges": edges})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"where": {"kind": "sell"}}, "no rows that `where` keeps"),
        ({"where": {"kind": 3}}, "line 2: 'buy' in column 'kind' is not a number"),
        ({"where": {"n": {"over": 3}}}, "unknown key 'over'"),
        ({"where": {"n": {"min": "a"}}}, "`n` is 'a'"),
        ({"where": {"n": ["a", 1]}}, "a list of one kind"),
        ({"where": {"n": []}}, "a list of one kind"),
        ({"label": ["n", "kind"]}, "'buy' in column 'kind' is not a number"),
        ({"time": {"file_name": "day"}}, "is a format"),
        ({"features": np.ones((2, 2))}, r"has 2 rows, and .*e\.csv has 3"),
        ({"features": np.array(["a"])}, "arrays of numbers"),
        ({"file": []}, "Give a path, a list of paths"),
    ],
)
def test_a_wrong_key_is_explained(load, keys, message):
    with pytest.raises(graphspool.Error, match=message):
        load({"edges": {"file": "e.csv", **keys}}, {"e.csv": EVENTS})


def test_an_array_beside_a_node_table(load, tmp_path):
    array = np.float16([[1, 2], [3, 4], [5, 6]])
    np.save("v.npy", array)
    files = {
        "n.csv": "id,f,c\na,7,p\nb,8,q\nc,9,p\n",
        "e.csv": "src,dst\na,c\n",
        "more.csv": "src,dst\nz,c\n",
    }
    nodes, edges = '[nodes]\nfile = "n.csv"\n', '\n[edges]\nunknown = "add"\nfile = '
    store = load(f'{nodes}features = "v.npy"{edges}"e.csv"', files, copy=False)
    assert_arrays(store.node.columns, {"x": array})
    assert not list(tmp_path.glob("store/*.x.bin"))
    store = load(f'{nodes}features = "v.npy"{edges}"more.csv"', copy=False)
    assert_arrays(store.node.columns, {"x": np.float16([*array, [0, 0]])})
    assert (tmp_path / "v.npy").read_bytes().endswith(array.tobytes())
    store = load(f'{nodes}features = ["v.npy", "f"]\ncategories = "c"\nwhere.c = "p"{edges}"e.csv"')
    assert_arrays(store.node.columns, {"x": np.float32([[7, 1, 2, 1], [9, 5, 6, 1]])})


def frame_of(count):
    def nested(columns, dtype):
        lengths = torch.randint(4, (count, columns)).tolist()
        lists = [[torch.randint(5, (n,)).to(dtype) for n in row] for row in lengths]
        return MultiNestedTensor.from_tensor_mat(lists)

    embeddings = MultiEmbeddingTensor.from_tensor_list([torch.rand(count, n) for n in (2, 3)])
    features = {
        torch_frame.numerical: torch.rand(count, 2),
        torch_frame.categorical: torch.randint(5, (count, 1)),
        torch_frame.timestamp: torch.randint(9, (count, 1, 7)),
        torch_frame.embedding: embeddings,
        torch_frame.multicategorical: nested(2, torch.long),
        torch_frame.sequence_numerical: nested(1, torch.float),
        torch_frame.text_tokenized: {"ids": nested(1, torch.long), "mask": nested(1, torch.bool)},
    }
    widths = {of: 1 if isinstance(value, dict) else value.size(1) for of, value in features.items()}
    names = {of: [f"{of}{at}" for at in range(width)] for of, width in widths.items()}
    return torch_frame.TensorFrame(features, names, torch.rand(count))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    torch.manual_seed(0)
    data = HeteroData()
    data["user"].update({"tf": frame_of(20), "x": torch.rand(20, 3), "time": torch.arange(20)})
    data["item"].update({"tf": frame_of(9), "x": torch.rand(9, 5)})
    data["far"].tf = frame_of(2)
    data[BUYS].edge_index = torch.stack([torch.randint(20, (50,)), torch.randint(9, (50,))])
    data[BUYS].update({"edge_attr": torch.rand(50, 2), "tf": frame_of(50)})
    data["item", "of", "user"].edge_index = data[BUYS].edge_index.flip(0)
    path = tmp_path_factory.mktemp("shop") / "store"
    assert graphspool.import_graph(data, path) == []
    return data, graphspool.open(path)


def test_a_store_keeps_tensor_frames(shop, tmp_path):
    data, graph = shop
    options = {"input_time": torch.full((9,), 12), "time_attr": "time", "batch_size": 4}
    for columns in (None, ["tf"], {"user": "tf", "item": "tf", "buys": "tf", "far": ["tf"]}):
        batch = next(iter(NeighborLoader(graph, [3, 3], "item", columns=columns, **options)))
        assert batch.tf_dict.keys() == data.tf_dict.keys() and len(batch["far"].tf) == 0
        for owner, ids in (("user", "n_id"), ("item", "n_id"), (BUYS, "e_id")):
            assert batch[owner].tf == data[owner].tf[batch[owner][ids]]
            assert not any(key.startswith("tf.") for key in batch[owner])
    stored, own = graph["user"].tf, data["user"].tf
    assert stored[3] == own[3] and stored[2:9] == own[2:9]
    for name in ("col_names_dict", "stypes", "num_rows", "num_cols"):
        assert getattr(stored, name) == getattr(own, name)
    plain = Data(edge_index=torch.tensor([[0], [1]]), tf=own)
    torch.save(plain, tmp_path / "plain.pt")
    graphspool.import_graph(tmp_path / "plain.pt", tmp_path / "plain")
    assert NeighborLoader(tmp_path / "plain", [1])([1]).tf == own[[1, 0]]


def test_a_graph_answers_as_its_hetero_data_does(shop):
    data, graph = shop
    for opened in (graph, graphspool.open(data), pickle.loads(pickle.dumps(graph))):
        assert opened.metadata() == data.metadata()
        for name in ("edge_types", "num_features", "num_node_features", "num_edge_features"):
            assert getattr(opened, name) == getattr(data, name)
        for owner in (*data.node_types, *data.edge_types):
            assert set(opened[owner].keys()) == set(data[owner].keys())
        assert opened["user"].num_nodes == 20 and opened["buys"].num_edges == 50
        np.testing.assert_array_equal(opened["item"].x[:], data["item"].x)
        np.testing.assert_array_equal(opened[BUYS].edge_index, data[BUYS].edge_index)
        assert "time" in opened["user"] and not hasattr(opened["item"], "time")
        assert "buys" in opened and "sells" not in opened
    with pytest.raises(graphspool.Error, match=r"^unknown attribute of 'far' 'x'. There are: 'tf'"):
        graph["far"].x  # noqa: B018


def test_a_model_is_made_from_a_graph_and_its_repr_says_what_it_has(load):
    users = pa.table({"id": [1, 2], "kind": ["b", "a"], "part": ["val", "train"]})
    nodes = {"file": users, "categories": "kind", "split": "part"}
    edges = {"file": pa.table({"src": [1], "dst": [2]}), "relation": ("user", "knows", "user")}
    load({"nodes": {"user": nodes}, "edges": edges})
    graph = graphspool.open("store")
    model = to_hetero(GraphSAGE(graph.num_features["user"], 4, 1), graph.metadata())
    batch = next(iter(NeighborLoader(graph, [1], ("user", graph["user"].train_mask))))
    assert batch["user"].n_id.tolist() == [1, 0]
    assert model(batch.x_dict, batch.edge_index_dict)["user"].shape == (2, 4)
    assert repr(graph).splitlines()[2:] == [
        "  'user': {num_nodes=2, x=[2, 2], node_splits={train: 1, val: 1}},",
        "  ('user', 'knows', 'user'): {num_edges=1},",
        ")",
    ]
    shown = "Column('x' of 'user', dtype=float32, shape=(2, 2), names=['kind=a', 'kind=b'])"
    assert repr(graph["user"].x) == shown
