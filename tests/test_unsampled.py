"""`ogb-mlp`, `label-prop`, `sgc`, `sign` and `mlp-cs`, by their commands."""

import gc
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from training import CLASSES, arrays, command, refusal, result, store, typed_arrays

import graphspool
from graphspool._jobs import Propagator
from graphspool._training.classifier_spec import ClassifierSpec
from graphspool._training.module import Learner
from graphspool._training.settings import UNSAMPLED, choose
from graphspool._training.unsampled.networks import network_for

QUICK = ["--hidden", 16, "--epochs", 2, "--lr", 0.03, "--accelerator", "cpu"]


@pytest.fixture(autouse=True)
def files_go_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


@pytest.fixture
def products(monkeypatch):
    """The number of rows that each product has computed."""
    rows, multiply = [], Propagator.multiply

    def record(self, x, **options):
        rows.append(len(options["only"]))
        return multiply(self, x, **options)

    monkeypatch.setattr(Propagator, "multiply", record)
    return rows


def scores(path, run, *options):
    result("predict", path, "s.npy", "--run", run, "--output", "scores", "--overwrite", *options)
    return np.load("s.npy")


@pytest.mark.parametrize(
    ("model", "published"),
    [("ogb-mlp", 473_241), ("sgc", 736_921), ("sign", 3_758_233), ("mlp-cs", 473_241)],
)
def test_the_preset_has_the_published_parameter_counts(model, published):
    job = ClassifierSpec("paper", "y", 153, (), {"paper": ("x",)}, {"paper": 768}, {"paper": 9})
    network = network_for(job, choose("mag240m", 1_112_392, {"model": model}))
    assert sum(weights.numel() for weights in network.parameters()) == published
    kinds = [type(layer).__name__ for layer in network.body][1:3]
    assert kinds == (["BatchNorm", "ReLU"] if model == "sign" else ["ReLU", "BatchNorm"])


@pytest.mark.parametrize(
    ("model", "least"), [("sgc", 0.78), ("label-prop", 0.68), ("mlp-cs", 0.70)]
)
def test_the_defaults_suit_cora(shared_data, model, least):
    graphspool.import_graph(shared_data / "cora", "cora.gs")
    assert least <= result("train", "cora.gs", "--model", model)["test_acc"] < 0.9


@pytest.mark.parametrize("model", UNSAMPLED)
def test_from_the_preset_to_a_submission(tmp_path, model):
    files = typed_arrays()
    y, dev = files["paper/y"], files["paper/test-dev_idx"]
    hidden = np.where(np.isin(np.arange(600), files["paper/test_idx"]), -1, y)
    path = store(tmp_path, files | {"paper/y": hidden})
    options = ["--model", model, "--preset", "mag240m", *QUICK, "--batch-size", 32]
    trained = result("train", path, *options)
    assert trained["test_acc"] is None and (trained["parameters"] == 0) == (model == "label-prop")
    assert json.loads(Path(trained["run"], "result.json").read_text()) == trained
    assert result("predict", path, "val.npy", "--split", "val")["acc"] == trained["val_acc"]

    result("predict", path, "y_pred.npz")
    classes, every = np.load("y_pred.npz")["y_pred"], scores(path, trained["run"])
    assert np.mean(classes == y[dev]) > (0.35 if model == "ogb-mlp" else 0.8)
    np.testing.assert_allclose(every.sum(1), 1, rtol=1e-5)
    assert every.shape == (600, 153) and every[dev].argmax(1).tolist() == classes.tolist()
    embeddings = ["predict", path, "e.npy", "--output", "embeddings", "--exact"]
    if model == "label-prop":
        assert "no embeddings" in refusal(*embeddings)
    else:
        assert result(*embeddings) and np.load("e.npy").shape == (600, 16)
    assert "samples nothing" in refusal("predict", path, "f.npy", "--fanout", "2,2")


