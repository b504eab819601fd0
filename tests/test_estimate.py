"""`graphspool train --estimate`. Its clock is replaced, so that nothing here depends on speed."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from training import arrays, command, result, store, typed_arrays

import graphspool
from graphspool._training import estimate
from graphspool._training.estimate import Timings, pass_seconds
from graphspool._training.module import Learner
from graphspool._training.unsampled import costs

SMALL = ["--hidden", 8, "--accelerator", "cpu"]


@pytest.fixture(autouse=True)
def files_go_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(costs, "_PROBE_S", 0.001)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return store(tmp_path_factory.mktemp("plain"), arrays())


@pytest.fixture
def steps(monkeypatch):
    """A training step takes 2 s, and the first one 3 s more. One of validation takes 1 s."""
    taken, step = [], Learner._step

    def record(self, stage, batch):
        taken.append(1 if stage == "val" else 2 if taken else 5)
        return step(self, stage, batch)

    monkeypatch.setattr(Learner, "_step", record)
    monkeypatch.setattr(estimate, "time", SimpleNamespace(perf_counter=lambda: sum(taken)))
    return taken


def test_a_few_steps_stand_for_the_run(plain, steps):
    found = result("train", plain, *SMALL, "--batch-size", 7, "--epochs", 50, "--estimate")
    # There are 301 training nodes. The 151 others of each split make 9 batches.
    assert (found["steps"], found["epoch_seconds"], found["validation_seconds"]) == (43, 86, 9)
    assert found["run_seconds"] == 50 * (86 + 9) + 9 and len(steps) < 10
    assert found["peak_bytes"] > found["scratch_bytes"] > 0 and not Path("runs").exists()


def test_a_resumed_run_has_fewer_epochs_left(plain, steps):
    trained = result("train", plain, *SMALL, "--batch-size", 43, "--epochs", 2, "--out", "run")
    before = Path("run/last.ckpt").read_bytes()
    found = result("train", plain, "--resume", "run", "--epochs", 12, "--estimate")
    assert 10 <= found["run_seconds"] // (7 * 2 + 9) <= 11
    assert found["parameters"] == trained["parameters"] and found["hidden"] == 8
    assert Path("run/last.ckpt").read_bytes() == before


def test_whole_passes_count_as_they_were_but_for_the_first():
    first, later, cut = Timings(4, [9, 2, 1]), Timings(1, [2, 2, 1]), Timings(1, [2])
    assert pass_seconds([first, later, cut], 3) == 6
    assert pass_seconds([first, cut], 3) == 16
    assert pass_seconds([Timings(4, [9, 5, 2, 4])], 100) == 304


@pytest.mark.parametrize("model", ["label-prop", "sign", "mlp-cs", "rsage"])
def test_each_kind_of_model_is_estimated_and_nothing_is_changed(tmp_path, model):
    path = store(tmp_path, typed_arrays())
    line = ["train", path, "--model", model, "--preset", "mag240m", *SMALL, "--epochs", 1]
    status, out, err = command(*line, "--estimate", "--memory", "64MiB")
    assert status == 0 and f"model: {model}" in out and "budget is 64.0 MiB" in out
    assert ("an epoch:" in out) == ("hidden: 8" in out) == (model != "label-prop")
    assert ("passes over the graph:" in out) == (model != "rsage")
    assert ("first derive features" in err) == (model == "rsage")
    assert not Path("runs").exists() and not graphspool.open(path).columns("author")
    if model in ("sign", "rsage"):
        assert f"parameters: {result(*line)['parameters']:,}" in out


def test_the_keys_are_the_documented_ones(plain):
    rows = (Path(__file__).parents[1] / "docs/commands.md").read_text().splitlines()
    (keys,) = (row.split("|")[3] for row in rows if "`train --estimate`" in row)
    line = ["train", plain, "--model", "label-prop", "--hops", 1]
    settings = result(*line).keys() - {"parameters", "world_size"}
    assert set(re.findall(r"`(\w+)`", keys)) == result(*line, "--estimate").keys() - settings
