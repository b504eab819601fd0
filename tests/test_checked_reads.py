"""The right bytes, or an error: under flipped bits, and under stores that change while in use."""

import json
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from manifests import envelope, read_manifest, write_manifest
from training import refusal, result

import graphspool

NODES, SEEDS, VICTIM = 40_000, np.arange(600), 300
RANDOM = np.random.default_rng(0)
#: `x` is too large to be read whole for one row's sake.
ARRAYS = {
    "edge_index": RANDOM.integers(NODES, size=(2, 200_000)),
    "x": RANDOM.random((NODES, 130), np.float32),
    "narrow": RANDOM.random((NODES, 3), np.float32),
}


def imported(folder, name="graph.gs", arrays=ARRAYS, **options):
    (source := folder / f"{name}.source").mkdir()
    for column, array in arrays.items():
        np.save(source / column, array)
    graphspool.import_graph(source, folder / name, **options)
    return folder / name


def as_version_1(store):
    def strip(value):
        if isinstance(value, dict):
            return {key: strip(of) for key, of in value.items() if key != "units"}
        return list(map(strip, value)) if isinstance(value, list) else value

    kind, content = read_manifest(store)
    write_manifest(store, kind, strip(content))
    for file in store.glob("*.crc"):
        file.unlink()
    return store


def flip(store, array, place):
    """Flips a bit as a disk would, leaving the file's time. A second call mends it."""
    path = store / array["file"]["path"]
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(array["extents"][0]["offset"] + place)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip_row(store, name, row=VICTIM):
    flip(store, read_manifest(store)[1]["nodes"][0]["columns"][name], row * ARRAYS[name][0].nbytes)


def loader_of(store, plan="direct", **options):
    graph = graphspool.open(store, scratch=store.parent / "scratch", **options)
    return graphspool.Loader(graph, [3], nodes=SEEDS, batch_size=20, seed=0, plan=plan)


def check(batches):
    for batch in batches:
        assert np.array_equal(batch.x, ARRAYS["x"][batch.n_id])
        assert np.array_equal(batch.narrow, ARRAYS["narrow"][batch.n_id])
        assert np.array_equal(batch.n_id[batch.edge_index], ARRAYS["edge_index"][:, batch.e_id])


JOBS = {
    "cold rows": lambda store: check(loader_of(store, hot_fraction=0)),
    "hot file": lambda store: check(loader_of(store, hot_fraction=0.2)),
    "window": lambda store: check(loader_of(store, "sweep", hot_fraction=0)),
    "whole": lambda store: check(loader_of(store)),
    "spool": lambda store: loader_of(store).spool(store.parent / "spool"),
    "rows": lambda store: [graphspool.open(store).column(of)[[VICTIM]] for of in ("x", "narrow")],
    "range": lambda store: [graphspool.open(store).column(of)[5:900] for of in ("x", "narrow")],
}


@pytest.mark.parametrize("kind", ["copied", "no copy", "version 1", "upgraded"])
@pytest.mark.parametrize("name", ["x", "narrow"])
def test_a_flipped_bit_is_an_error_and_does_not_outlive_its_repair(kind, name, tmp_path):
    store = imported(tmp_path, copy=kind in ("copied", "version 1"))
    if kind in ("version 1", "upgraded"):
        as_version_1(store)
    if kind == "upgraded":
        assert result("verify", store, "--upgrade")["upgraded"] == 6
    for job, run in JOBS.items():
        if (kind, name) == ("version 1", "x") and job in ("cold rows", "rows"):
            continue
        flip_row(store, name)
        with pytest.raises(graphspool.Error, match=f"{name}.(bin|npy): changed or damaged"):
            run(store)
        flip_row(store, name)
        run(store)
        shutil.rmtree(tmp_path / "scratch", ignore_errors=True)
    check(graphspool.Spool(tmp_path / "spool"))


@pytest.mark.parametrize("given", ["by name", "as a column", "as features"])
def test_layerwise_checks_the_rows_of_a_version_1_store(given, tmp_path):
    from graphspool._training.answers.node_classes import _Features
    from graphspool.inference import layerwise

    store = as_version_1(imported(tmp_path))
    flip_row(store, "x")
    graph = graphspool.open(store, "16MiB", tmp_path / "scratch")
    task = SimpleNamespace(features={"node": ["x"]}, widths={"node": 130}, learns_rows=False)
    inputs = {
        "by name": lambda: "x",
        "as a column": lambda: graph.column("x"),
        "as features": lambda: _Features(graph, task, "node"),
    }
    with pytest.raises(graphspool.Error, match=r"x\.bin: changed or damaged"):
        layerwise(graph, [lambda x: x[:, :1]], tmp_path / "out", x=inputs[given]())


