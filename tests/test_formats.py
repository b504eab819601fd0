"""Files written by each format version must open in every later release.

The reader here follows docs/formats.md alone, with json and numpy, and must agree with graphspool.
"""

import json
import math
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.write import ARRAYS, FILMS, MODELS, STATES, UNITS, USERS, loader_for
from graphs import epochs_of
from manifests import checksums, crc32c, read_manifest
from training import refusal, result

import graphspool

V1 = Path(__file__).parent / "fixtures" / "v1"
V2 = V1.with_name("v2")
STORES = [V1 / "store", V1 / "plain", V1 / "flipped", V1 / "tables", V2 / "units"]
SPOOLS = [V1 / f"{kind}spool" for kind in ("", "topology-", "triplet-", "mask-")]
SPOOLS += [V2 / "capped-spool"]
#: By their codes in a record. numpy has no bfloat16.
TYPES = ["?", "<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8", "<f2", "<u2", "<f4", "<f8"]


def extents(folder, array):
    data = (folder / array["file"]["path"]).read_bytes()
    assert len(data) == array["file"]["bytes"]
    parts = [data[of["offset"] : of["offset"] + of["bytes"]] for of in array["extents"]]
    assert [checksums(part) for part in parts] == [of["crc32c"] for of in array["extents"]]
    return parts


def rows_in(data, array):
    dtype = np.dtype(array["dtype"].replace("bfloat16", "uint16")).newbyteorder("<")
    return np.frombuffer(data, dtype).reshape(-1, *array["shape"][1:])


def whole(folder, array):
    return rows_in(b"".join(extents(folder, array)), array).reshape(array["shape"])


def edges_of(folder, store, relation):
    """The source, the destination and the row of each edge."""
    degrees = np.diff(whole(folder, relation["offsets"]).astype(np.int64))
    sources = whole(folder, relation["sources"])
    rows = whole(folder, relation["edge_ids"]) if relation["edge_ids"] else range(len(sources))
    assert len(degrees) == store["nodes"][relation["dst"]]["count"]
    return np.stack([sources, np.repeat(np.arange(len(degrees)), degrees), rows])


def arrays_in(record):
    while record:
        dtype, stored, dimensions = record[:3]
        shape, start = np.frombuffer(record, "<u8", dimensions, 3).tolist(), 3 + 8 * dimensions
        elements = np.frombuffer(record, TYPES[stored], math.prod(shape), start)
        yield elements.astype(TYPES[dtype]).reshape(shape)
        record = record[start + elements.nbytes :]


def pack_of(folder, packs, places, at):
    if places is None:
        return rows_in(extents(folder, packs)[at], packs)
    rows, numbers = whole(folder, packs), rows_in(extents(folder, places)[at], places)
    assert int(crc32c(rows[np.sort(numbers[1:])].tobytes()), 16) == numbers[0]
    return rows[numbers[1:]]


def fields_of(folder, spool, epoch, index):
    """A batch as `{"GROUP/NAME": array}`."""
    parts = len(spool["parts"])
    part = spool["parts"][index % parts]
    place = epoch * len(range(index % parts, spool["batches"], parts)) + index // parts
    arrays = arrays_in(extents(folder, part["records"])[place])
    fields = {key: next(arrays) for key in spool["keys"]}
    places = part.get("places", [None] * len(part["packs"]))
    for column, *of in zip(spool["columns"], part["packs"], places, strict=True):
        for at, key in enumerate(column["keys"]):
            pack = pack_of(folder, *of, place * len(column["keys"]) + at)
            fields[key] = np.concatenate([whole(folder, column["hot"]), pack])[next(arrays)]
    assert next(arrays, None) is None
    for lookup in (spool["layout"]["store"] or {"lookups": []})["lookups"]:
        fields[lookup["key"]] = whole(V1 / "store", lookup["array"])[fields[lookup["rows"]]]
    return fields


def batch_of(layout, fields):
    """A batch as `{owner: {name: array}}`."""

    def group(name):
        return {k.split("/", 1)[1]: of for k, of in fields.items() if k.startswith(f"{name}/")}

    batch = {name: group(f"n{at}") for at, name in enumerate(layout["nodes"])}
    batch |= {tuple(name): group(f"e{at}") for at, name in enumerate(layout["relations"])}
    for at in layout["without_e_id"]:
        del batch[tuple(layout["relations"][at])]["e_id"]
    for at, seeds in enumerate(layout["seeds"]):
        own = group(f"s{at}")
        rows, time = own.pop("rows"), own.pop("time", None)
        if seeds["ids_as_input"]:
            own["input_id"] = rows
        if isinstance(seeds["of"], str):
            own["batch_size"] = len(rows)
            timed = "seed_time"
        else:
            timed = "seed_time" if layout["negatives"] == "triplet" else "edge_label_time"
        if layout["negatives"] == "binary":
            labels = own.get("edge_label", np.ones(len(rows), np.float32)) + seeds["shift_labels"]
            count = own["edge_label_index"].shape[1]
            own["edge_label"] = np.pad(labels, (0, count - len(labels)))
            time = None if time is None else np.resize(time, count)
        if time is not None and seeds["time_dtype"]:
            own[timed] = time.astype(seeds["time_dtype"])
        owner = seeds["of"] if isinstance(seeds["of"], str) else tuple(seeds["of"])
        batch.setdefault(owner, {}).update(own)
    return batch


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(found[name], expected[name], str(name), strict=True)


