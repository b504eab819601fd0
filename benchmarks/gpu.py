#!/usr/bin/env python3
"""Time per training step with the loader, over that with the batch already on the GPU.

    gpu.py STORE [--memory 4GiB] [--device-memory 4GiB] [--device cuda]

STORE has `x`, `y` and a `train` split, as `cite` does. The model is GraphSAGE at the size of the
MAG240M baseline. Needs torch, PyG and graphspool. Prints one JSON object.
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch_geometric.nn import GraphSAGE

import graphspool
from graphspool.pyg import NeighborLoader

#: Different batches that are held on the device, so that the yardstick sees several shapes.
HELD = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--memory", default="4GiB")
    parser.add_argument("--device-memory", help="the size of the tier (default: none)")
    parser.add_argument("--fanout", type=lambda s: list(map(int, s.split(","))), default=[25, 15])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--hidden", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=3, help="epochs that are timed each way")
    args = parser.parse_args()

    graph, device = graphspool.open(args.store, memory=args.memory), torch.device(args.device)
    try:
        loader = NeighborLoader(
            graph,
            args.fanout,
            "train",
            batch_size=args.batch_size,
            shuffle=True,
            drop_last=True,
            columns=["x", "y"],
            epochs=args.rounds + 3,
            device=device,
            dtype={"x": torch.float32, "y": torch.int64},
            device_memory=args.device_memory,
        )
    except graphspool.Error as error:
        parser.exit(1, f"{error}\n")
    classes = int(graph.column("y")[graph.split("train")[:]].max()) + 1
    width = graph.column("x").shape[1]
    model = GraphSAGE(width, args.hidden, len(args.fanout), classes, dropout=0.5).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 0.001)

    def ms_per_step(batches: Iterator[Any]) -> float:
        started, steps = time.perf_counter(), 0
        for batch in batches:
            out = model(
                batch.x,
                batch.edge_index,
                num_sampled_nodes_per_hop=batch.num_sampled_nodes,
                num_sampled_edges_per_hop=batch.num_sampled_edges,
            )
            seeds = batch.batch_size
            loss = torch.nn.functional.cross_entropy(out[:seeds], batch.y[:seeds].view(-1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
        loss.item()
        return 1000 * (time.perf_counter() - started) / steps

    held = list(itertools.islice(loader, HELD))
    warm_up_ms, loaded, resident = ms_per_step(iter(loader)), [], []
    for _ in range(args.rounds):
        loaded.append(ms_per_step(iter(loader)))
        resident.append(ms_per_step(itertools.islice(itertools.cycle(held), len(loader))))
    started = time.perf_counter()
    for batch in loader:
        last = batch.x
    last[0].sum().item()
    alone_ms = 1000 * (time.perf_counter() - started) / len(loader)
    stats = loader.stats()
    result = {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else str(device),
        "ratio": round(statistics.median(loaded) / statistics.median(resident), 3),
        "ms_with_loader": [round(ms, 2) for ms in loaded],
        "ms_on_device": [round(ms, 2) for ms in resident],
        "ms_loader_alone": round(alone_ms, 2),
        "ms_in_warm_up_epoch": round(warm_up_ms, 2),
        "hit_rate": round(stats["hit_rate"], 4),
        "share_of_rows_from_tier": round(stats["device_rows"] / stats["rows"], 4),
        "sent_mib_per_batch": round(stats["sent_bytes"] / stats["batches"] / 2**20, 1),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
