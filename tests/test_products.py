"""The sparse product under each of its shapes, against PyG and float64 scipy."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import torch
from graphs import make_store
from products import SHAPES, random_graph, shaped
from stores import read_store
from torch_geometric import nn, transforms
from torch_geometric.data import Data

import graphspool
from graphspool._base import EDGE
from graphspool._engine import Settings
from graphspool._graph import inner_graph, open_with
from graphspool._jobs import Matrix, NodeSet, Propagator, new_matrix


def columns(store):
    return read_store(store).nodes["node"].columns


def matrix_of(arrays, norm, loops=False, weighted=False):
    src, dst = arrays["edge_index"]
    count = len(arrays["x"])
    weights = arrays["edge_weight"].astype(float) if weighted else np.ones(len(src))
    if loops:
        own = np.ones(count)
        own[src[src == dst]] = weights[src == dst]
        weights = np.concatenate([weights[src != dst], own])
        src, dst = (np.concatenate([of[src != dst], np.arange(count)]) for of in (src, dst))
    degrees = np.bincount(dst, weights, count)
    degrees[degrees == 0] = np.inf
    scales = {"sum": 1, "mean": degrees[dst], "sym": np.sqrt(degrees[dst] * degrees[src])}
    return scipy.sparse.csr_array((weights / scales[norm], (dst, src)), (count, count))


@pytest.mark.parametrize("seed", range(6))
def test_every_shape_gives_the_same_bytes_and_the_right_ones(tmp_path, seed):
    dtype = ["float16", "float32", "float64", "int16", "uint8", "float32"][seed]
    arrays = random_graph(seed, dtype)
    store = make_store(tmp_path, arrays)
    norm, loops, weighted = ["sym", "mean", "sum"][seed % 3], seed in (0, 1, 5), seed % 2 == 1
    options = {"norm": norm, "self_loops": loops, "weights": "edge_weight" if weighted else None}
    for shape in SHAPES:
        with shaped(shape):
            graphspool.derive(store, "propagate", "x", name=shape, dtype="float64", **options)
    found = [columns(store)[f"{shape}_hop1"] for shape in SHAPES]
    assert len({rows.tobytes() for rows in found}) == 1
    expected = matrix_of(arrays, norm, loops, weighted) @ arrays["x"].astype(float)
    np.testing.assert_allclose(found[0], expected, 1e-11, 1e-11)


@pytest.mark.parametrize("shape", SHAPES)
def test_hops_are_those_of_sign_sgconv_and_lgconv(tmp_path, shape):
    arrays = random_graph(10 + list(SHAPES).index(shape))
    store = make_store(tmp_path, arrays)
    x, edges, weights = (torch.from_numpy(arrays[of]) for of in ("x", "edge_index", "edge_weight"))
    with shaped(shape):
        made = graphspool.derive(store, "propagate", "x", hops=3)
        graphspool.derive(store, "propagate", "x", hops=2, self_loops=True, name="sg")
        graphspool.derive(store, "propagate", "x", weights="edge_weight", name="lg")
    assert made["names"] == ["x_hop1", "x_hop2", "x_hop3"]
    sign, simple = transforms.SIGN(3)(Data(x=x, edge_index=edges)), nn.SGConv(1, 1, K=2)
    simple.lin = torch.nn.Identity()
    expected = {f"x_hop{hop}": sign[f"x{hop}"] for hop in (1, 2, 3)}
    expected |= {"sg_hop2": simple(x, edges), "lg_hop1": nn.LGConv()(x, edges, weights)}
    found = columns(store)
    for name, rows in expected.items():
        np.testing.assert_allclose(found[name], rows, 1e-4, 1e-5, err_msg=name)


@pytest.mark.parametrize("shape", SHAPES)
def test_fused_products_of_some_rows(tmp_path, shape):
    seed = 20 + list(SHAPES).index(shape)
    arrays, rng = random_graph(seed), np.random.default_rng(seed)
    graph = inner_graph(graphspool.open(make_store(tmp_path, arrays), "8MiB", tmp_path / "scratch"))
    x, count, norm = arrays["x"], len(arrays["x"]), ["sym", "mean"][seed % 2]
    weights = "edge_weight" if seed % 3 else None
    own = Propagator(graph, EDGE, norm=norm, self_loops=seed % 4 < 2, weights=weights)
    matrix = matrix_of(arrays, norm, seed % 4 < 2, bool(weights))
    given, added, wanted = (np.unique(rng.integers(count, size=count // 8)) for _ in range(3))
    sets = [NodeSet.of(rng.permutation(ids), count) for ids in (given, added, wanted)]
    sparse, extra = (x * np.isin(np.arange(count), ids)[:, None] for ids in (given, added))
    with new_matrix(graph, x[given].shape, "float32", sets[0]) as out:
        out.append(x[given].astype(float))
    with shaped(shape):
        options = {"alpha": 0.7, "plus": Matrix(x[added], sets[1]), "beta": 0.3, "clamp": (0, 1)}
        some = own.multiply(out.matrix, only=sets[2], **options)
        narrow = own.multiply(x, dtype="float16", **options)
    expected = (0.7 * matrix @ sparse + 0.3 * extra).clip(0, 1)
    np.testing.assert_allclose(some.rows[:], expected[wanted], 1e-5, 1e-6)
    assert not some.take(np.setdiff1d(np.arange(count), wanted)).any()
    np.testing.assert_allclose(
        narrow.rows[:], (0.7 * matrix @ x + 0.3 * extra).clip(0, 1), 1e-3, 1e-6
    )
    src, dst = arrays["edge_index"]
    assert np.array_equal(
        own.sources_of(sets[2]).ids(), np.union1d(wanted, src[np.isin(dst, wanted)])
    )
    assert np.array_equal(
        own.reached_from(sets[0]).ids(), np.union1d(given, dst[np.isin(src, given)])
    )
    del own, out, some, narrow
    assert not list(tmp_path.glob("scratch/temp-*"))


def test_node_sets():
    rng = np.random.default_rng(0)
    for count in (1, 63, 64, 65, 1000):
        ids = np.unique(rng.integers(count, size=rng.integers(count)))
        nodes, (start, stop) = NodeSet.of(ids, count), np.sort(rng.integers(len(ids) + 1, size=2))
        places = np.where(
            np.isin(np.arange(count), ids), np.searchsorted(ids, np.arange(count)), -1
        )
        assert np.array_equal(nodes.places(np.arange(count)), places)
        assert np.array_equal(nodes.ids(), ids) and np.array_equal(
            nodes.ids(start, stop), ids[start:stop]
        )


@pytest.mark.parametrize("shape", ["whole", "copied slices", "tiles"])
def test_a_quantised_column_gives_the_product_of_its_decoded_rows(tmp_path, shape):
    store = make_store(tmp_path, random_graph(30, width=40))
    graphspool.derive(store, "quantize", "x", bits=4)
    graphspool.derive(store, "cast", "x_int4", dtype="float32", name="plain")
    with shaped(shape):
        for column in ("x_int4", "plain"):
            graphspool.derive(store, "propagate", column)
    graph = graphspool.open(store)
    assert graph.column("x_int4_hop1")[:].tobytes() == graph.column("plain_hop1")[:].tobytes()


@pytest.mark.parametrize("shape", ["planned", "tiles"])
def test_a_hub_that_is_larger_than_the_budget(tmp_path, shape):
    """Its edges take 1.6 MB. A sum of them in float32 would be off by 0.3%."""
    sources = np.arange(400_000) % 5000
    arrays = {"x": np.full((5000, 2), 0.1, np.float32), "edge_index": [sources, 0 * sources + 7]}
    graph = inner_graph(graphspool.open(make_store(tmp_path, arrays), "1MiB"))
    with shaped(shape):
        rows = Propagator(graph, EDGE, norm="mean").multiply(graph.column("x", "node")).rows[:]
    assert np.flatnonzero(rows[:, 0]).tolist() == [7] and rows[7, 1] == np.float32(0.1)


@pytest.mark.parametrize("shape", ["whole", "tiles"])
@pytest.mark.parametrize("name", ["offsets", "sources", "x", "edge_weight"])
def test_damage_is_found(tmp_path, shape, name):
    store = make_store(tmp_path, random_graph(31))
    (file,) = store.glob(f"*.{name}.bin")
    damaged = bytearray(file.read_bytes())
    damaged[43] ^= 0x40
    file.write_bytes(damaged)
    weights = "edge_weight" if name == "edge_weight" else None
    with shaped(shape), pytest.raises(graphspool.Error, match=f"{name}.bin.*checksum"):
        graphspool.derive(store, "propagate", "x", weights=weights)
    assert not list(store.glob("derived-*"))


def test_ctrl_c_stops_a_product_and_gives_its_memory_back(tmp_path):
    """Reading the column would take an hour."""
    store = make_store(tmp_path, random_graph(32, width=3000))
    speed = {"latency_s": 0, "reads_per_s": 1e5, "bytes_per_s": 2e4, "folders": [str(store)]}
    settings = Settings.of("64MiB", tmp_path / "scratch", slow_disk=speed | {"slowdown": None})
    graph = inner_graph(open_with(store, settings))
    own, timer = (
        Propagator(graph, EDGE),
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]),
    )
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        own.multiply(graph.column("x", "node"))
    assert graph.store.engine.tenant(0, 1 << 30).bytes == 64 << 20


def test_hops_go_on_from_those_that_are_there_only_if_the_work_is_the_same(tmp_path):
    arrays = random_graph(33)
    store, matrix = make_store(tmp_path, arrays), matrix_of(arrays, "sym")

    def files():
        return {path.name for path in store.glob("derived-*hop?.bin")}

    graphspool.derive(store, "propagate", "x", hops=2)
    before = files()
    # What a job that was killed in its third hop leaves.
    (store / "derived-dead.work").mkdir()
    (store / "derived-dead-2.x_hop3.bin").touch()
    for other in ({"hops": 2}, {"hops": 3, "norm": "mean"}, {"hops": 3, "self_loops": True}):
        with pytest.raises(FileExistsError, match="x_hop1"):
            graphspool.derive(store, "propagate", "x", **other)
    graphspool.derive(store, "propagate", "x", hops=3)
    assert before < files() and len(files()) == 3 and not list(store.glob("*dead*"))
    expected = matrix @ (matrix @ (matrix @ arrays["x"]))
    np.testing.assert_allclose(columns(store)["x_hop3"], expected, 1e-4, 1e-5)

    graphspool.derive(store, "sum", "x", name="x", overwrite=True)
    with pytest.raises(FileExistsError, match="x_hop1"):
        graphspool.derive(store, "propagate", "x", hops=4)
    graphspool.derive(store, "propagate", "x", hops=4, overwrite=True)
    assert not before & files()
    np.testing.assert_allclose(columns(store)["x_hop1"], matrix @ columns(store)["x"], 1e-4, 1e-4)


def test_two_jobs_for_the_same_columns_land_once(tmp_path):
    store = make_store(tmp_path, random_graph(34))
    with ThreadPoolExecutor(3) as pool:
        names = ["a", "a", "b"]
        jobs = [
            pool.submit(graphspool.derive, store, "propagate", "x", hops=2, name=n) for n in names
        ]
    assert [isinstance(job.exception(), FileExistsError) for job in jobs].count(True) == 1
    assert np.array_equal(columns(store)["a_hop2"], columns(store)["b_hop2"])
    assert len(list(store.glob("derived-*"))) == 4


@pytest.mark.parametrize(
    ("operation", "options", "message"),
    [
        ("propagate", {"hops": 0}, "hops"),
        ("propagate", {"norm": "max"}, "'max'.*'sym'"),
        ("propagate", {"weights": "w"}, "'w'"),
        ("propagate", {"weights": "pair"}, "a weight is one number"),
        ("propagate", {"over": "buys"}, "joins two node types"),
        ("propagate", {"over": "buys", "norm": "sum", "hops": 2}, "joins two node types"),
        ("propagate", {"name": "x_hop1", "hops": 1}, None),
        ("mean", {"hops": 2}, "mean takes no hops"),
        ("cast", {"self_loops": True}, "cast takes no self_loops"),
    ],
)
def test_arguments(tmp_path, operation, options, message):
    edges = np.array([[0, 1], [1, 2]])
    arrays = {"user/x": np.ones((3, 2)), "item/x": np.ones((3, 2))}
    arrays |= {"user___knows___user/edge_index": edges, "user___knows___user/pair": edges}
    store = make_store(tmp_path, arrays | {"user___buys___item/edge_index": edges})
    if message is None:
        made = graphspool.derive(store, operation, "x", of="user", **options)
        assert made["over"] == ["user", "knows", "user"]
        return
    with pytest.raises(graphspool.Error, match=message):
        graphspool.derive(store, operation, "x", of="user", **options)