@pytest.mark.parametrize("folder", [*STORES, *SPOOLS], ids=lambda of: of.name)
def test_old_files_verify(folder):
    assert result("verify", folder)["ok"]


@pytest.mark.parametrize(("name", "unit_bytes"), [("x", 520), ("narrow", 512)])
def test_unit_checksums_are_as_described(name, unit_bytes):
    folder = V2 / "units"
    array = read_manifest(folder)[1]["nodes"][0]["columns"][name]
    data, units = UNITS[name].tobytes(), array["units"]
    assert (units["bytes"], units["lead"]) == (unit_bytes, 0)
    parts = [data[at : at + unit_bytes] for at in range(0, len(data), unit_bytes)]
    expected = [int(crc32c(part, units["seed"]), 16) for part in parts]
    assert whole(folder, units["crc32c"]).tolist() == expected
    assert np.array_equal(graphspool.open(folder).column(name)[[39, 3]], UNITS[name][[39, 3]])


@pytest.mark.parametrize("folder", STORES, ids=lambda of: of.name)
def test_a_store_is_as_described(folder):
    graph = graphspool.open(folder)
    kind, store = read_manifest(folder)
    types = [of["name"] for of in store["nodes"]]
    relations = [(types[of["src"]], of["name"], types[of["dst"]]) for of in store["relations"]]
    assert (kind, store["typed"]) == ("graphspool-store", graph.typed)
    assert (types, relations) == (graph.node_types, graph.relations)
    owners = dict(zip(types, store["nodes"], strict=True))
    assert [of["count"] for of in store["nodes"]] == list(map(graph.num_nodes, types))
    for relation, of in zip(relations, store["relations"], strict=True):
        owners[relation] = of if of["reverse_of"] is None else store["relations"][of["reverse_of"]]
        edges, ends = edges_of(folder, store, of), graph.edge_index(None, relation)
        assert np.array_equal(np.lexsort(edges[[2, 0, 1]]), np.arange(edges.shape[1]))
        expected = {(*ends[:, row], row) for row in range(of["rows"])}
        if of["symmetric"] and of["edge_ids"]:
            expected |= {(dst, src, row) for src, dst, row in expected}
        assert sorted(map(tuple, edges.T)) == sorted(expected)
        assert of["ends"] is None or np.array_equal(whole(folder, of["ends"]).T, ends)
    for owner, of in owners.items():
        assert_same(
            {name: graph.column(name, owner)[:] for name in graph.columns(owner)},
            {name: whole(folder, array) for name, array in of["columns"].items()},
        )
        assert_same(
            {name: graph.split(name, owner) for name in graph.splits(owner)},
            {
                name.removesuffix("_mask"): np.flatnonzero(whole(folder, array))
                for name, array in of["columns"].items()
                if name.endswith("_mask")
            }
            | {name: whole(folder, array) for name, array in of["splits"].items()},
        )


def test_a_store_holds_its_source():
    graph = graphspool.open(V1 / "store")
    assert np.array_equal(graph.column("x", "item")[:], ARRAYS["item/x"])
    assert np.array_equal(graph.split("train"), ARRAYS["user/train_idx"])
    assert np.array_equal(graph.edge_index(None, "buys"), ARRAYS["user___buys___item/edge_index"])


def test_relations_with_the_same_rows_are_hidden_together():
    graph, (_, store) = graphspool.open(V1 / "flipped"), read_manifest(V1 / "flipped")
    assert [sorted(of[1] for of in pair) for pair in store["attributes"]["same_rows"]] == [
        ["buys", "rev_buys"]
    ]
    # Row 36 joins the same two nodes as row 0, and only a match by row leaves it.
    (batch,) = graphspool.Loader(graph, [-1], edges=("buys", [0]), exclude_targets=True)
    assert "rev_buys" in batch and sorted(batch["rev_buys"]["e_id"]) == [12, 24, 36]


