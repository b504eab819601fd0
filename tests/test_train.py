"""`graphspool train`."""

import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from training import arrays, command, refusal, result, store, typed_arrays

import graphspool
from graphspool._training.module import Learner

QUICK = ["--hidden", 16, "--epochs", 3, "--lr", 0.02, "--accelerator", "cpu"]
#: It has batch norm, whose statistics differ between ranks.
PRESET = ["--preset", "mag240m", *QUICK, "--batch-size", 32, "--eval-fanout", "4,3"]


@pytest.fixture(autouse=True)
def runs_go_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


def test_the_defaults_suit_cora(shared_data, tmp_path):
    graphspool.import_graph(shared_data / "cora", "cora.gs")
    status, out, err = command("train", "cora.gs", "--model", "sage", "--json")
    scores = json.loads(out)
    assert status == 0 and scores["test_acc"] >= 0.77 and 0.75 < scores["val_acc"] < 1
    assert "waiting for data" in err
    with open("runs/cora-sage-1/csv/version_0/metrics.csv") as file:
        logged = [float(row["val_acc"]) for row in csv.DictReader(file) if row["val_acc"]]
    assert (len(logged), max(logged)) == (scores["epochs"], scores["val_acc"])
    assert logged.index(max(logged)) + 1 == scores["best_epoch"]
    for split in ("val", "test"):
        again = result("predict", "cora.gs", f"{split}.npy", "--split", split)
        assert again["acc"] == scores[f"{split}_acc"]


def test_every_graph_model_beats_the_mlp_and_the_preset_derives_features(tmp_path):
    files = typed_arrays()
    path = store(tmp_path, files)
    scores = {
        model: result("train", path, *PRESET, "--epochs", 4, "--model", model)["test_acc"]
        for model in ("mlp", "sage", "gat", "rsage", "rgat")
    }
    mlp = scores.pop("mlp")
    assert mlp > 0.35 and min(scores.values()) > mlp + 0.15, scores
    authors, papers = files["author___writes___paper/edge_index"]
    graph = graphspool.open(path)
    mean = files["paper/x"][papers[authors == 3]].astype(float).mean(0)
    np.testing.assert_allclose(graph.column("x", "author")[3], mean, atol=2e-3)
    assert graph.column("x", "institution").shape == (5, 8)


@pytest.mark.parametrize("model", ["sage", "rgat"])
@pytest.mark.parametrize("authors", [None, np.ones((200, 3))], ids=["featureless", "narrower"])
def test_labels_are_learnt_through_another_type(tmp_path, model, authors):
    changes = {"paper___cites___paper/edge_index": None, "author/x": authors}
    path = store(tmp_path, typed_arrays() | changes)
    assert result("train", path, *QUICK, "--epochs", 8, "--model", model)["test_acc"] > 0.7


def test_a_graph_with_only_edges_and_labels(tmp_path):
    files = arrays()
    path = store(tmp_path, {"edge_index": files["edge_index"], "label": files["y"][:, None]})
    status, out, err = command("train", path, *QUICK, "--epochs", 8, "--json")
    assert status == 0 and "480 train, 60 val, 60 test" in err
    assert json.loads(out)["test_acc"] > 0.7


def test_unlabelled_and_hidden_nodes_are_neither_trained_on_nor_scored(tmp_path):
    files = arrays()
    y = files["y"].astype(np.float32)
    y[::5], y[1::7], y[files["test_idx"]] = np.nan, -1, -1
    kept = {name: files[name][y[files[name]] >= 0] for name in ("train_idx", "val_idx")}
    masked = result("train", store(tmp_path / "masked", files | {"y": y}), *QUICK)
    clean = result("train", store(tmp_path / "clean", files | kept | {"test_idx": None}), *QUICK)
    assert masked["test_acc"] is None and masked["val_acc"] == clean["val_acc"] > 0.5
    torch.testing.assert_close(*(weights(f"{run['run']}/last.ckpt") for run in (masked, clean)))


def test_with_no_validation_the_last_weights_are_kept(tmp_path):
    scores = result("train", store(tmp_path, arrays() | {"val_idx": None}), *QUICK)
    assert (scores["val_acc"], scores["best_epoch"]) == (None, 3) and scores["test_acc"] > 0.5


@pytest.mark.parametrize("stop", [4, 10, 14, 20], ids=lambda step: f"before step {step}")
def test_a_resumed_run_sees_the_same_batches_and_ends_the_same(plain, monkeypatch, stop):
    seen, step = [], Learner.training_step

    def record(self, batch, index):
        if self.global_step == stop and "stop" not in seen:
            seen.append("stop")
            raise KeyboardInterrupt
        seen.append(batch.n_id.tolist())
        return step(self, batch, index)

    monkeypatch.setattr(Learner, "training_step", record)
    arguments = ["train", plain, *PRESET, "--checkpoint-every", 2]
    assert "--resume runs/graph-sage-1" in refusal(*arguments)
    resumed = result("train", plain, "--resume")
    whole = result(*arguments)
    assert seen.pop(stop) == "stop" and len(seen) == 60 and seen[:30] == seen[30:]
    assert seen[:10] != seen[10:20]
    for name in ("val_acc", "test_acc", "best_epoch"):
        assert resumed[name] == whole[name]
    both = [weights(f"runs/graph-sage-{number}/last.ckpt") for number in (1, 2)]
    torch.testing.assert_close(*both, rtol=0, atol=0)


