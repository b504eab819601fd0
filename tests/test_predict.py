"""`graphspool predict`."""

import sys

import numpy as np
import pytest
import torch
from training import CLASSES, arrays, refusal, result, store, typed_arrays

import graphspool
from graphspool._training import outputs

TABLES = """
[nodes]
file = "nodes.csv"
id = "id"
features = ["sign"]
label = "y"

[edges]
file = "edges.csv"
src = "a"
dst = "b"
"""
QUICK = ["--hidden", 8, "--epochs", 2, "--lr", 0.02, "--eval-fanout", "all,all"]


@pytest.fixture(autouse=True)
def files_go_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def predict(tmp_path_factory):
    """The start of a command line, for a model of the typed graph."""
    folder = tmp_path_factory.mktemp("trained")
    path = store(folder, typed_arrays())
    result("train", path, *QUICK, "--model", "rsage", "--out", folder / "run")
    return ["predict", path, "--run", folder / "run"]


def test_all_outputs_and_formats_agree(predict):
    parquet = pytest.importorskip("pyarrow.parquet", reason="it writes Parquet")
    files = typed_arrays()
    ids = files["paper/test-dev_idx"]
    summary = result(*predict, "classes.npy", "--split", "test-dev")
    classes = np.load("classes.npy")
    assert np.load("classes.ids.npy").tolist() == ids.tolist()
    assert summary["acc"] == np.mean(classes == files["paper/y"][ids]) > 0.5

    result(*predict, "scores.parquet", "--output", "scores")
    table = parquet.read_table("scores.parquet").to_pydict()
    scores = np.array(table["scores"])
    assert table["id"] == list(range(600)) and scores.shape == (600, CLASSES)
    np.testing.assert_allclose(scores.sum(1), 1, rtol=1e-5)
    assert scores[ids].argmax(1).tolist() == classes.tolist()

    result(*predict, "y_pred_mag240m_test-dev.npz")
    assert np.load("y_pred_mag240m_test-dev.npz")["y_pred"].tolist() == classes.tolist()


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("mlp", arrays()),
        ("gat", arrays()),
        ("sage", arrays() | {"x": None}),
        ("sage", typed_arrays()),
        ("gat", typed_arrays() | {"paper___cites___paper/edge_index": None}),
        ("rgat", typed_arrays() | {"author/x": np.ones((200, 3))}),
    ],
)
def test_exact_embeddings_equal_those_from_all_neighbours(tmp_path, model, files):
    path = store(tmp_path, files)
    # Folding would round the means of float16 features.
    result("train", path, *QUICK, "--epochs", 1, "--model", model, "--no-fold")
    result("predict", path, "sampled.npy", "--output", "embeddings")
    result("predict", path, "new/exact.npy", "--output", "embeddings", "--exact")
    exact = np.load("new/exact.npy")
    assert exact.shape == (600, 8) and exact.std(0).max() > 0.01
    np.testing.assert_allclose(exact, np.load("sampled.npy"), atol=1e-5)
    assert {path.name for path in (tmp_path / "new").iterdir()} == {"exact.npy", "exact.ids.npy"}


def test_the_submission_is_what_ogb_writes(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "outdated", None)  # or ogb looks online for a newer version
    lsc = pytest.importorskip("ogb.lsc", reason="it compares with the ogb package")
    classes = np.random.default_rng(0).integers(153, size=88_092)
    outputs.write_submission(tmp_path / "ours.npz", np.array_split(classes, 5506))
    lsc.MAG240MEvaluator().save_test_submission({"y_pred": classes}, str(tmp_path), "test-dev")
    ours, theirs = np.load("ours.npz"), np.load("y_pred_mag240m_test-dev.npz")
    assert ours.files == theirs.files == ["y_pred"]
    np.testing.assert_array_equal(ours["y_pred"], theirs["y_pred"], strict=True)
    assert ours.zip.infolist()[0].compress_type == theirs.zip.infolist()[0].compress_type
    assert lsc.MAG240MEvaluator().eval({"y_pred": ours["y_pred"], "y_true": classes}) == {"acc": 1}


@pytest.mark.parametrize("count", [0, 1000])
def test_text_ids_stay_with_their_rows_across_chunks(tmp_path, monkeypatch, count):
    parquet = pytest.importorskip("pyarrow.parquet", reason="it writes Parquet")
    monkeypatch.setattr(outputs, "_CHUNK_IDS", 64)
    monkeypatch.setattr(outputs, "_GROUP_BYTES", 512)
    names = np.array([f"é{row:02}" for row in range(count)], object)
    rows = np.arange(2 * count, dtype=np.float16).reshape(-1, 2)
    for name in ("out.npy", "out.parquet"):
        batches = np.array_split(rows, 17)
        outputs.write(
            tmp_path / name, "embeddings", rows.dtype, rows.shape, batches, lambda a, b: names[a:b]
        )
    expected = {"id": names.tolist(), "embedding": rows.tolist()}
    assert parquet.read_table("out.parquet").to_pydict() == expected
    assert [np.load(name).tolist() for name in ("out.ids.npy", "out.npy")] == [*expected.values()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["out.csv"], ".parquet"),
        (["out.npz", "--output", "scores"], "holds classes"),
        (["out.npy", "--split", "dev"], "test-dev"),
        (["out.npy", "--fanout", "5"], "2 numbers"),
        (["out.npy", "--device", "abacus"], "--device abacus"),
        (["out.npy", "--run", "nowhere"], "nowhere: not found"),
        (["mine.npy"], "--overwrite"),
        (["mine.npy/out.npy"], "cannot write"),
    ],
)
def test_bad_input_changes_no_file(predict, tmp_path, arguments, message):
    (tmp_path / "mine.npy").write_text("kept")
    assert message in refusal(*predict, *arguments)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"mine.npy": "kept"}


def test_a_store_that_the_model_does_not_fit(predict, tmp_path):
    other = store(tmp_path, typed_arrays() | {"paper/x": np.ones((600, 5))})
    assert "8 features of each paper" in refusal("predict", other, *predict[2:], "out.npy")


def test_rows_go_under_the_ids_of_the_tables(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet", reason="it writes Parquet")
    pytest.importorskip("pyarrow", reason="it imports tables")
    names = [f"n{7 * row % 40:03}" for row in range(40)]
    rows = "".join(f"{name},{int(name[1:]) % 2},{int(name[1:]) % 2 * 2 - 1}\n" for name in names)
    (tmp_path / "nodes.csv").write_text("id,y,sign\n" + rows)
    (tmp_path / "edges.csv").write_text("a,b\n" + "".join(f"{name},{name}\n" for name in names))
    (tmp_path / "graph.toml").write_text(TABLES)
    graphspool.import_graph("graph.toml", "graph.gs")
    result("train", "graph.gs", "--epochs", 20, "--hidden", 16, "--lr", 0.05)
    result("predict", "graph.gs", "out.parquet")
    table = parquet.read_table("out.parquet").to_pydict()
    assert dict(zip(*table.values(), strict=True)) == {name: int(name[1:]) % 2 for name in names}


def test_a_checkpoint_from_a_later_release_says_to_upgrade(tmp_path):
    torch.save({"graphspool": {"version": 3, "model": "another shape"}}, tmp_path / "best.ckpt")
    message = refusal("predict", store(tmp_path, arrays()), tmp_path / "out.npy", "--run", tmp_path)
    assert "has version 3" in message and "Upgrade graphspool" in message