@pytest.mark.parametrize("model", ["label-prop", "mlp-cs"])
def test_only_training_labels_are_spread(tmp_path, model):
    files, found = arrays(), []
    # Some validation nodes are among the training nodes too.
    if model == "label-prop":
        files["train_idx"] = np.concatenate([files["train_idx"], files["val_idx"][:40]])
    others = np.isin(np.arange(600), [*files["val_idx"], *files["test_idx"]])
    for shift in (0, 1):
        path = store(tmp_path / str(shift), files | {"y": (files["y"] + shift * others) % CLASSES})
        hops = ["--hops", 2, "--correct-hops", 1]
        trained = result("train", path, "--model", model, *QUICK, "--epochs", 1, *hops)
        assert trained["val_acc"] < 0.1 if shift else trained["val_acc"] > 0.8
        found.append(scores(path, trained["run"]))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("model", "files"),
    [
        ("sgc", typed_arrays() | {"paper___cites___paper/edge_index": None}),
        ("label-prop", typed_arrays() | {"paper___cites___paper/edge_index": None}),
        ("sgc", arrays() | {"x": None}),
        ("label-prop", {"edge_index": arrays()["edge_index"], "label": arrays()["y"][:, None]}),
    ],
    ids=["through authors", "labels through authors", "no features", "no splits either"],
)
def test_other_kinds_of_store(tmp_path, model, files):
    path = store(tmp_path, files)
    trained = result("train", path, "--model", model, *QUICK, "--epochs", 4, "--hops", 2)
    assert trained["test_acc"] > 0.75
    y = arrays()["y"]
    assert np.mean(scores(path, trained["run"]).argmax(1) == y) > 0.75


def test_hop_features_are_made_once_and_again_when_they_no_longer_hold(tmp_path, products):
    path = store(tmp_path, arrays())

    def train(model="sgc"):
        products.clear()
        trained = result("train", path, "--model", model, *QUICK, "--epochs", 1, "--hops", 2)
        return len(products), trained["val_acc"]

    count, accuracy = train()
    assert count == 2 and train("sign")[0] == 0
    result("predict", path, "test.npy", "--split", "test")
    assert not products
    (rows,) = (
        of for of in tmp_path.glob("cache/*/kept-*/store/**/*") if of.name.endswith("hop2.bin")
    )
    rows.write_bytes(rows.read_bytes()[:-8] + bytes(8))
    assert train() == (2, accuracy)
    graphspool.derive(path, "standard", "x", name="x", overwrite=True)
    assert train()[0] == 2


def test_a_run_resumes_after_scratch_was_emptied(plain, monkeypatch):
    step = Learner.training_step

    def stop(self, batch, index):
        if self.global_step == 6:
            raise KeyboardInterrupt
        return step(self, batch, index)

    arguments = ["train", plain, "--model", "sign", *QUICK, "--checkpoint-every", 2]
    with monkeypatch.context() as patched:
        patched.setattr(Learner, "training_step", stop)
        assert "--resume runs/graph-sign-1" in refusal(*arguments)
    gc.collect()  # the stopped run is in this process, and still uses its rows
    assert result("clean")["freed_bytes"] > 0 and not list(Path().glob("cache/*/kept-*"))
    assert "--hops 3, not 2" in refusal("train", plain, "--resume", "--hops", 2)
    assert "without --preset" in refusal("train", plain, "--resume", "--preset", "mag240m")
    result("train", plain, "--resume")
    result(*arguments)
    runs = (torch.load(f"runs/graph-sign-{n}/last.ckpt", weights_only=True) for n in (1, 2))
    torch.testing.assert_close(*(run["state_dict"] for run in runs), rtol=0, atol=0)


@pytest.mark.parametrize("model", UNSAMPLED)
def test_old_weights_predict_the_same(model):
    fixtures = Path(__file__).with_name("fixtures")
    run = fixtures / f"v2/unsampled/{model}.ckpt"
    expected = np.load(run.with_suffix(".npy"))
    np.testing.assert_allclose(scores(fixtures / "v1/plain", run), expected, rtol=1e-4, atol=1e-6)


def test_label_propagation_can_be_restarted_by_the_same_line(plain):
    line = ["train", plain, "--model", "label-prop", "--hops", 2, "--out", "run"]
    status, out, err = command(*line, "--resume", "--epochs", 5)
    assert status == 0 and "no use for --epochs" in err and "validation accuracy" in out
    assert command(*line, "--resume")[:2] == (0, out)
    assert "holds a run" in refusal(*line)
    result("train", plain, "--model", "ogb-mlp", *QUICK, "--epochs", 1, "--out", "other")
    assert "a run of ogb-mlp" in refusal(*line, "--out", "other", "--resume")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (arrays(), ["--hops", 3], "sage takes no --hops"),
        (arrays(), ["--model", "label-prop", "--alpha", 1.5], "from 0 to 1"),
        (arrays(), ["--model", "sgc", "--hops", 65], "from 1 to 64"),
        (arrays() | {"val_idx": np.arange(600)}, ["--model", "mlp-cs"], "never spread"),
        (
            typed_arrays() | {"paper___cites___paper/edge_index": None},
            ["--model", "sgc"],
            "--undirected",
        ),
    ],
)
def test_bad_input(tmp_path, files, options, message):
    assert message in refusal("train", store(tmp_path, files, undirected=False), *options)
    assert not Path("runs").exists()
