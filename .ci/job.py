"""A job that needs no torch, checked against numpy. `try-install` runs it in an empty folder."""

import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np

import graphspool

NODES, EDGES, WIDTH = 2_000, 20_000, 37


def command(*words: str) -> None:
    subprocess.run([Path(sys.prefix, "bin/graphspool"), *words], check=True)


def check_package() -> None:
    assert Path(graphspool.__file__).is_relative_to(sys.prefix), graphspool.__file__
    assert graphspool.__version__ == version("graphspool")
    for name in ("py.typed", "_core.pyi", "_training/report/page.html"):
        assert (files("graphspool") / name).is_file(), name


def main() -> None:
    check_package()
    rng = np.random.default_rng(0)
    edges = rng.integers(NODES, size=(2, EDGES))
    x = rng.standard_normal((NODES, WIDTH)).astype(np.float16)
    means = np.zeros(x.shape)
    np.add.at(means, edges[1], x[edges[0]])
    means /= np.bincount(edges[1], minlength=NODES).clip(1)[:, None]
    Path("arrays").mkdir()
    np.save("arrays/edge_index.npy", edges)
    np.save("arrays/x.npy", x)

    command("import", "arrays", "graph.gs")
    command("derive", "graph.gs", "mean", "x", "--name", "mean")
    command("verify", "graph.gs")
    graph = graphspool.open("graph.gs", scratch="scratch")
    np.testing.assert_allclose(graph.column("mean")[:], means, atol=2e-3)

    seeds = []
    for batch in graphspool.Loader(graph, [5, 5], batch_size=256, shuffle=True, seed=0):
        np.testing.assert_array_equal(batch.x, x[batch.n_id])
        np.testing.assert_array_equal(batch.n_id[batch.edge_index], edges[:, batch.e_id])
        seeds.extend(batch.n_id[: batch.batch_size])
    assert sorted(seeds) == list(range(NODES))

    (batch,) = graphspool.Loader(graph, [-1], batch_size=NODES, fold="mean")
    stand_ins, destinations = batch.edge_index
    np.testing.assert_array_equal(np.sort(batch.n_id[destinations]), np.unique(edges[1]))
    np.testing.assert_allclose(batch.x[stand_ins], means[batch.n_id[destinations]], atol=2e-3)
    print(f"graphspool {graphspool.__version__} works as installed in {sys.prefix}")


if __name__ == "__main__":
    main()