def test_original_ids_are_as_described():
    graph, (_, store) = graphspool.open(V1 / "tables"), read_manifest(V1 / "tables")
    for nodes in store["nodes"]:
        text, offsets, order = (
            whole(V1 / "tables", nodes["extras"][f"original_id_{part}"])
            for part in ("text", "offsets", "order")
        )
        spelt = [text[start:stop].tobytes() for start, stop in pairwise(offsets)]
        assert [spelt[node] for node in order] == sorted(spelt, key=lambda id: (len(id), id))
        kind = store["attributes"]["original_ids"][nodes["name"]]
        ids = [id.decode() if kind == "str" else int(id) for id in spelt]
        assert ids == {"user": USERS, "film": sorted(FILMS)}[nodes["name"]]
        assert graph.original_ids(np.arange(len(ids)), nodes["name"]).tolist() == ids
        assert graph.node_ids(ids, nodes["name"]).tolist() == list(range(len(ids)))
    with pytest.raises(graphspool.Error, match="There are none"):
        graph.extra("original_id_text")


def test_names_and_derivations_are_as_described():
    graph, (_, store) = graphspool.open(V1 / "tables"), read_manifest(V1 / "tables")
    names, derived = store["attributes"]["names"], store["attributes"]["derived"]
    x, y, scaled = (graph.column(name, "user") for name in ("x", "y", "x_standard"))
    assert names["user"] == {"x": x.names, "y": y.names}
    assert (x.names, y.names, x.derivation) == (["age", "city=a", "city=b"], ["free", "paid"], None)
    made = derived["user"]["x_standard"]
    assert made == scaled.derivation and (made["operation"], made["fit"]) == ("standard", "train")
    np.testing.assert_allclose(scaled[:] * made["scale"] + made["shift"], x[:], atol=1e-5)
    assert derived["film"]["x"] == graph.column("x", "film").derivation
    assert derived["film"]["x"]["over"] == ["user", "rates", "film"]


@pytest.mark.parametrize("folder", SPOOLS, ids=lambda of: of.name)
def test_a_spool_is_as_described(folder):
    options = {"graph": V1 / "store"} if folder.name == "topology-spool" else {}
    (kind, spool), replay = read_manifest(folder), graphspool.Spool(folder, **options)
    assert (kind, spool["epochs"], spool["batches"]) == ("graphspool-spool", 2, len(replay))
    for epoch in range(spool["epochs"]):
        for index, batch in enumerate(replay):
            expected = batch_of(spool["layout"], fields_of(folder, spool, epoch, index))
            assert expected.keys() == {*batch.nodes, *batch.edges}
            for owner, fields in expected.items():
                assert_same(batch[owner], fields)
    # The same seed still gives the same batches.
    assert epochs_of(replay) == epochs_of(loader_for(folder))


@pytest.mark.parametrize("name", STATES)
def test_an_old_state_resumes(name):
    state, loader = json.loads((V1 / name).read_text()), loader_for(V1 / name)
    place = {"version": 1, "seed": loader.seed, "epoch": 1, "step": 1, "order": None}
    assert state == {**place, "world_size": 1, "request": state["request"]}
    rest = epochs_of(loader)[len(loader) + 1 :]
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert rest and epochs_of(loader, 1) == rest


@pytest.mark.parametrize("model", MODELS)
def test_old_weights_predict_the_same(model, tmp_path):
    run, out = V1 / f"models/{model}.ckpt", tmp_path / "now.npy"
    result("predict", V1 / "plain", out, "--run", run, "--output", "scores")
    np.testing.assert_allclose(np.load(out), np.load(run.with_suffix(".npy")), 1e-4)


def test_an_old_run_predicts_and_resumes(tmp_path):
    run = shutil.copytree(V1 / "run", tmp_path / "run")
    best, last = (torch.load(run / name, weights_only=True) for name in ("best.ckpt", "last.ckpt"))
    assert list(best) == ["graphspool"] and best["graphspool"]["version"] == 1
    assert list(best["graphspool"]) == ["version", "task", "settings", "best"]
    assert list(best["graphspool"]["best"]) == ["epoch", "val_acc", "weights"]
    assert list(last["graphspool"]) == [*best["graphspool"], "sums"]

    result("predict", V1 / "tables", tmp_path / "now.npy", "--run", run, "--output", "scores")
    np.testing.assert_allclose(np.load(tmp_path / "now.npy"), np.load(run / "scores.npy"), 1e-5)
    resumed = result("train", V1 / "tables", "--resume", run, "--epochs", 2)
    assert resumed.keys() >= json.loads((V1 / "run/result.json").read_text()).keys()
    steps = torch.load(run / "last.ckpt", weights_only=True)["global_step"]
    assert steps == 2 * last["global_step"] > 0

    torch.save({"graphspool": best["graphspool"] | {"version": 3}}, run / "best.ckpt")
    assert "has version 3" in refusal("predict", V1 / "tables", tmp_path / "new.npy", "--run", run)
