"""Labels of edges, and numbers and flags of nodes. Metrics are checked on what `predict` wrote."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from events import BUYS, EVENTS, QUICK, SHIPS, deliveries, predicted, purchases, tastes, thirds
from fixtures.write import TASKS
from sklearn import metrics
from training import arrays, command, refusal, result, store

import graphspool
from graphspool._training.module import Learner

LABEL = f"{BUYS}/edge_label"
pytestmark = pytest.mark.usefixtures("in_tmp_path")


@pytest.fixture(scope="module")
def bought(tmp_path_factory):
    return store(tmp_path_factory.mktemp("bought"), purchases())


def errors(values, truth):
    both = (truth, np.broadcast_to(values, truth.shape))
    return {"rmse": metrics.mean_squared_error(*both) ** 0.5, "mae": np.abs(values - truth).mean()}


def test_numbers_on_edges_are_inferred_split_by_time_and_learnt_from_neighbours(bought):
    status, out, err = command("train", bought, *QUICK, "--epochs", 6, "--json")
    assert status == 0 and "--task regress" in err and "by 'time'" in err
    run, files = json.loads(out), purchases()
    table, facts = predicted(bought, run, "--split", "test")
    assert list(table) == ["src", "dst", "value"]
    assert np.array_equal([table["src"], table["dst"]], files[f"{BUYS}/edge_index"][:, 810:])
    labels = files[LABEL].astype(float)
    assert run["test"] == pytest.approx(errors(table["value"], labels[810:])) == facts["metrics"]
    assert run["baseline"] == pytest.approx(errors(labels[:720].mean(), labels[810:]))
    assert run["val"] == pytest.approx(predicted(bought, run, "--split", "val")[1]["metrics"])
    alone = result("train", bought, *QUICK, "--epochs", 4, "--model", "mlp")
    assert 2 * run["test"]["rmse"] < alone["test"]["rmse"] < run["baseline"]["rmse"]
    assert run["fold"] and run["task"] == "regress" and run["test_acc"] is None


@pytest.mark.parametrize(("classes", "model"), [([-1, 1], "gat"), ([0, 3, 7], "sage")])
def test_classes_of_edges(tmp_path, classes, model):
    files = purchases() | thirds(BUYS, EVENTS)
    cuts = np.quantile(files[LABEL], [0.6, 0.85][: len(classes) - 1])
    labels = np.array(classes)[np.searchsorted(cuts, files[LABEL])]
    path = store(tmp_path, files | {LABEL: labels})
    run = result("train", path, *QUICK, "--epochs", 5, "--model", model)
    truth = labels[files[f"{BUYS}/test_idx"]]
    guess = predicted(path, run, "--split", "test")[0]["class"]
    chances = predicted(path, run, "--split", "test", "--output", "scores")[0]["scores"]

    def expected(guess, chances):
        is_two = len(classes) == 2
        return {
            "acc": metrics.accuracy_score(truth, guess),
            "f1": metrics.f1_score(truth, guess, average="binary" if is_two else "macro"),
            "auc": metrics.roc_auc_score(
                truth, chances[:, 1] if is_two else chances, multi_class="ovr"
            ),
        }

    assert run["task"] == "classify" and run["test"] == pytest.approx(expected(guess, chances))
    even = np.full(chances.shape, 1 / len(classes))
    assert run["baseline"] == pytest.approx(expected(np.full(len(truth), classes[0]), even))
    assert run["test"]["auc"] > 0.85 and run["test_acc"] == run["test"]["acc"]


def test_several_relations_with_labels_of_different_widths_and_gaps(tmp_path):
    files = purchases()
    second = np.stack([files[LABEL] / 100, -files[LABEL] / 50], 1)
    second[::7], second[1::5, 0] = np.nan, np.nan
    path = store(tmp_path, deliveries(files, second))
    assert "Name one or more with --relation" in refusal("train", path)
    run = result("train", path, *QUICK, "--relation", "buys", "--relation", "ships", "--aligned")
    predicted_rows = {}
    for relation in ("buys", "ships"):
        table, _ = predicted(path, run, "--split", "test", "--relation", relation)
        predicted_rows[relation] = table["value"].reshape(-1)
    values = np.concatenate(list(predicted_rows.values()))
    truth = np.concatenate([files[LABEL][810:], second[810:].reshape(-1)]).astype(float)
    known = ~np.isnan(truth)
    assert run["test"] == pytest.approx(errors(values[known], truth[known])) and not run["fold"]
    both = result("predict", path, "both.parquet", "--split", "test")
    assert both["rows"] == 180 and both["metrics"] == pytest.approx(run["test"])


def test_numbers_and_flags_of_nodes(tmp_path):
    files = arrays()
    y, test = files.pop("y"), files["test_idx"]
    numbers = np.stack([1e6 + 50.0 * y, y % 2 / 1000], 1)
    flags = np.stack([y % 2, y // 2, y == 3], 1).astype(np.int8)
    path = store(tmp_path, files | {"y": flags, "amount": numbers})

    run = result("train", path, *QUICK, "--epochs", 16, "--task", "regress", "--label", "amount")
    values = predicted(path, run, "--split", "test")[0]["value"]
    assert run["test"] == pytest.approx(errors(values, numbers[test]))
    assert (np.abs(values - numbers[test]).mean(0) < 0.6 * numbers.std(0)).all()

    run = result("train", path, *QUICK, "--epochs", 6)
    guess = predicted(path, run, "--split", "test")[0]["class"]
    chances = predicted(path, run, "--split", "test", "--output", "scores")[0]["scores"]
    expected = {
        "acc": (guess == flags[test]).mean(),
        "auc": metrics.roc_auc_score(flags[test], chances),
    }
    expected["f1"] = metrics.f1_score(flags[test], guess, average="micro")
    assert run["test"] == pytest.approx(expected) and expected["auc"] > 0.85


@pytest.mark.parametrize("model", ["sage", "label-prop"])
def test_one_class_a_node_has_the_same_metrics(tmp_path, model):
    files = arrays()
    path, truth = store(tmp_path, files), files["y"][files["test_idx"]]
    run = result("train", path, *QUICK, "--model", model)
    chances = predicted(path, run, "--split", "test", "--output", "scores")[0]["scores"]
    aucs = [metrics.roc_auc_score(truth == at, chances[:, at]) for at in range(4)]
    expected = {"acc": (chances.argmax(1) == truth).mean(), "auc": np.mean(aucs)}
    expected["f1"] = metrics.f1_score(truth, chances.argmax(1), average="macro")
    assert run["test"] == pytest.approx(expected) and run["test_acc"] == run["test"]["acc"]
    commonest = np.bincount(files["y"][files["train_idx"]]).argmax()
    assert run["baseline"]["acc"] == (truth == commonest).mean()


@pytest.mark.parametrize(
    "options",
    [["--fanout", "4"], ["--fanout", "3,3", "--split-by", "random"], ["--task", "link"]],
    ids=["by time", "two hops", "link"],
)
def test_folding_changes_only_rounding(bought, options):
    line = ["train", bought, *QUICK, "--epochs", 1, "--lr", 0.001, *options]
    folded, plain = result(*line), result(*line, "--no-fold")
    assert folded["fold"] and not plain["fold"]
    own, others = (
        predicted(bought, run, "--split", "val")[0].popitem()[1] for run in (folded, plain)
    )
    np.testing.assert_allclose(own, others, atol=0.005 * own.std())


@pytest.mark.parametrize("task", ["regress", "recommend"])
def test_a_resumed_run_ends_the_same(bought, monkeypatch, task):
    step = Learner.training_step

    def stop(self, batch, index):
        if self.global_step == 9:
            raise KeyboardInterrupt
        return step(self, batch, index)

    line = ["train", bought, *QUICK, "--task", task, "--checkpoint-every", 2]
    with monkeypatch.context() as patched:
        patched.setattr(Learner, "training_step", stop)
        refusal(*line, "--out", "stopped")
    assert "--split-by time, not random" in refusal(
        *line, "--resume", "stopped", "--split-by", "random"
    )
    resumed, whole = result("train", bought, "--resume", "stopped"), result(*line)
    assert (resumed["val"], resumed["test"]) == (whole["val"], whole["test"])
    both = [torch.load(f"{run['run']}/last.ckpt", weights_only=True) for run in (resumed, whole)]
    torch.testing.assert_close(*(of["state_dict"] for of in both), rtol=0, atol=0)
    for own, other in zip(*(of["graphspool"]["history"] for of in both), strict=True):
        assert own == pytest.approx(other)


#: Two ranks run two commands. They are forked, since to load torch takes longer than to train.
RANKS = """
import json, os, socket, sys
import lightning, matplotlib.figure, torch_geometric
from graphspool._cli import main
for line in json.loads(sys.argv[1]):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0", TORCHELASTIC_RUN_ID="0")
    for rank in "01":
        if not os.fork():
            os.environ.update(RANK=rank, LOCAL_RANK=rank)
            lightning.pytorch.utilities.rank_zero_only.rank = int(rank)
            sys.exit(main(line))
    assert not (os.wait()[1] | os.wait()[1])
