import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from graphs import command, flip_bit, make_store, random_arrays, save, typed_arrays

import graphspool


def all_edges(graph):
    """Every edge as (source, destination, id), as the sampler sees them."""
    batch = next(iter(graphspool.Loader(graph, [-1], batch_size=10**6, columns=[])))
    return np.column_stack([*batch.n_id[batch.edge_index], batch.e_id])


def assert_holds(store, arrays):
    graph = graphspool.open(store)
    src, dst = arrays["edge_index"]
    order = np.lexsort((src, dst))
    assert np.array_equal(all_edges(graph), np.column_stack([src[order], dst[order], order]))
    assert np.array_equal(graph.edge_index(), arrays["edge_index"])
    for name, array in arrays.items():
        if name.endswith("_idx"):
            assert np.array_equal(graph.split(name[:-4]), array)
        elif name != "edge_index":
            assert graph.column(name).dtype == array.dtype
            assert np.array_equal(graph.column(name)[:], array)


FORMS = {
    "plain": lambda name, a: a,
    "floats": lambda name, a: a.astype(np.float32) if name.endswith(("index", "idx")) else a,
    "narrow": lambda name, a: a.astype(np.uint16) if name.endswith(("index", "idx")) else a,
    "rows of edges": lambda name, a: np.ascontiguousarray(a.T) if name == "edge_index" else a,
    "transposed edges": lambda name, a: a.T if name == "edge_index" else a,
    "fortran": lambda name, a: np.asfortranarray(a),
    "big-endian": lambda name, a: a.astype(a.dtype.newbyteorder(">")),
    "both": lambda name, a: np.asfortranarray(a.astype(a.dtype.newbyteorder(">"))),
    "tall splits": lambda name, a: a[:, None] if name.endswith("_idx") else a,
}


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_ordinary_form_gives_the_same_store(tmp_path, form, copy):
    arrays, rng = random_arrays(), np.random.default_rng(1)
    arrays["cube"] = rng.integers(99, size=(300, 2, 3, 4)).astype(np.int16)
    arrays["edge_attr"] = rng.random((2000, 3)).astype(np.float16)
    arrays["time"] = rng.integers(99, size=2000)
    saved = {name: FORMS[form](name, array) for name, array in arrays.items()}
    assert_holds(make_store(tmp_path, saved, copy=copy), arrays)


@pytest.mark.parametrize("version", [(2, 0), (3, 0)])
def test_later_header_versions(tmp_path, version):
    arrays = random_arrays()
    with (save(tmp_path / "source", arrays) / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, arrays["x"], version)
    graphspool.import_graph(tmp_path / "source", tmp_path / "g")
    assert_holds(tmp_path / "g", arrays)


def test_a_graph_larger_than_the_budget(tmp_path):
    arrays = random_arrays(nodes=70_000, edges=900_000, width=40)
    saved = {**arrays, "x": np.asfortranarray(arrays["x"])}
    assert_holds(make_store(tmp_path, saved, memory="32MiB"), arrays)


def test_undirected_merges_repeats_only_without_edge_columns(tmp_path):
    arrays = random_arrays()
    src, dst = arrays["edge_index"].tolist()
    merged = all_edges(graphspool.open(make_store(tmp_path / "a", arrays, undirected=True)))
    pairs = {*zip(src, dst, strict=True), *zip(dst, src, strict=True)}
    assert sorted(map(tuple, merged[:, :2].tolist())) == sorted(pairs)
    assert np.array_equal(merged[:, 2], np.arange(len(pairs)))

    arrays["edge_attr"] = np.arange(2000)
    kept = all_edges(graphspool.open(make_store(tmp_path / "b", arrays, undirected=True)))
    rows = {*zip(src, dst, range(2000), strict=True), *zip(dst, src, range(2000), strict=True)}
    assert sorted(map(tuple, kept.tolist())) == sorted(rows)


def test_a_reverse_relation_shares_its_columns(tmp_path):
    arrays = typed_arrays()
    graph = graphspool.open(make_store(tmp_path, arrays, undirected=True))
    reverse = ("item", "rev_to", "user")
    assert np.array_equal(
        graph.edge_index(None, reverse), arrays["user___to___item/edge_index"][::-1]
    )
    assert np.array_equal(graph.column("time", reverse)[:], arrays["user___to___item/time"])
    with pytest.raises(graphspool.Error, match=r"unknown column.*'z'.*There are: 'x'"):
        graph.column("z", "user")


def test_edges_alone_and_no_edges(tmp_path):
    lone = graphspool.open(
        make_store(tmp_path / "a", {"edge_index": np.array([[0, 1, 9], [4, 4, 2]])})
    )
    assert (lone.num_nodes(), lone.num_edges()) == (10, 3)
    arrays = {"edge_index": np.empty((2, 0), int), "x": np.ones((4, 0), np.float32)}
    assert_holds(make_store(tmp_path / "b", arrays), arrays)


def changed(name, at, value, dtype=None):
    def change(arrays):
        arrays[name] = arrays[name].astype(dtype or arrays[name].dtype)
        arrays[name][at] = value

    return change


