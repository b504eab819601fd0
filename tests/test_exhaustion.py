"""A full disk or a `ulimit` gives one message, and costs nothing that was written before."""

import contextlib
import os
import resource
import subprocess
import sys

import numpy as np
import pytest
import torch
from training import arrays, refusal, result, store

import graphspool
from graphspool.inference import layerwise


@contextlib.contextmanager
def largest_file(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def limited(option, spare_mib, *arguments):
    """Runs a command with a limit that is this far above what it has taken once it has started."""
    kind, field = {"-v": ("AS", "VmSize"), "-d": ("DATA", "VmData")}[option]
    script = f"""
import resource, sys
from graphspool._cli import main
used = int(open("/proc/self/status").read().split("{field}:")[1].split()[0]) << 10
resource.setrlimit(resource.RLIMIT_{kind}, (used + ({spare_mib} << 20),) * 2)
sys.exit(main())
"""
    words = [sys.executable, "-c", script, *map(str, arguments)]
    cores = sorted(os.sched_getaffinity(0))[:2]  # each has a thread, and each of those a stack
    return subprocess.run(
        words, capture_output=True, text=True, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    path = store(folder, arrays())
    result("train", path, "--epochs", 1, "--hidden", 64, "--out", folder / "run")
    return path, folder / "run"


@pytest.mark.parametrize(("option", "memory"), [("-v", ()), ("-d", ("--memory", "64GiB"))])
def test_the_budget_keeps_within_a_limit_on_memory(tmp_path, option, memory):
    edges = np.random.default_rng(0).integers(1000, size=(2, 5000))
    np.save(tmp_path / "edge_index.npy", edges)
    done = limited(option, 120, "import", tmp_path, tmp_path / "g.gs", *memory)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(graphspool.open(tmp_path / "g.gs").edge_index(), edges)


def test_a_limit_that_leaves_too_little_is_named(trained, tmp_path):
    (tmp_path / "edges.csv").write_text("src,dst\na,b\n")
    for spare_mib, *words in [
        (8, "spool", trained[0], tmp_path / "out"),
        (50, "derive", trained[0], "mean", "x"),
        (90, "import", tmp_path / "edges.csv", tmp_path / "out"),
        (90, "train", trained[0], "--out", tmp_path / "out"),
    ]:
        done = limited("-v", spare_mib, *words)
        assert done.returncode == 1 and "Traceback" not in done.stderr
        assert "`ulimit -v`" in done.stderr.splitlines()[-1]
        assert [path.name for path in tmp_path.iterdir()] == ["edges.csv"]


@pytest.mark.parametrize("size", [100, 20_000])
def test_training_that_cannot_write_keeps_its_checkpoints(trained, size):
    path, run = trained
    before = contents(run)
    with largest_file(size):
        message = refusal("train", path, "--resume", run, "--epochs", 2).splitlines()[-1]
    assert "File too large" in message and "`ulimit -f`" in message
    after = contents(run)
    assert before.items() <= after.items()
    assert {file.name for file in after.keys() - before.keys()} <= {"hparams.yaml", "metrics.csv"}


@pytest.mark.parametrize(
    ("name", "options"),
    [("o.npy", ()), ("o.parquet", ()), ("o.npz", ("--split", "test")), ("o.npy", ("--exact",))],
)
def test_a_prediction_that_cannot_be_written_keeps_the_old_one(trained, tmp_path, name, options):
    (tmp_path / name).write_text("old")
    words = ["predict", trained[0], tmp_path / name, "--run", trained[1], "--overwrite", *options]
    with largest_file(200):
        message = refusal(*words).splitlines()[-1]
    assert str(tmp_path) in message and "`ulimit -f`" in message
    assert contents(tmp_path) == {tmp_path / name: b"old"}


def test_python_calls_raise_our_errors(trained, tmp_path):
    def greedy(x):
        return torch.empty(1 << 60, dtype=torch.uint8)

    with pytest.raises(graphspool.Error, match="ran out of memory"):
        layerwise(trained[0], [greedy], tmp_path / "out")
    with largest_file(500), pytest.raises(graphspool.Error, match=r"layer1\.npy.*`ulimit -f`"):
        layerwise(trained[0], [torch.relu], tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_full_stdout(trained):
    words = [sys.executable, "-m", "graphspool", "info", trained[0]]
    with open("/dev/full", "w") as full:
        done = subprocess.run(words, stdout=full, stderr=subprocess.PIPE, text=True)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "standard output" in line and "Free some space" in line
