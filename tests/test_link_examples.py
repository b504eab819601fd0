"""The examples on links reach their figures."""

import re
import runpy
import sys
from pathlib import Path

import pytest

import graphspool

ROOT = Path(__file__).resolve().parents[1]


@pytest.fixture
def run(monkeypatch, capsys):
    def script(path, *arguments):
        monkeypatch.setattr(sys, "argv", [path, *map(str, arguments)])
        runpy.run_path(str(ROOT / path), run_name="__main__")
        return capsys.readouterr().out

    return script


def test_neighbours_help_to_predict_a_transaction(run, tmp_path):
    run("benchmarks/make_graph.py", "trade", tmp_path / "trade", "--scale", 0.02)
    graphspool.import_graph(tmp_path / "trade", tmp_path / "trade.gs", undirected=True)
    out = run("examples/transactions.py", tmp_path / "trade.gs", "--epochs", 1, "--batches", 40)
    found = re.search(r"customer to product: test RMSE (\S+) with neighbours, (\S+) without", out)
    assert float(found[1]) <= 0.8 * float(found[2])


def test_link_prediction_on_cora(run, shared_data):
    out = run("examples/link_prediction.py", shared_data / "cora", "--epochs", 2)
    assert float(re.search(r"test AUC (\S+)", out)[1]) >= 0.85
