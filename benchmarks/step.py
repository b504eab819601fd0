#!/usr/bin/env python3
"""Time whole training steps of PyG's GraphSAGE, and print one JSON line (see docs/performance.md).

    step.py STORE --resident                 # the model alone, on plain batches already in memory
    step.py STORE --fold mean --memory 4GiB --ram 7 [--column x_int8] [--no-model]

No loader of plain batches can beat --resident, so it stands for every peer. --sparse calls the
same model layer by layer, on sparse matrices.
"""

import argparse
import itertools
import json
import tempfile
import threading
import time
from pathlib import Path

import torch
from race import BATCH, evict, forever, only, pss_mib, watch
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

import graphspool
from graphspool.pyg import NeighborLoader, sparse_layers

#: How many batches --resident cycles through.
HELD = 3
CLASSES = 153


def trimmed(model: GraphSAGE, x: torch.Tensor, batch: Data) -> torch.Tensor:
    return model(
        x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )


def sparse(model: GraphSAGE, x: torch.Tensor, batch: Data) -> torch.Tensor:
    first, second = sparse_layers(batch)
    x = model.convs[0]((x, x[: first.size(0)]), first).relu()
    return model.convs[1]((x, x[: second.size(0)]), second)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time training steps.")
    parser.add_argument("store", type=Path)
    parser.add_argument("--resident", action="store_true")
    parser.add_argument("--no-model", action="store_true", help="the loader alone")
    parser.add_argument("--sparse", action="store_true")
    parser.add_argument("--fold", choices=["mean"])
    parser.add_argument("--column", default="x")
    parser.add_argument("--memory", default="4GiB")
    parser.add_argument("--ram", type=float, help="GiB left to the process and the page cache")
    parser.add_argument("--hidden", type=int, default=256)
    parser.add_argument("--steps", type=int, default=109)
    args = parser.parse_args()
    evict(args.store)
    torch.optim.Adam([torch.zeros(1)])  # its imports count in neither time nor memory

    with only(args.ram), tempfile.TemporaryDirectory(dir=args.store.parent) as scratch:
        memory = [pss_mib()]
        threading.Thread(target=watch, args=[memory, [], Path(scratch)], daemon=True).start()
        started = time.perf_counter()
        graph = graphspool.open(args.store, memory=args.memory, scratch=scratch)
        loader = NeighborLoader(
            graph,
            [25, 15],
            "train",
            batch_size=BATCH,
            shuffle=True,
            seed=0,
            columns=[args.column, "y"],
            fold=args.fold,
        )
        batches = forever(loader)
        if args.resident:
            held = [batch.clone() for batch in itertools.islice(batches, HELD)]
            batches.close()
            batches, started = itertools.cycle(held), time.perf_counter()
        torch.manual_seed(0)
        model = GraphSAGE(graph.column(args.column).shape[1], args.hidden, 2, CLASSES)
        optimizer = torch.optim.Adam(model.parameters(), 0.003)
        stamps, losses, rows = [], [], 0
        for batch in itertools.islice(batches, args.steps):
            rows += len(batch[args.column])
            if not args.no_model:
                out = (sparse if args.sparse else trimmed)(model, batch[args.column].float(), batch)
                seeds = batch.batch_size
                loss = torch.nn.functional.cross_entropy(out[:seeds], batch.y[:seeds])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(round(loss.item(), 3))
            stamps.append(time.perf_counter())
        memory.append(pss_mib())
    print(
        json.dumps(
            {
                "ms_per_step": round((stamps[-1] - stamps[0]) / (args.steps - 1) * 1e3, 1),
                "first_step_s": round(stamps[0] - started, 1),
                "total_s": round(stamps[-1] - started, 1),
                "rows_per_batch": rows // args.steps,
                "first_losses": losses[:HELD],
                "last_loss": losses[-1] if losses else None,
                "peak_pss_mib": max(memory) - memory[0],
            }
        )
    )


if __name__ == "__main__":
    main()
