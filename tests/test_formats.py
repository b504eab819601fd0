"""Files written by each format version must open in every later release.

The folders in `fixtures/` are never written again. A new version adds one with
`python tests/test_formats.py FOLDER`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from graphs import epochs_of, save

import graphspool
from graphspool._cli import main

FIXTURES = Path(__file__).parent / "fixtures"
COUNT = np.arange(40)
ARRAYS = {
    "user/x": np.arange(36, dtype=np.float32).reshape(12, 3),
    "user/train_idx": np.array([7, 0, 3, 11, 4]),
    "item/x": np.arange(54, dtype=np.float16).reshape(9, 6),
    "user___buys___item/edge_index": np.stack([COUNT % 12, COUNT**2 % 9]),
    "user___buys___item/time": COUNT[::-1] * 3,
    "user___knows___user/edge_index": np.stack([COUNT * 5 % 12, COUNT // 4]),
}


def loader_of(store):
    options = {"nodes": ("user", "train"), "batch_size": 2, "shuffle": True, "seed": 9}
    return graphspool.Loader(store, [2, 2], **options)


@pytest.mark.parametrize("version", ["v1"])
def test_old_files_open_whole(version):
    store, spool = FIXTURES / version / "store", FIXTURES / version / "spool"
    assert main(["verify", str(store)]) == main(["verify", str(spool)]) == 0
    graph = graphspool.open(store)
    assert np.array_equal(graph.column("x", "item")[:], ARRAYS["item/x"])
    assert np.array_equal(graph.split("train"), ARRAYS["user/train_idx"])
    assert np.array_equal(graph.edge_index(None, "buys"), ARRAYS["user___buys___item/edge_index"])
    for batch in graphspool.Spool(spool):
        assert np.array_equal(batch["user"]["x"], ARRAYS["user/x"][batch["user"]["n_id"]])
    # The same seed still gives the same batches.
    assert epochs_of(graphspool.Spool(spool)) == epochs_of(loader_of(graph))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as source:
        graphspool.import_graph(save(Path(source), ARRAYS), folder / "store", undirected=True)
    loader_of(folder / "store").spool(folder / "spool", 2)
