"""The shapes that a sparse product can take, and graphs to try them on."""

from contextlib import contextmanager

import numpy as np

from graphspool._jobs.products import SHAPE

SHAPES = {
    name: {"slice_width": width, "block_rows": rows, "copies": copies}
    for name, (width, rows, copies) in {
        "whole": (1 << 20, None, False),
        "slices": (5, None, False),
        "copied slices": (3, None, True),
        "tiles": (1 << 20, 150, False),
        "one block": (4, 1 << 20, True),
        "copied tiles": (6, 190, True),
    }.items()
}


@contextmanager
def shaped(name):
    token = SHAPE.set(None if name == "planned" else SHAPES[name])
    try:
        yield
    finally:
        SHAPE.reset(token)


def random_graph(seed, dtype="float32", width=None):
    """It has a hub, repeated edges, repeated loops, and nodes without edges in or out."""
    rng = np.random.default_rng(seed)
    count, width = rng.integers(250, 400), width or rng.integers(7, 14)
    edges = (rng.random((2, 5 * count)) ** [[1], [3]] * (count - 9)).astype(np.int64)
    edges[0] += 9
    loops = rng.integers(30, size=40)[None].repeat(2, 0)
    edges = rng.permutation(np.concatenate([edges, edges[:, :30], loops], 1), axis=1)
    x = rng.normal(0, 3, (count, width))
    return {
        "x": (x if "float" in dtype else np.abs(x)).astype(dtype),
        "edge_index": np.ascontiguousarray(edges),
        "edge_weight": (rng.random(edges.shape[1]) + 0.1).astype(np.float32),
    }