def test_an_upgrade_is_whole_or_not_at_all_and_keeps_spools_and_states(tmp_path):
    store = as_version_1(imported(tmp_path))
    state = loader_of(store).state_dict()
    loader_of(store).spool(tmp_path / "spool", topology_only=True)
    before = {file.name: file.stat().st_size for file in store.iterdir()}
    flip_row(store, "x")
    assert "x.bin: changed or damaged" in refusal("verify", store, "--upgrade")
    assert {file.name: file.stat().st_size for file in store.iterdir()} == before
    flip_row(store, "x")
    assert [result("verify", store, "--upgrade")["upgraded"] for _ in range(2)] == [6, 0]
    assert json.loads((store / "manifest.json").read_text())["version"] == 2
    loader_of(store).load_state_dict(state)

    next(store.glob("*.crc")).unlink()
    assert "is missing" in refusal("verify", store)
    assert result("verify", store, "--upgrade")["upgraded"] == 1
    flip_row(store, "x")
    with pytest.raises(graphspool.Error, match="changed or damaged"):
        check(graphspool.Spool(tmp_path / "spool", "8MiB"))


@pytest.mark.parametrize("options", [{}, {"hot_fraction": 0.2}, {"memory": "3MiB"}])
@pytest.mark.parametrize("how", ["copied over", "with its old times", "cut short", "replaced"])
def test_a_store_that_changes_in_mid_epoch_gives_its_old_rows_or_an_error(how, options, tmp_path):
    store = imported(tmp_path)
    changed = {
        "edge_index": ARRAYS["edge_index"][::-1],
        "x": -ARRAYS["x"],
        "narrow": -ARRAYS["narrow"],
    }
    other = imported(tmp_path, "other.gs", changed)
    batches = iter(loader_of(store, **options))
    check([next(batches)])
    if how == "replaced":
        shutil.rmtree(store)
        other.rename(store)
        return check(batches)
    for file in store.iterdir():
        before = file.stat()
        file.write_bytes(b"" if how == "cut short" else (other / file.name).read_bytes())
        if how == "with its old times":
            os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(graphspool.Error, match=r"graph\.gs/.*(changed|truncated)"):
        check(batches)


def test_another_name_or_mode_is_no_change(tmp_path):
    store = as_version_1(imported(tmp_path))
    batches = iter(loader_of(store, hot_fraction=0.2))
    next(batches)
    for file in store.iterdir():
        file.chmod(0o444)
        os.link(file, tmp_path / file.name)
    check(batches)


def test_a_bus_error_that_is_not_ours_still_ends_the_process(tmp_path):
    script = (
        "import sys, numpy, graphspool\n"
        "loader = graphspool.Loader(sys.argv[1], [1]); next(iter(loader))\n"
        "own = numpy.memmap(sys.argv[2], 'u1', 'w+', shape=9000); open(sys.argv[2], 'w'); own.sum()"
    )
    line = [sys.executable, "-c", script, imported(tmp_path), tmp_path / "own"]
    assert subprocess.run(line, timeout=120).returncode == -7


@pytest.mark.parametrize("version", [1, 99])
def test_scratch_of_another_version_is_built_again(version, tmp_path):
    store = imported(tmp_path)
    check(loader_of(store, hot_fraction=0.2))
    indexes = [*tmp_path.glob("scratch/hot-*/entry.json"), *tmp_path.glob("scratch/ranks-*/*.json")]
    for index in indexes:
        index.write_text(envelope("graphspool-scratch", "[]", version))
    loader = loader_of(store, hot_fraction=0.2)
    check(loader)
    assert loader.stats()["hit_rate"] > 0.5
    assert {json.loads(index.read_text())["version"] for index in indexes} == {2}


def table_of(ids, path):
    path.write_text("source,target\n" + "".join(f"{of},{ids[0]}\n" for of in ids), "utf-8")
    graphspool.import_graph(path, path.with_suffix(".gs"))
    return path.with_suffix(".gs")


@pytest.mark.parametrize("is_old", [False, True])
def test_original_ids_are_checked_and_stay_the_open_graphs_own(is_old, tmp_path):
    ids = [f"é{at * 7919 % 9001}" for at in range(9000)]
    store = table_of(ids, tmp_path / "edges.csv")
    graph = graphspool.open(as_version_1(store) if is_old else store)
    nodes = graph.node_ids(ids)
    assert graph.original_ids(nodes).tolist() == ids
    assert graph.node_ids(["é", "é90011", ids[5]], missing=-1).tolist() == [-1, -1, nodes[5]]
    for name in ("text", "offsets", "order"):
        array = read_manifest(store)[1]["nodes"][0]["extras"][f"original_id_{name}"]
        flip(store, array, 1000)
        with pytest.raises(graphspool.Error, match="changed or damaged"):
            graph.node_ids(ids)
        flip(store, array, 1000)
    shutil.rmtree(store)
    table_of([f"new{at}" for at in range(9000)], tmp_path / "edges.csv")
    assert graph.original_ids(nodes).tolist() == ids


def test_one_long_id_does_not_pad_all_the_others(tmp_path):
    ids = [f"page/{at}" for at in range(5000)]
    ids[7] += "a" * 3000
    graph = graphspool.open(table_of(ids, tmp_path / "edges.csv"), memory="32MiB")
    nodes = graph.node_ids(ids)
    found = graph.original_ids(nodes.reshape(2, -1))
    assert found.dtype == object and found.tolist() == [ids[:2500], ids[2500:]]
    assert graph.original_ids(nodes[:9]).dtype == "U3006"
