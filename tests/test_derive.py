"""Derived columns, against float64 scipy."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
from stores import read_store

import graphspool

WRITES = ("author", "writes", "paper")
AUTHORS = 700


def make(folder, x, edges=5000, **options):
    """The last author has no paper, and the first has half of all."""
    rng = np.random.default_rng(0)
    author = rng.integers(AUTHORS - 1, size=edges) * rng.integers(2, size=edges)
    arrays = {
        "paper/x": x,
        "paper/train_idx": np.array([5, 1, 1, 8, 3, 0]),
        "author/age": rng.integers(90, size=AUTHORS),
        "author___writes___paper/edge_index": np.stack([author, rng.integers(len(x), size=edges)]),
        "author___writes___paper/edge_attr": rng.normal(1e6, 1, (edges, 2)),
        "author___writes___paper/train_idx": np.arange(0, edges, 2),
    }
    for name, array in arrays.items():
        (folder / "arrays" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / "arrays" / name, array)
    graphspool.import_graph(folder / "arrays", folder / "store", **options)
    ends = tuple(arrays["author___writes___paper/edge_index"])
    return folder / "store", scipy.sparse.csr_array((np.ones(edges), ends), (AUTHORS, len(x)))


def assert_rounded(found, exact):
    """Within half a step of the type, and a little for the order of the additions."""
    step = np.spacing(np.abs(exact).astype(found.dtype)).astype(np.float64)
    assert found.shape == exact.shape
    assert (np.abs(found - exact) <= 0.501 * step + 1e-11).all()


def mean(matrix, rows):
    return matrix @ rows.astype(np.float64) / np.maximum(matrix.sum(1), 1)[:, None]


@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "bool"])
def test_means_and_sums_either_way(tmp_path, dtype, undirected):
    x = np.random.default_rng(1).normal(0, 3, (900, 11)).round(1).astype(dtype)
    store, matrix = make(tmp_path, x, undirected=undirected)
    graphspool.derive(store, "mean", "x", of="author", over="writes")
    graphspool.derive(store, "sum", "x", of="author", over=WRITES, dtype="float64")
    graphspool.derive(store, "sum", "age", of="paper")
    nodes = read_store(store).nodes
    columns = nodes["author"].columns
    assert columns["x"].dtype == (dtype if "float" in dtype else "float32")
    assert_rounded(columns["x"], mean(matrix, x))
    assert_rounded(columns["x_sum"], matrix @ x.astype(np.float64))
    assert_rounded(nodes["paper"].columns["age"], matrix.T @ columns["age"])


def test_a_column_larger_than_the_budget_gives_the_same_bytes(tmp_path):
    x = np.random.default_rng(1).normal(size=(70_000, 7, 11)).astype(np.float16)
    store, matrix = make(tmp_path, x, edges=700_000, copy=False)
    for memory in ("32MiB", "1GiB"):
        graphspool.derive(store, "mean", "x", of="author", name=f"x{memory}", memory=memory)
    columns = read_store(store).nodes["author"].columns
    assert columns["x32MiB"].tobytes() == columns["x1GiB"].tobytes()
    assert_rounded(columns["x32MiB"], mean(matrix, x.reshape(len(x), -1)).reshape(-1, 7, 11))


def test_an_untyped_graph_takes_the_nodes_that_point_in(tmp_path):
    np.save(tmp_path / "edge_index.npy", [[0, 1, 1], [2, 2, 0]])
    np.save(tmp_path / "x.npy", np.float32([1, 2, 4]))
    graphspool.import_graph(tmp_path, tmp_path / "store")
    graphspool.derive(tmp_path / "store", "mean", "x")
    assert graphspool.open(tmp_path / "store").column("x_mean")[:].tolist() == [2, 0, 1.5]


@pytest.mark.parametrize("operation", ["standard", "minmax"])
def test_scaling_is_fitted_on_the_split_alone(tmp_path, operation):
    x = np.random.default_rng(1).normal(size=(50, 3)).astype(np.float32)
    x[:, 1], x[3, 2], x[20] = 7, np.nan, 1000
    store, _ = make(tmp_path, x, undirected=True)
    before = read_store(store)
    cases = [
        ("paper", "x", x.astype(np.float64), [0, 1, 3, 5, 8]),
        ("rev_writes", "edge_attr", before.edge.columns["edge_attr"], slice(None, None, 2)),
    ]
    for of, column, values, train in cases:
        record = graphspool.derive(store, operation, column, of=of, name="scaled")
        if operation == "standard":
            shift, scale = np.nanmean(values[train], 0), np.nanstd(values[train], 0)
        else:
            shift = np.nanmin(values[train], 0)
            scale = np.nanmax(values[train], 0) - shift
        scale[scale == 0] = 1
        after = read_store(store)
        found = (after.nodes["paper"] if of == "paper" else after.edge).columns["scaled"]
        np.testing.assert_allclose(found, (values - shift) / scale, rtol=1e-7, atol=1e-7)
        np.testing.assert_allclose([record["shift"], record["scale"]], [shift, scale], rtol=1e-8)
        kept = graphspool.open(store).column("scaled", of).derivation
        np.testing.assert_allclose(kept["scale"], record["scale"], rtol=1e-15)


def test_casts_round_as_numpy_and_torch_do(tmp_path):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(1)
    x = (rng.normal(size=(500, 9)) * 10.0 ** rng.integers(-9, 4, (500, 9))).astype(np.float32)
    x[0, :4] = [-0.0, np.inf, 65519, 2049]
    store, _ = make(tmp_path, x)
    graphspool.derive(store, "cast", "x", of="paper", dtype=torch.bfloat16)
    reading, idle = graphspool.open(store), graphspool.open(store)
    reading.column("x", "paper")[0]
    graphspool.derive(store, "cast", "x", of="paper", dtype=np.float16, name="x", overwrite=True)
    columns = read_store(store).nodes["paper"].columns
    assert columns["x"].tobytes() == x.astype(np.float16).tobytes()
    assert (
        columns["x_bfloat16"].tobytes()
        == torch.tensor(x).bfloat16().view(torch.int16).numpy().tobytes()
    )
    np.testing.assert_array_equal(reading.column("x", "paper")[:], x)
    with pytest.raises(graphspool.Error, match="replaced since the store was opened"):
        idle.column("x", "paper")[0]
    assert len(list(store.glob("*.x.bin"))) == 1


def test_replacing_leaves_the_users_own_file(tmp_path):
    store, _ = make(tmp_path, np.ones((9, 2)), copy=False)
    graphspool.derive(store, "cast", "x", of="paper", dtype="float16", name="x", overwrite=True)
    assert np.load(tmp_path / "arrays/paper/x.npy").sum() == 18


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("cast", "x"), {"of": "paper", "dtype": "float16"}, "row 4 .* too large for float16"),
        (("sum", "x"), {"of": "author", "dtype": "float16"}, "row 0 .* too large for float16"),
        (("cast", "x"), {"of": "paper"}, "needs a dtype"),
        (("cast", "x"), {"of": "paper", "dtype": "int8"}, "unknown dtype 'int8'"),
        (("median", "x"), {}, "unknown operation 'median'"),
        (("mean", "z"), {"of": "author"}, "of 'paper' 'z'. There are: 'x'"),
        (("mean", "x"), {"of": "writer"}, "'writer'.*'author'"),
        (("mean", "x"), {"of": "author", "over": "cites"}, "'cites'.*writes"),
        (("mean", "x"), {"of": "author", "name": "age"}, 'has a column "age"'),
        (("mean", "x"), {"of": "author", "memory": "1MiB"}, "at least 32MiB"),
        (("minmax", "x"), {"of": "paper", "fit": "val"}, "'val'. There are: 'train'"),
        (("minmax", "x"), {"of": "paper", "over": "writes"}, "takes no over"),
    ],
)
def test_a_failure_leaves_the_store_as_it_was(tmp_path, arguments, options, message):
    x = np.ones((9, 2))
    x[4, 1] = 1e5
    store, _ = make(tmp_path, x)
    before = {path.name: path.read_bytes() for path in store.iterdir()}
    with pytest.raises(graphspool.Error, match=message):
        graphspool.derive(store, *arguments, **options)
    assert {path.name: path.read_bytes() for path in store.iterdir()} == before


def test_a_damaged_source_is_not_derived_from(tmp_path):
    store, _ = make(tmp_path, np.ones((9, 2)))
    next(store.glob("*.x.bin")).write_bytes(np.zeros((9, 2)).tobytes())
    with pytest.raises(graphspool.Error, match="checksum"):
        graphspool.derive(store, "mean", "x", of="author")


def test_derives_at_once_all_land_and_clear_what_a_killed_one_left(tmp_path):
    store, _ = make(tmp_path, np.ones((9, 2)))
    (store / "derived-dead.work").mkdir()
    (store / "derived-dead-0.x.bin").touch()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: graphspool.derive(store, "sum", "x", of="author", name=n), "abcd"))
    assert set(read_store(store).nodes["author"].columns) == {"age", *"abcd"}
    assert not list(store.glob("*dead*"))


def test_the_command(tmp_path):
    store, _ = make(tmp_path, np.arange(9.0))
    command = [sys.executable, "-m", "graphspool", "derive", store, "minmax", "x", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["scale"] == [8]
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode and "--overwrite" in again.stderr and "Traceback" not in again.stderr