"""


def test_two_ranks_score_as_one_process_does(bought):
    lines = [
        [*map(str, ["train", bought, *QUICK, "--task", of, "--json"])] for of in ("regress", "link")
    ]
    done = subprocess.run(
        [sys.executable, "-c", RANKS, json.dumps(lines)],
        capture_output=True,
        text=True,
        timeout=280,
    )
    assert done.returncode == 0, done.stderr
    numbers, links = map(json.loads, done.stdout.splitlines())
    assert numbers["world_size"] == links["world_size"] == 2
    assert predicted(bought, numbers, "--split", "test")[1]["metrics"] == pytest.approx(
        numbers["test"]
    )
    assert result("train", bought, "--resume", links["run"])["test"] == pytest.approx(links["test"])


@pytest.mark.parametrize("task", ["regress", "link", "recommend"])
def test_each_task_is_estimated(bought, task):
    found = result("train", bought, *QUICK, "--epochs", 1, "--task", task, "--estimate")
    assert (found["task"], found["steps"]) == (task, 6) and not Path("runs").exists()
    assert found["run_seconds"] > found["epoch_seconds"] + found["validation_seconds"] > 0


@pytest.mark.parametrize("name", TASKS)
def test_old_weights_predict_the_same(name):
    fixtures = Path(__file__).with_name("fixtures")
    run = {"run": fixtures / f"v2/tasks/{name}.ckpt"}
    answers = predicted(fixtures / f"v1/{TASKS[name].split()[0]}", run)[0].popitem()[1]
    np.testing.assert_allclose(answers, np.load(run["run"].with_suffix(".npy")), rtol=1e-4)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, ["--task", "classify"], "Use --task regress"),
        ({}, ["--label", "price"], "--label"),
        ({}, ["--relation", "sells"], "unknown relation"),
        ({}, ["--relation", "buys", "--relation", "rev_buys"], "Name only one"),
        ({}, ["--features", "edge_label"], "comes from the label"),
        ({}, ["--model", "sgc"], "Use one of: mlp, sage"),
        ({}, ["--top", 5], "--task recommend"),
        ({}, ["--preset", "mag240m"], "Leave it out"),
        ({}, ["--task", "link", "--label", "edge_label"], "Leave --label out"),
        ({f"{BUYS}/time": None}, ["--split-by", "time"], "--split-by random"),
        ({f"{BUYS}/time": np.zeros(EVENTS)}, [], "--split-by random"),
        ({LABEL: np.full(EVENTS, np.nan)}, ["--task", "regress"], "no edge to train on"),
        ({LABEL: np.ones(EVENTS, int)}, [], "fewer than two classes"),
        ({f"{BUYS}/test_idx": np.arange(9)}, [], "no split named 'train'"),
        ({"user/y": np.arange(60) % 2}, ["--split-by", "time"], "are for edges"),
        (
            {f"{SHIPS}/edge_index": tastes()[f"{BUYS}/edge_index"][::-1]},
            ["--task", "link"],
            "--relation",
        ),
    ],
)
def test_bad_input(tmp_path, changes, options, message):
    assert message in refusal("train", store(tmp_path, purchases() | changes), *options)


def test_a_column_that_is_made_of_the_label_is_no_feature(tmp_path):
    path = store(
        tmp_path, purchases() | {f"{BUYS}/edge_attr": None, f"{BUYS}/price": np.ones(EVENTS)}
    )
    graphspool.derive(path, "cast", "edge_label", of="buys", dtype="float64", name="copy")
    assert "comes from the label" in refusal("train", path, "--features", "copy")
    assert f"{BUYS} price. --features" in command("train", path, *QUICK, "--epochs", 1)[2]
