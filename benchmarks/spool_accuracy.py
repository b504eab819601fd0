"""Test accuracy of one model trained from fresh samples and from spools.

python spool_accuracy.py ARRAY_FOLDER [RUNS]
"""

import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch_geometric.nn import GraphSAGE

import graphspool
from graphspool.pyg import NeighborLoader, SpoolLoader

EPOCHS = 20


def accuracy(graph: graphspool.Graph, batches: Any, seed: int) -> float:
    torch.manual_seed(seed)
    classes = int(graph.column("y")[:].max()) + 1
    model = GraphSAGE(graph.column("x").shape[1], 32, 2, classes, dropout=0.5)
    optimiser = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4)
    for _ in range(EPOCHS):
        for batch in batches:
            optimiser.zero_grad()
            scores = model(batch.x, batch.edge_index)[: batch.batch_size]
            torch.nn.functional.cross_entropy(scores, batch.y[: batch.batch_size]).backward()
            optimiser.step()
    (batch,) = NeighborLoader(graph, [-1, -1], "test", batch_size=len(graph.split("test")))
    with torch.no_grad():
        right = model.eval()(batch.x, batch.edge_index).argmax(1) == batch.y
    return float(right[: batch.batch_size].float().mean())


def main(source: str, runs: int) -> None:
    found: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        graphspool.import_graph(source, Path(folder, "store"))
        graph = graphspool.open(Path(folder, "store"))
        for seed in range(runs):
            loader = NeighborLoader(graph, [5, 5], "train", batch_size=70, shuffle=True, seed=seed)
            supplies: dict[str, Any] = {"fresh samples": loader}
            for epochs in (EPOCHS, 1):
                loader.spool(path := Path(folder, f"{seed}-{epochs}"), epochs)
                supplies[f"{epochs} of {EPOCHS} epochs spooled"] = SpoolLoader(path)
            for name, batches in supplies.items():
                found.setdefault(name, []).append(accuracy(graph, batches, seed))
    for name, scores in found.items():
        print(f"{name}: {statistics.mean(scores):.3f} ± {statistics.pstdev(scores):.3f}")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 5)
