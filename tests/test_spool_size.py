"""Spools under a cap, whose batches share cold rows."""

import json
import os
import re
import shutil

import numpy as np
import pytest
from graphs import epochs_of, fingerprint, flip_bit, make_store, random_arrays
from manifests import read_manifest

import graphspool
from graphspool._cli import main

EPOCHS = 3
#: It leaves room for few hot rows.
MEMORY = "2MiB"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    arrays = random_arrays(6000, 30_000, 128)
    arrays["z"] = arrays["x"][:, ::2] + 1
    arrays["empty"] = arrays["x"][:, :0]
    arrays["edge_attr"] = np.arange(30_000 * 11, dtype=np.int32).reshape(-1, 11)
    return make_store(tmp_path_factory.mktemp("store"), arrays)


def loader_of(store, memory=MEMORY, **options):
    options = {"batch_size": 25, "shuffle": True, "seed": 1, **options}
    if "edges" not in options:
        options["nodes"] = np.arange(500)
    return graphspool.Loader(graphspool.open(store, memory), [3, 2], **options)


@pytest.fixture(scope="module")
def expected(store):
    return epochs_of(loader_of(store, "1GiB"), EPOCHS)


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def shared_in(folder):
    spool = read_manifest(folder)[1]
    places = zip(spool["columns"], spool["parts"][0]["places"], strict=True)
    return [column["keys"][0] for column, of in places if of]


def sizes_named(loader, path, cap=0, **options):
    """The least size and the uncapped one."""
    with pytest.raises(OSError, match=f"at least .* limit is {cap} bytes. Raise that") as caught:
        loader.spool(path, EPOCHS, max_size=cap, **options)
    assert not path.exists() and not path.with_suffix(".partial").exists()
    return [int(size) for size in re.findall(r"\((\d+) bytes\)", str(caught.value))]


