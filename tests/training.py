"""Small graphs to train on, and a way to run the commands in this process."""

import contextlib
import io
import json

import numpy as np
import torch

import graphspool
from graphspool._cli import main

CLASSES = 4

# On graphs this small, more threads only wait for one another.
torch.set_num_threads(1)


def command(*arguments):
    """The exit status, stdout and stderr of `graphspool`."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return status or 0, out.getvalue(), err.getvalue()


def result(*arguments):
    status, out, err = command(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


def refusal(*arguments):
    status, out, err = command(*arguments)
    assert status != 0 and not out and "Traceback" not in err
    return err


def arrays(nodes=600, seed=0):
    """A node's own row hints at its class, and most of its neighbours share that class."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % CLASSES
    ends = rng.integers(nodes, size=(2, 6 * nodes))
    ends[0] = np.where(rng.random(6 * nodes) < 0.9, ends[0] - y[ends[0]] + y[ends[1]], ends[0])
    x = rng.standard_normal((nodes, 8)) + np.eye(8)[y]
    train, val, test = np.split(rng.permutation(nodes), [nodes // 2 + 1, 3 * nodes // 4 + 2])
    splits = {"train_idx": train, "val_idx": val, "test_idx": test}
    return {"edge_index": ends, "x": x.astype(np.float16), "y": y, **splits}


def typed_arrays():
    """The same papers, with authors and institutions that have no features."""
    files, rng = arrays(), np.random.default_rng(1)
    authors = rng.integers(200, size=1500)
    papers = rng.integers(150, size=1500) * CLASSES + authors % CLASSES
    employed = np.stack([np.arange(200), rng.integers(5, size=200)])
    return {
        "paper___cites___paper/edge_index": files.pop("edge_index"),
        "author___writes___paper/edge_index": np.stack([authors, papers]),
        "author___affiliated_with___institution/edge_index": employed,
        "paper/test-dev_idx": files["test_idx"][::2],
        **{f"paper/{name}": array for name, array in files.items()},
    }


def store(folder, files, undirected=True):
    """Import `files`, less those that are None."""
    for name, array in files.items():
        if array is not None:
            (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            np.save(folder / "source" / f"{name}.npy", array)
    graphspool.import_graph(folder / "source", folder / "graph.gs", undirected=undirected)
    return folder / "graph.gs"
