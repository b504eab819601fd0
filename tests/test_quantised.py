"""Quantised columns, against numpy and a reader that follows docs/formats.md."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from fixtures.write import QUANTISED
from manifests import read_manifest, write_manifest
from training import command, refusal, result

import graphspool

FIXTURE = Path(__file__).parent / "fixtures" / "v2" / "quantised"
ROWS = 600
#: Of a place's standard deviation, on normal values.
ERRORS = {8: 0.008, 4: 0.13}


def rounded(values, dtype):
    """To the nearest of `dtype`, as float64."""
    return torch.from_numpy(values).to(getattr(torch, dtype)).double().numpy()


def numbers(rows):
    rows = (rows.astype(np.uint32) << 16).view(np.float32) if rows.dtype == np.uint16 else rows
    return rows.astype(np.float64)


def as_described(store, name):
    array = read_manifest(store)[1]["nodes"][0]["columns"][name]
    codec, dtype, count = array["codec"], array["dtype"], array["shape"][0]
    wide, item = np.dtype("<f8" if dtype == "float64" else "<f4"), int(dtype[-2:]) // 8
    offsets, scales = (np.frombuffer(bytes.fromhex(codec[k]), wide) for k in ("offsets", "scales"))
    rows = np.fromfile(store / array["file"]["path"], np.uint8).reshape(count, -1)
    step, place = numbers(rows[:, :2].copy().view("<u2")), rows[:, 2:4].copy().view("<u2")
    kept = rows[:, 4 : 4 + item].copy().view("<u2" if dtype == "bfloat16" else dtype)
    codes, greatest = rows[:, 4 + item :].view(np.int8), 2 ** (codec["bits"] - 1) - 1
    if codec["bits"] == 4:
        codes = np.stack([codes << 4 >> 4, codes >> 4], -1).reshape(count, -1)[:, : len(scales)]
    values = rounded(offsets + codes.astype(wide) * abs(step).astype(wide) * scales, dtype)
    for code, meaning in [(-greatest - 1, np.nan), (-greatest, -np.inf), (greatest, np.inf)]:
        values[(step < 0) & (codes == code)] = meaning
    np.put_along_axis(values, place, numbers(kept), 1)
    return values.reshape(array["shape"])


def store_of(folder, x, **options):
    edges = np.random.default_rng(0).integers(len(x), size=(2, 900)) if len(x) else [[], []]
    arrays = {"x": x, "edge_index": np.array(edges, np.int64), "train_idx": np.arange(len(x))[::2]}
    (folder / "source").mkdir()
    for name, array in arrays.items():
        np.save(folder / "source" / name, array)
    graphspool.import_graph(folder / "source", folder / "store", **options)
    return folder / "store"


def read(store, name):
    return numbers(graphspool.open(store).column(name)[:])


def quantised(folder, x, bits=8):
    """What comes back, and the error that was reported."""
    made = graphspool.derive(store := store_of(folder, x), "quantize", "x", bits=bits)
    return read(store, made["name"]), made["error"]


def normal(*shape):
    return np.random.default_rng(1).standard_normal(shape)


def test_the_fixture_is_as_described():
    assert result("verify", FIXTURE)["ok"]
    for name in graphspool.open(FIXTURE).columns():
        np.testing.assert_array_equal(found := read(FIXTURE, name), as_described(FIXTURE, name))
        np.testing.assert_allclose(found, QUANTISED["x"], rtol=0.08)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_each_place_keeps_its_own_precision(tmp_path, dtype, bits):
    sizes = np.logspace(-3, 3, 45).reshape(5, 9)
    store = store_of(tmp_path, (normal(ROWS, 5, 9) + 2) * sizes)
    graphspool.derive(store, "cast", "x", dtype=dtype, name="x", overwrite=True)
    made = graphspool.derive(store, "quantize", "x", bits=bits)
    source, column = map(graphspool.open(store).column, ["x", f"x_int{bits}"])
    assert (column.shape, column[:2].dtype) == (source.shape, source[:2].dtype)
    assert column.derivation["error"] == pytest.approx(made["error"])
    x, found, some = numbers(source[:]), numbers(column[:]), [599, 3, 3, 77]
    assert np.array_equal(found, as_described(store, made["name"]))
    assert np.array_equal(numbers(pickle.loads(pickle.dumps(column))[some]), found[some])
    assert np.array_equal(numbers(column[101:333]), found[101:333])

    relative = (np.sqrt(((found - x) ** 2).mean(0)) / x.std(0)).reshape(-1)
    assert relative.max() < ERRORS[bits]
    expected = {
        "relative": np.sqrt((relative**2).mean()),
        "worst_relative": relative.max(),
        "worst_place": relative.argmax(),
        "rms": np.sqrt(((found - x) ** 2).mean()),
        "max": abs(found - x).max(),
        "coarse_rows": 0,
    }
    assert made["error"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("bits", [8, 4])
def test_outliers_come_back_and_spare_other_values(tmp_path, bits):
    x = normal(ROWS, 40).astype(np.float32)
    x[::20, 7], x[1, 3], x[2, :3] = -999, np.finfo(np.float32).max, [1e6, -5e5, 2e5]
    with pytest.warns(UserWarning, match="1 rows with several outliers"):
        found, error = quantised(tmp_path, x, bits)
    assert (found[::20, 7] == -999).all() and found[1, 3] == x[1, 3]
    np.testing.assert_allclose(found[2, :3], x[2, :3], atol=5e5 / 2 ** (bits - 1))
    assert abs(np.delete(found - x, 2, 0)).max() < 3 * ERRORS[bits]
    assert error["coarse_rows"] == 1


def test_places_with_long_tails_spare_the_others(tmp_path):
    values = normal(4000, 104)
    odds = np.exp(8 * values[:, 64:])
    x = np.hstack([values[:, :64], odds / odds.sum(1, keepdims=True)]).astype(np.float32)
    found, error = quantised(tmp_path, x)
    assert (np.sqrt(((found - x) ** 2).mean(0)) < 0.015 * x.std(0)).all()
    assert error["coarse_rows"] == 0


def test_a_column_is_not_replaced_by_a_far_worse_one(tmp_path):
    x = normal(ROWS, 40).astype(np.float32)
    x[::20, 7:9] = -9999
    store = store_of(tmp_path, x)
    files = sorted(store.iterdir())
    with pytest.raises(graphspool.Error, match=r"30 rows .* NaN\. It was not replaced"):
        graphspool.derive(store, "quantize", "x", name="x", overwrite=True)
    assert np.array_equal(read(store, "x"), x) and sorted(store.iterdir()) == files
    with pytest.warns(UserWarning, match="30 rows"):
        graphspool.derive(store, "quantize", "x")


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_constants_zeros_nan_and_infinities_are_exact(tmp_path, dtype, bits):
    x = normal(ROWS, 21).astype(dtype)
    x[:, 0], x[:, 1], x[:, 2], x[:, 3] = 0.1, 0, np.nan, x[:, 3] > 1
    x[::3, 4], x[::5, 19], x[::7, 5], x[9] = np.nan, np.inf, -np.inf, np.nan
    found, error = quantised(tmp_path, x, bits)
    is_exact = ~np.isfinite(x) | (x == 0) | (np.arange(21) == 0)
    np.testing.assert_array_equal(found[is_exact], x[is_exact])
    assert abs(found[~is_exact] - x[~is_exact]).max() == pytest.approx(error["max"], 1e-4)
    assert error["max"] < 3 * ERRORS[bits] and error["worst_relative"] < 1.5 * ERRORS[bits]


@pytest.mark.parametrize(
    "x",
    [
        np.clip(normal(ROWS, 30) * 60000, -65504, 65504).astype(np.float16),
        (normal(ROWS, 30) * 1e-30).astype(np.float32),
        (normal(ROWS, 30) * 1e37).astype(np.float32),
        normal(ROWS, 30) + 1.7e12,
        normal(ROWS, 30) * 1e300,
    ],
    ids=["the ends of float16", "tiny", "huge", "times", "beyond float32"],
)
def test_the_whole_range_of_each_type(tmp_path, x):
    found, error = quantised(tmp_path, x)
    assert abs(found - x).max() < np.ptp(x.astype(np.float64)) / 200
    assert 0 < error["relative"] < ERRORS[8] and 0 < error["rms"] < error["max"]


def test_a_large_column_depends_on_neither_budget_nor_sample(tmp_path):
    """Its rows grow from first to last, and its rare words are in no sample."""
    x = (normal(70_000, 32) * np.linspace(0.1, 2, 70_000)[:, None]).astype(np.float32)
    x[:, 16:] = x[:, 16:] > 2
    x[:, 24:] = 0
    x[54_321, 24:] = 1
    store = store_of(tmp_path, x)
    one = graphspool.derive(store, "quantize", "x", memory="32MiB")
    other = graphspool.derive(store, "quantize", "x", name="again")
    found = read(store, "x_int8")
    assert np.array_equal(found, read(store, "again")) and one["error"] == other["error"]
    assert abs(found - x).max() < 0.04
    assert np.array_equal(found[:, 16:] != 0, x[:, 16:] != 0)
    ids = np.random.default_rng(2).permutation(np.repeat(np.arange(len(x)), 2))
    assert np.array_equal(graphspool.open(store).column("x_int8")[ids], found[ids])


@pytest.mark.parametrize("count", [0, 1])
def test_a_column_with_next_to_no_rows(tmp_path, count):
    found, error = quantised(tmp_path, x := normal(count, 9))
    assert np.array_equal(found, x) and not any(error.values())


@pytest.mark.parametrize("copy", [True, False])
def test_replacing_a_column_gives_back_only_the_stores_space(tmp_path, copy):
    store = store_of(tmp_path, x := normal(ROWS, 256).astype(np.float32), copy=copy)
    status, text, _ = command("derive", store, "quantize", "x", "--name", "x", "--overwrite")
    assert status == 0 and "rounding error: 0.6" in text and "in 8 bits" in text
    assert sum(file.stat().st_size for file in store.iterdir()) < x.nbytes / 3
    assert np.array_equal(np.load(tmp_path / "source" / "x.npy"), x)
    facts = {"dtype": "float32", "shape": [ROWS, 256], "file": None, "bits": 8, "bytes": ROWS * 264}
    assert result("info", store)["nodes"][0]["columns"]["x"] == facts
    assert result("verify", store, "--upgrade")["ok"]

    (file,) = store.glob("derived-*.bin")
    damaged = bytearray(file.read_bytes())
    damaged[264 * 300 + 3] ^= 0x80
    file.write_bytes(damaged)
    assert "checksum" in refusal("verify", store)
    with pytest.raises(graphspool.Error, match="changed or damaged"):
        graphspool.open(store).column("x")[[300]]


def test_a_replaced_column_keeps_its_scaling_and_its_names(tmp_path):
    store = shutil.copytree(FIXTURE.parents[1] / "v1" / "tables", tmp_path / "store")
    replace = {"of": "user", "name": "x", "overwrite": True}
    scaling = graphspool.derive(store, "standard", "x", **replace)
    made = graphspool.derive(store, "quantize", "x", **replace)
    assert made["earlier"]["scale"] == pytest.approx(scaling["scale"])
    assert graphspool.open(store).column("x", "user").names == ["age", "city=a", "city=b"]


@pytest.mark.parametrize(
    ("operation", "options"),
    [("mean", {}), ("standard", {}), ("cast", {"dtype": "float64"}), ("quantize", {})],
)
def test_derive_reads_it_as_floats(tmp_path, operation, options):
    store = store_of(tmp_path, normal(2000, 75).astype(np.float16))
    graphspool.derive(store, "quantize", "x", bits=4, name="x", overwrite=True)
    (tmp_path / "floats").mkdir()
    floats = store_of(tmp_path / "floats", graphspool.open(store).column("x")[:])
    made = [graphspool.derive(of, operation, "x", name="new", **options) for of in (store, floats)]
    assert made[0] == made[1] and np.array_equal(read(store, "new"), read(floats, "new"))


@pytest.mark.parametrize(
    ("x", "options", "words"),
    [
        (np.ones((9, 20), np.int64), {}, "only floats.*derive cast"),
        (np.ones(9), {}, "2 to 65536 numbers.*have 1"),
        (np.ones((2, 65537), np.float16), {}, "have 65537"),
        (np.ones((9, 20)), {"bits": 2}, "8 or 4"),
        (np.ones((9, 20)), {"bits": "8"}, "8 or 4"),
        (np.ones((9, 20)), {"dtype": "float16"}, "takes no dtype"),
        (np.vstack([normal(50, 20), np.full(20, 1e300)]), {}, "row 50.*make them NaN"),
    ],
)
def test_what_cannot_be_quantised_leaves_the_store_as_it_was(tmp_path, x, options, words):
    store = store_of(tmp_path, x)
    before = {file: file.read_bytes() for file in store.iterdir()}
    with pytest.raises(graphspool.Error, match=words):
        graphspool.derive(store, "quantize", "x", name="x", overwrite=True, **options)
    assert {file: file.read_bytes() for file in store.iterdir()} == before


def test_narrow_rows_give_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="no smaller"):
        quantised(tmp_path, normal(ROWS, 2).astype(np.float32))


@pytest.mark.parametrize(
    "change", [{"bits": 5}, {"bits": 4}, {"scales": "00"}, {"offsets": "ff" * 44}, {"scales": "?"}]
)
def test_a_malformed_codec_is_refused(tmp_path, change):
    store = shutil.copytree(FIXTURE, tmp_path / "store")
    kind, content = read_manifest(store)
    content["nodes"][0]["columns"]["x"]["codec"].update(change)
    write_manifest(store, kind, content)
    with pytest.raises(graphspool.Error, match="manifest"):
        graphspool.open(store)