@pytest.mark.parametrize(
    ("spoil", "kind", "message"),
    [
        (changed("edge_index", (1, 77), 300), IndexError, "edge_index.npy: edge 77 has the id 300"),
        (changed("edge_index", (0, 5), -1), IndexError, "edge 5 has the id -1.*out of range"),
        (changed("edge_index", (0, 9), 1.5, float), ValueError, "edge 9 .* 1.5.*not a whole"),
        (changed("edge_index", (0, 9), np.nan, float), ValueError, "NaN.*not a whole"),
        (changed("edge_index", (0, 9), 2**24, "f4"), ValueError, "float32 rounds ids"),
        (changed("val_idx", 3, 999), IndexError, "val_idx.npy: entry 3 has the id 999"),
        (lambda a: a.update(y=a["y"][1:]), ValueError, r"y.npy: has shape \(299,\).*300 nodes"),
        (lambda a: a.update(edge_attr=a["y"]), ValueError, "edge_attr.npy.*2000 edges"),
        (lambda a: a.update(edge_index=a["x"]), ValueError, r"edge_index.npy.*\[2, E\]"),
        (lambda a: a.pop("edge_index"), ValueError, "edge_index.npy"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, spoil, kind, message):
    arrays = random_arrays()
    spoil(arrays)
    with pytest.raises(kind, match=message) as caught:
        make_store(tmp_path, arrays)
    assert isinstance(caught.value, graphspool.Error)
    assert os.listdir(tmp_path) == ["source"]


def test_the_command_names_each_fault_in_one_line(tmp_path):
    source, store = save(tmp_path / "source", random_arrays()), tmp_path / "g"

    def refused(*args):
        result = command(*args)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        return result.stderr

    assert "at least 32MiB" in refused("import", source, store, "--memory", "1MiB")
    assert "not a size" in refused("import", source, store, "--memory", "lots")
    assert "not found" in refused("import", tmp_path / "nothing", store)
    assert "not a store" in refused("info", source)
    facts = json.loads(command("import", source, store, "--json").stdout)
    assert (facts["nodes"][0]["count"], facts["relations"][0]["count"]) == (300, 2000)
    assert "already exists" in refused("import", source, store)
    assert "column x: float32 [300, 24]" in command("info", store).stdout
    assert "ok" in command("verify", store).stdout
    os.truncate(source / "x.npy", 5000)
    assert "x.npy: truncated" in refused("import", source, tmp_path / "h")
    assert sorted(os.listdir(tmp_path)) == ["g", "source"]


def test_a_killed_import_leaves_no_store_and_can_be_repeated(tmp_path):
    arrays = random_arrays()
    source, store = save(tmp_path / "source", arrays), tmp_path / "g"
    die = "import os, sys; from graphspool._importers import build; "
    die += "build.write(lambda _: os._exit(9), sys.argv[1])"
    assert subprocess.run([sys.executable, "-c", die, store]).returncode == 9
    assert not store.exists()
    graphspool.import_graph(source, store)
    assert_holds(store, arrays)
    assert sorted(os.listdir(tmp_path)) == ["g", "source"]


def test_verify_names_a_flipped_bit_in_any_file(tmp_path, capsys):
    from graphspool._cli import main

    store = make_store(tmp_path, typed_arrays(), undirected=True)
    for path in sorted(store.iterdir()):
        flip_bit(path, path.stat().st_size // 2)
        assert main(["verify", str(store)]) == 1
        assert path.name in capsys.readouterr().err
        flip_bit(path, path.stat().st_size // 2)
    assert main(["verify", str(store)]) == 0


@pytest.mark.parametrize("pattern", ["*.x.bin", "*.sources.bin"])
def test_a_damaged_store_never_gives_a_batch(tmp_path, pattern):
    store = make_store(tmp_path, random_arrays())
    (path,) = store.glob(pattern)
    before = path.stat()
    flip_bit(path, 100)
    with pytest.raises(OSError, match=f"{path.name}: changed or damaged"):
        list(graphspool.Loader(store, [2]))
    # Decay leaves the time as it was.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(OSError, match=f"{path.name}: changed or damaged"):
        list(graphspool.Loader(store, [2]))
    os.truncate(path, 100)
    with pytest.raises(OSError, match=f"{path.name}: truncated"):
        graphspool.open(store)


def test_no_copy_notices_a_change_and_forgives_a_touch(tmp_path):
    arrays = random_arrays()
    store, features = make_store(tmp_path, arrays, copy=False), tmp_path / "source/x.npy"
    assert sum(path.stat().st_size for path in store.glob("*column*.bin")) == 0
    os.utime(features, (1, 1))
    assert_holds(shutil.copytree(store, tmp_path / "moved", copy_function=shutil.copy), arrays)

    loader = graphspool.Loader(graphspool.open(store, hot_fraction=0), [2])
    flip_bit(features, 4000)
    with pytest.raises(graphspool.Error, match=r"x\.npy: changed while"):
        list(loader)
    with pytest.raises(graphspool.Error, match=r"x\.npy: changed or damaged"):
        graphspool.open(store)
    features.unlink()
    with pytest.raises(FileNotFoundError, match=r"x\.npy: is missing"):
        graphspool.open(store)


def test_the_package_imports_without_torch():
    check = "import sys, graphspool, graphspool._cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
