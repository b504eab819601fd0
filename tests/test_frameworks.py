"""DGL, plain torch and PyG's older sampler, each in an environment that has it."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from training import store, typed_arrays

import graphspool

ROOT = Path(__file__).resolve().parents[1]


def run_in(environment, *arguments):
    """The output of a script in one of the peers' environments, which get this very package."""
    python = os.environ.get(
        f"{environment.upper()}_PYTHON", ROOT / ".envs" / environment / "bin/python"
    )
    if not Path(python).exists():
        pytest.skip(f"the {environment} environment is not at {python}")
    package = Path(os.environ["XDG_CACHE_HOME"]) / "importable" / "graphspool"
    if not package.exists():
        package.parent.mkdir()
        package.symlink_to(Path(graphspool.__file__).parent)
    variables = {"PYTHONPATH": str(package.parent), "DGLBACKEND": "pytorch", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [python, *arguments],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def accuracy(output):
    return float(output.rsplit("test accuracy:", 1)[1])


@pytest.fixture(scope="module")
def cora(shared_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("cora") / "cora.gs"
    graphspool.import_graph(shared_data / "cora", path)
    return path


def test_a_dgl_model_learns_cora(cora):
    assert accuracy(run_in("dgl", ROOT / "examples/dgl_sage.py", cora)) >= 0.75


def test_typed_blocks_from_loaders_and_spools_agree_with_dgls_whole_graph(tmp_path):
    arguments = [store(tmp_path, typed_arrays()), tmp_path / "source", tmp_path]
    assert run_in("dgl", ROOT / "tests/dgl_checks.py", *arguments).endswith("checked\n")


def test_plain_torch_learns_cora(cora, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["plain_torch.py", str(cora)])
    runpy.run_path(ROOT / "examples/plain_torch.py", run_name="__main__")
    assert accuracy(capsys.readouterr().out) >= 0.75


def test_an_array_in_forked_workers_trains_as_the_memmap_did(shared_data, tmp_path):
    for name in ("edge_index", "y", "train_idx", "test_idx"):
        shutil.copy(shared_data / f"cora/{name}.npy", tmp_path)
    np.load(shared_data / "cora/x.npy").astype(np.float16).tofile(tmp_path / "full_feat.npy")
    after = (ROOT / "examples/memmap_script.py").read_text()
    before = after.replace("= graphspool.Array(path,", "= np.memmap(path, mode='r',")
    assert before != after
    # One process runs both, since most of the time goes to importing.
    (tmp_path / "both.py").write_text(f"{before}\nprint('---')\n{after}")
    output = run_in("pyg", tmp_path / "both.py", tmp_path, "--width", "1433", "--epochs", "6")
    theirs, ours = output.split("---\n")
    assert ours == theirs and accuracy(ours) >= 0.7