def test_a_finished_run_is_kept_and_can_be_extended(plain, tmp_path):
    first = result("train", plain, *QUICK, "--out", "run", "--resume")
    assert "--resume" in refusal("train", plain, "--out", "run")
    assert "--hidden 16, not 32" in refusal("train", plain, "--resume", "run", "--hidden", 32)
    assert "at epoch 3" in refusal("train", plain, "--resume", "run", "--epochs", 2)
    assert "without --preset" in refusal("train", plain, "--resume", "run", "--preset", "mag240m")
    assert "only weights" in refusal("train", plain, "--resume", "run/best.ckpt")
    assert result("train", plain, "--resume", "run")["test_acc"] == first["test_acc"]
    result("train", plain, "--resume", "run", "--epochs", 5)
    result("train", plain, *QUICK, "--epochs", 5, "--out", "whole")
    torch.testing.assert_close(weights("run/last.ckpt"), weights("whole/last.ckpt"))

    damaged = bytearray((tmp_path / "run/last.ckpt").read_bytes())
    damaged[len(damaged) // 2 : len(damaged) // 2 + 200] = b"\x55" * 200
    (tmp_path / "run/last.ckpt").write_bytes(damaged)
    assert "last.ckpt: damaged" in refusal("train", plain, "--resume", "run")


#: The command, and then a count of the threads that could abort it as Python ends.
WATCHED = """
import atexit, pathlib, runpy, sys

@atexit.register
def count():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    sys.stderr.write(f"gloo threads at exit: {sum('gloo_run' in name for name in names)}\\n")

runpy.run_module("graphspool", run_name="__main__")
"""


def test_ranks_killed_in_mid_epoch_resume_under_torchrun(tmp_path):
    path = store(tmp_path, typed_arrays())
    arguments = [*PRESET, "--model", "rsage", "--batch-size", 8, "--checkpoint-every", 3, "--json"]
    arguments = [
        "-m",
        "graphspool",
        "train",
        path,
        *map(str, arguments),
        "--out",
        "run",
        "--resume",
    ]
    with subprocess.Popen(
        [sys.executable, *arguments, "--devices", "2"], start_new_session=True
    ) as job:
        while job.poll() is None and not (tmp_path / "run/last.ckpt").exists():
            time.sleep(0.005)
        os.killpg(job.pid, signal.SIGKILL)
    assert not (tmp_path / "run/result.json").exists()

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    (tmp_path / "watched.py").write_text(WATCHED)
    line = [*torchrun, "watched.py", *arguments[2:]]
    done = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Resuming" in done.stderr, done.stderr
    assert done.stderr.count("gloo threads at exit: 0") == 2, done.stderr
    scores = json.loads(done.stdout)
    assert scores["world_size"] == 2 and scores["val_acc"] > 0.5
    assert torch.load("run/last.ckpt", weights_only=True)["global_step"] == 3 * 19
    for split in ("val", "test"):
        alone = result("predict", path, f"{split}.npy", "--run", "run", "--split", split)
        assert alone["acc"] == scores[f"{split}_acc"]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"y": None}, [], "--label"),
        ({"y": np.full(600, 0.5)}, [], "0.5"),
        ({"y": np.full(600, np.nan)}, [], "no training node has a label"),
        ({"y": np.full((600, 3), 2)}, [], "not 0 or 1, in a row of 3"),
        ({"x": np.full((600, 2), np.nan)}, [], "NaN"),
        ({"x": None, "words": np.ones((600, 2))}, [], "--features, from: words"),
        ({"train_idx": None}, [], "no split named 'train'"),
        ({}, ["--features", "x,y"], "is the label"),
        ({}, ["--features", "z"], "unknown feature column"),
        ({}, ["--model", "gat", "--hidden", 10], "multiple of 4"),
        ({}, ["--fanout", "5", "--eval-fanout", "5,5"], "--eval-fanout"),
        ({}, ["--fanout", "many"], "25,15"),
        ({}, ["--epochs", 0], "1 or more"),
        ({}, ["--devices", "some"], "--devices some"),
        ({}, ["--resume"], "train first"),
        ({}, ["--out", "source/x.npy"], "source/x.npy"),
    ],
)
def test_bad_input(tmp_path, changes, arguments, message):
    assert message in refusal("train", store(tmp_path, arrays() | changes), *arguments)


def test_running_out_of_memory_is_explained(plain, monkeypatch):
    monkeypatch.setattr(Learner, "training_step", lambda *_: torch.empty(2**58))
    assert "Lower --hidden" in refusal("train", plain)
