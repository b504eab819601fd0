"""Labels that can be learnt only through a leak. Each test shows that the leak would be found."""

import numpy as np
import pytest
from events import BUYS, QUICK, SHIPS, predicted
from training import command, result, store

from graphspool._training.tasks.sampling import Sampler

COUNT = 600
RANDOM = np.random.default_rng(0)
#: Each node has one edge, so what its neighbourhood holds is that edge's own secret.
ENDS = np.stack([np.arange(COUNT), RANDOM.permutation(COUNT)])
SECRET = RANDOM.standard_normal(COUNT).astype(np.float32)
ONES = {f"{kind}/x": np.ones((COUNT, 1), np.float32) for kind in ("user", "item")}
OWN = ONES | {f"{BUYS}/edge_index": ENDS, f"{BUYS}/edge_label": SECRET}
TIMES = {f"{BUYS}/time": np.arange(COUNT)}
DELIVERED = OWN | {
    "depot/x": np.ones((COUNT, 1), np.float32),
    f"{SHIPS}/edge_index": ENDS[::-1],
    f"{SHIPS}/edge_attr": SECRET[:, None],
}
BOTH = ["--relation", "buys", "--relation", "ships"]
CASES = {
    "its own label, and its reverse's": (OWN, []),
    "the same by time": (OWN | TIMES, []),
    "in a stored split": (
        OWN | {f"{BUYS}/train_idx": np.arange(500), f"{BUYS}/test_idx": np.arange(500, COUNT)},
        [],
    ),
    "a reverse of the user's, in another order": (
        OWN
        | {
            "item___sold___user/edge_index": ENDS[::-1, ::-1],
            "item___sold___user/edge_attr": SECRET[::-1, None],
        },
        ["--relation", "buys"],
    ),
    "a reverse with no times": (
        OWN
        | TIMES
        | {
            "item___sold___user/edge_index": ENDS[::-1],
            "item___sold___user/edge_attr": SECRET[:, None],
        },
        ["--relation", "buys"],
    ),
    "both directions within one type": (
        {
            "user/x": np.ones((2 * COUNT, 1), np.float32),
            "user___knows___user/edge_index": np.hstack(
                [(pairs := np.add(ENDS, [[0], [COUNT]])), pairs[::-1]]
            ),
            "user___knows___user/edge_label": np.tile(SECRET, 2),
        },
        [],
    ),
    "its aligned row's label": (
        DELIVERED | {f"{SHIPS}/edge_label": SECRET, f"{SHIPS}/edge_attr": None},
        [*BOTH, "--aligned"],
    ),
    "the same, unannounced": (
        DELIVERED | {f"{SHIPS}/edge_label": SECRET, f"{SHIPS}/edge_attr": None},
        BOTH,
    ),
    "an aligned row that is no target": (DELIVERED, []),
}
pytestmark = pytest.mark.usefixtures("in_tmp_path")


def errors(path, options, epochs=4):
    """Of training and of test, as parts of the secret's own spread."""
    line = ["train", path, *QUICK, "--epochs", epochs, "--task", "regress", *options]
    status, _, err = command(*line, "--out", "run")
    assert status == 0, err
    trained = float(err.rsplit("  loss ", 1)[1].split()[0]) ** 0.5
    return trained, result("predict", path, "out.parquet", "--run", "run", "--split", "test")[
        "metrics"
    ]["rmse"]


def hide_nothing(monkeypatch):
    arguments = Sampler.link_arguments

    def leaking(self, *args):
        found = arguments(self, *args) | {"held_out": [], "exclude_targets": False}
        return {name: value for name, value in found.items() if "time" not in name}

    monkeypatch.setattr(Sampler, "link_arguments", leaking)


@pytest.mark.parametrize("case", CASES)
def test_an_edge_does_not_see(tmp_path, case):
    files, options = CASES[case]
    assert min(errors(store(tmp_path, files, undirected="reverse" not in case[:9]), options)) > 0.75


def test_the_secret_is_learnt_once_nothing_is_hidden(tmp_path, monkeypatch):
    hide_nothing(monkeypatch)
    assert max(errors(store(tmp_path, DELIVERED), ["--relation", "buys"])) < 0.4


@pytest.mark.parametrize(("gap", "is_seen"), [(1, False), (0, False), (-1, True)])
def test_only_the_past_is_seen(tmp_path, gap, is_seen):
    """A user's visit to a shop tells the label of their purchase."""
    visits = {
        "edge_index": ENDS[::-1, ::-1],
        "edge_attr": SECRET[::-1, None],
        "time": np.arange(COUNT)[::-1] + gap,
    }
    files = OWN | TIMES | {f"shop___greets___user/{name}": rows for name, rows in visits.items()}
    found = errors(store(tmp_path, files | {"shop/x": ONES["user/x"]}), [], epochs=8)
    assert max(found) < 0.4 if is_seen else min(found) > 0.75


def test_the_labels_of_the_test_change_no_answer(tmp_path):
    ends = RANDOM.integers(30, size=(2, COUNT))
    answers = []
    for name, later in (("one", SECRET[540:]), ("other", 9 - SECRET[540:])):
        labels = np.concatenate([SECRET[:540], later])
        path = store(
            tmp_path / name, TIMES | {f"{BUYS}/edge_index": ends, f"{BUYS}/edge_label": labels}
        )
        answers.append(
            predicted(path, result("train", path, *QUICK), "--split", "test")[0]["value"]
        )
    assert np.array_equal(*answers) and answers[0].std() > 0


@pytest.mark.parametrize("task", ["link", "recommend"])
@pytest.mark.parametrize("rule", ["random", "time"])
def test_random_links_cannot_be_predicted(tmp_path, task, rule):
    ends = np.random.default_rng(1).integers(300, size=(2, COUNT))
    path = store(tmp_path, TIMES | {f"{BUYS}/edge_index": ends})
    run = result("train", path, *QUICK, "--epochs", 4, "--task", task, "--split-by", rule)
    assert run["test"]["auc"] < 0.65 if task == "link" else run["test"]["recall"] < 0.25
    if task == "link":  # a link that is not hidden would have stood out
        hidden, seen = (
            predicted(path, run, "--split", "test", *more)[0]["score"]
            for more in ([], ["--held-out", "none"])
        )
        assert rule == "time" or seen.mean() > hidden.mean()
