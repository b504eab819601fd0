"""Layer-wise inference, against going through all nodes with a loader at fan-out -1,-1.

    python benchmarks/layerwise.py STORE [--memory 4GiB] [--conv SAGEConv]

STORE is `cite` at scale 0.01, imported with --undirected. The loader's time is projected from
--batches batches, after one that is not counted. The two must agree on those batches' nodes.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
import torch_geometric.nn

import graphspool
from graphspool.inference import layerwise
from graphspool.pyg import NeighborLoader


def rss_mib() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith("VmRSS:"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("--memory", default="4GiB")
    parser.add_argument("--conv", choices=["SAGEConv", "GATConv"], default="SAGEConv")
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--batches", type=int, default=5)
    args = parser.parse_args()
    graph = graphspool.open(args.store, memory=args.memory)
    conv = getattr(torch_geometric.nn, args.conv)
    first, second = conv(graph.column("x").shape[1], 16), conv(16, 16)

    memory, done = [rss_mib()], threading.Event()

    def watch() -> None:
        while not done.wait(0.1):
            memory.append(rss_mib())

    threading.Thread(target=watch, daemon=True).start()
    with tempfile.TemporaryDirectory(dir=args.store.parent) as work, torch.no_grad():
        started = time.perf_counter()
        out = layerwise(graph, [first, torch.relu, second], Path(work) / "out")
        layerwise_s = time.perf_counter() - started
        done.set()

        options = {"batch_size": args.batch_size, "columns": ["x"], "layers": True, "seed": 0}
        loader = NeighborLoader(graph, [-1, -1], shuffle=True, **options)
        stamps, answers = [], []
        for batch in itertools.islice(loader, args.batches + 1):
            # Each layer computes only the rows that the next one reads.
            x, seeds = batch.x.float(), batch.batch_size
            inner, outer = batch.edge_index.split(batch.num_sampled_edges, dim=1)
            x = first((x, x[: sum(batch.num_sampled_nodes[:2])]), outer).relu()
            answers.append((batch.n_id[:seeds].clone(), second((x, x[:seeds]), inner)))
            stamps.append(time.perf_counter())
        for ids, rows in answers:
            np.testing.assert_allclose(out[ids], rows, atol=1e-4)
    loader_s = (stamps[-1] - stamps[0]) / args.batches * len(loader)
    figures = {
        "layerwise_s": round(layerwise_s, 1),
        "loader_projected_s": round(loader_s, 1),
        "ratio": round(loader_s / layerwise_s, 1),
        "layerwise_peak_rss_growth_mib": max(memory) - memory[0],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
