"""Write a small array folder: communities whose features only hint at their class.

python demo_graph.py DIR
"""

import sys
from pathlib import Path

import numpy as np

NODES, EDGES, CLASSES, WIDTH = 20_000, 100_000, 8, 64


def main(folder: Path) -> None:
    rng = np.random.default_rng(0)
    y = np.arange(NODES) % CLASSES
    src, anywhere = rng.integers(NODES, size=(2, EDGES))
    same_class = anywhere - y[anywhere] + y[src]
    dst = np.where(rng.random(EDGES) < 0.7, same_class, anywhere)
    x = 0.15 * rng.standard_normal((CLASSES, WIDTH))[y] + rng.standard_normal((NODES, WIDTH))
    train, val, test = np.split(rng.permutation(NODES)[:8000], [4000, 6000])

    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "edge_index.npy", np.stack([src, dst]))
    np.save(folder / "x.npy", x.astype(np.float32))
    np.save(folder / "y.npy", y)
    for name, ids in {"train": train, "val": val, "test": test}.items():
        np.save(folder / f"{name}_idx.npy", ids)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