@pytest.fixture(scope="module")
def capped(store, tmp_path_factory):
    path, loader = tmp_path_factory.mktemp("capped") / "s", loader_of(store)
    least, most = sizes_named(loader, path)
    loader.spool(path, EPOCHS, max_size=(least + most) // 2)
    return path


def test_each_cap_is_met_with_the_same_batches_and_few_reads(store, expected, tmp_path):
    loader = loader_of(store)
    least, most = sizes_named(loader, tmp_path / "s")
    assert sizes_named(loader, tmp_path / "s", least - 1) == [least, most]
    assert least < 0.7 * most
    reads = []
    for thirds in range(4):
        path, cap = tmp_path / str(thirds), least + (most - least) * thirds // 3
        loader.spool(path, EPOCHS, max_size=cap)
        assert cap - 10_000 < size_of(path) <= cap
        spool = graphspool.Spool(path, MEMORY)
        assert epochs_of(spool, EPOCHS) == expected
        reads.append(spool.stats()["reads"])
        # Wide rows are shared first, and no rows without need.
        assert shared_in(path) == [["n0/x", "n0/z"], ["n0/x", "n0/z"], ["n0/x"], []][thirds]
    direct = loader_of(store, plan="direct")
    epochs_of(direct, EPOCHS)
    assert reads == sorted(reads, reverse=True) and 2 * reads[1] < direct.stats()["reads"]


def test_the_least_spool_has_each_row_once(store, expected, tmp_path):
    loader = loader_of(store, columns=["x"])
    loader.spool(tmp_path / "s", EPOCHS, max_size=sizes_named(loader, tmp_path / "s")[0])
    asked = {row for batch in expected for row in np.frombuffer(batch["node", "n_id"][2], np.int64)}
    stored = sum(
        (tmp_path / "s" / name).stat().st_size for name in ("hot0.bin", "rank0/packs0.bin")
    )
    assert stored == 512 * len(asked)


def test_a_capped_spool_shuffles_indexes_shards_and_replays_in_any_budget(capped, expected):
    spool = graphspool.Spool(capped, "1GiB", shuffle=True, seed=0)
    order = [expected.index(batch) for batch in epochs_of(spool, EPOCHS)]
    assert sorted(order) == list(range(60)) != order
    assert fingerprint(spool[41]) == expected[41]
    shard = graphspool.Spool(capped, "1500KiB", shard="exact", rank=1, world_size=2)
    assert epochs_of(shard, EPOCHS) == expected[1::2]


def test_a_rank_needs_only_its_own_folder(store, tmp_path):
    links = {"edges": np.arange(72), "neg_sampling": "binary", "disjoint": True, "batch_size": 6}
    loader, path = loader_of(store, **links), tmp_path / "s"
    least, most = sizes_named(loader, path, world_size=3)
    loader.spool(path, EPOCHS, world_size=3, max_size=(least + most) // 2)
    assert size_of(path) <= (least + most) // 2 and (path / "rank1/places0.bin").exists()
    expected = epochs_of(loader, EPOCHS)
    assert epochs_of(graphspool.Spool(path), EPOCHS) == expected
    for rank in (0, 2):
        shutil.rmtree(path / f"rank{rank}")
    assert (
        epochs_of(graphspool.Spool(path, shard="exact", rank=1, world_size=3), EPOCHS)
        == expected[1::3]
    )


@pytest.mark.parametrize("name", ["packs0.bin", "places0.bin"])
def test_damage_to_shared_rows_is_named_and_never_replayed(
    capped, expected, tmp_path, name, capsys
):
    path, seen = shutil.copytree(capped, tmp_path / "s") / "rank0" / name, []
    before = path.stat()
    flip_bit(path, before.st_size // 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    spool = graphspool.Spool(tmp_path / "s")
    with pytest.raises(OSError, match=f"{name}: .*damaged"):
        for _ in range(EPOCHS):
            seen.extend(map(fingerprint, spool))
    assert seen == expected[: len(seen)]
    assert main(["verify", str(tmp_path / "s")]) == 1
    assert name in capsys.readouterr().err


@pytest.mark.parametrize("has_new_cap", [False, True])
def test_a_capped_spool_resumes_unless_its_cap_changes(store, expected, tmp_path, has_new_cap):
    copy, path = shutil.copytree(store, tmp_path / "store"), tmp_path / "s"
    least, most = sizes_named(loader_of(copy), path)
    x, attributes = (next(copy.glob(f"*.{name}.bin")) for name in ("x", "edge_attr"))

    def spoil(file):
        before = file.stat()
        file.write_bytes((~np.fromfile(file, np.uint8)).tobytes())
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))

    # The run fails in its last column. The first is done, so the next run need not read it.
    spoil(attributes)
    with pytest.raises(OSError, match=r"edge_attr\.bin: .*damaged"):
        loader_of(copy).spool(path, EPOCHS, max_size=most - 500_000)
    progress = json.loads((tmp_path / "s.partial/progress.json").read_text())["content"]
    assert progress["ordered"][0]["next_pack"] == 60
    spoil(attributes)
    # A run that is killed also leaves what it was sorting.
    (tmp_path / "s.partial/uses7.spill").write_bytes(bytes(20_000))
    if not has_new_cap:
        spoil(x)
    cap = least if has_new_cap else most - 500_000
    loader_of(copy).spool(path, EPOCHS, max_size=cap)
    assert size_of(path) <= cap
    assert epochs_of(graphspool.Spool(path), EPOCHS) == expected


def test_folded_batches_replay_from_shared_rows(store, tmp_path):
    path, loader = tmp_path / "s", loader_of(store, fold="mean", columns=["x", "y", "empty"])
    cap = sum(sizes_named(loader, path)) // 2
    loader.spool(path, EPOCHS, max_size=cap)
    assert size_of(path) <= cap and shared_in(path) == ["n0/x"]
    expected = epochs_of(loader, EPOCHS)
    assert epochs_of(graphspool.Spool(path, MEMORY), EPOCHS) == expected
    # The budget of a replay counts the folded rows, not those that they are made of.
    largest = max(len(of["node", "x"][2]) + len(of["node", "y"][2]) for of in expected)
    assert read_manifest(path)[1]["largest"]["rows_bytes"] == largest


@pytest.mark.parametrize("fold", [None, "sum"])
def test_quantised_rows_are_shared_as_they_are_stored(store, tmp_path, fold):
    copy, path = shutil.copytree(store, tmp_path / "store"), tmp_path / "s"
    graphspool.derive(copy, "quantize", "x")
    loader = loader_of(copy, "1200KiB", columns=["x_int8"], fold=fold)
    least, _ = sizes_named(loader, path)
    loader.spool(path, EPOCHS, max_size=least)
    assert least - 10_000 < size_of(path) <= least and shared_in(path) == ["n0/x_int8"]
    packs = read_manifest(path)[1]["parts"][0]["packs"][0]
    assert packs["file"]["bytes"] == packs["shape"][0] * (128 + 8)
    assert epochs_of(graphspool.Spool(path), EPOCHS) == epochs_of(loader, EPOCHS)


def test_the_command_takes_a_cap(store, tmp_path, capsys):
    words = f"spool {store} {tmp_path / 's'} --fanout 3,2 --batch-size 50 --memory 3MiB --max-size"
    assert main([*words.split(), "1MB"]) == 1
    least = re.search(r"at least (\S+)", capsys.readouterr().err)[1]
    assert main([*words.split(), least]) == 0
    assert "n0/x" in shared_in(tmp_path / "s")
