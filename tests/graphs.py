"""Small random graphs, and ways to compare batches."""

import subprocess
import sys

import numpy as np

import graphspool


def random_arrays(nodes=300, edges=2000, width=24, seed=0):
    rng = np.random.default_rng(seed)
    ids = rng.permutation(nodes)
    return {
        "edge_index": (rng.random((2, edges)) ** 2 * nodes).astype(np.int64),
        "x": rng.standard_normal((nodes, width)).astype(np.float32),
        "y": rng.integers(5, size=nodes),
        "train_idx": ids[: nodes // 2],
        "val_idx": ids[nodes // 2 : nodes * 3 // 4],
        "test_idx": ids[nodes * 3 // 4 :],
    }


def typed_arrays(seed=0):
    rng = np.random.default_rng(seed)
    counts, arrays = {"user": 200, "item": 150, "shop": 7}, {}
    for name, count in counts.items():
        arrays[f"{name}/x"] = rng.standard_normal((count, 10 + len(name))).astype(np.float32)
    arrays["user/train_idx"] = rng.permutation(200)[:120]
    for src, dst in (("user", "item"), ("shop", "user")):
        folder = f"{src}___to___{dst}"
        ends = [rng.integers(counts[name], size=900) for name in (src, dst)]
        arrays[f"{folder}/edge_index"] = np.stack(ends)
        arrays[f"{folder}/edge_attr"] = rng.standard_normal((900, 6)).astype(np.float16)
        arrays[f"{folder}/edge_label"] = rng.standard_normal((900, 1)).astype(np.float32)
        arrays[f"{folder}/time"] = rng.integers(1000, size=900)
    return arrays


def save(folder, arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", array)
    return folder


def make_store(root, arrays, **options):
    graphspool.import_graph(save(root / "source", arrays), root / "graph.gs", **options)
    return root / "graph.gs"


def fingerprint(batch):
    """Every field of a numpy batch, byte for byte."""
    return {
        (owner, name): (value.dtype.str, value.shape, value.tobytes())
        if isinstance(value, np.ndarray)
        else value
        for owner, fields in [*batch.nodes.items(), *batch.edges.items()]
        for name, value in fields.items()
    }


def epochs_of(loader, epochs=2):
    return [fingerprint(batch) for _ in range(epochs) for batch in loader]


def flip_bit(path, at):
    with path.open("r+b") as file:
        file.seek(at)
        byte = file.read(1)[0]
        file.seek(at)
        file.write(bytes([byte ^ 4]))


def command(*args):
    line = [sys.executable, "-m", "graphspool", *map(str, args)]
    return subprocess.run(line, capture_output=True, text=True, timeout=120)
