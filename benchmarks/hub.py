#!/usr/bin/env python3
"""Time each kind of sampling on a hub, and on a node of small degree in the same graph.

    hub.py [--degree 1000000] [--small 100] [--fanout 25]

A scan of the hub's edges would cost `degree / small` times as much. Exits with 1 if any kind
costs over `--limit` times as much; the default leaves room for the cache misses of a binary search.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import graphspool

BATCH, BATCHES, RUNS = 256, 40, 3
HUB, SMALL = 0, 1


def write_graph(folder: Path, degree: int, small: int) -> None:
    """Both nodes link to and from distinct others, and half of all nodes are the hub's."""
    rng, nodes = np.random.default_rng(0), 2 * degree + 2
    others = np.concatenate([2 + rng.permutation(nodes - 2)[:count] for count in (degree, small)])
    centres = np.repeat([HUB, SMALL], [degree, small])
    edges = np.concatenate([[others, centres], [centres, others]], axis=1)
    folder.mkdir()
    np.save(folder / "edge_index.npy", edges)
    np.save(folder / "edge_weight.npy", rng.exponential(size=edges.shape[1]).astype(np.float32))
    np.save(folder / "edge_time.npy", rng.integers(1000, size=edges.shape[1]))
    np.save(folder / "node_weight.npy", rng.random(nodes, np.float32))


def kinds(node: int) -> dict[str, dict[str, Any]]:
    count = BATCH * BATCHES
    nodes = {"nodes": np.full(count, node)}
    timed = {**nodes, "time_attr": "edge_time", "input_time": np.full(count, 800)}
    # The targets are loops on the node. Half of the draws for a negative of the hub are true edges.
    links = {"edges": np.full((2, count), node), "filter_negatives": True}
    triplets = {"mode": "triplet", "amount": 5}
    return {
        "uniform": nodes,
        "weighted": {**nodes, "weight_attr": "edge_weight"},
        "weighted, replace": {**nodes, "weight_attr": "edge_weight", "replace": True},
        "temporal": timed,
        "temporal, last": {**timed, "temporal_strategy": "last"},
        "weighted in a window": {**timed, "time_window": 600, "weight_attr": "edge_weight"},
        "excluded targets": {"edges": links["edges"], "exclude_targets": True},
        "filtered triplets": {**links, "neg_sampling": triplets},
        "filtered, weighted triplets": {
            **links,
            "neg_sampling": {**triplets, "dst_weight": "node_weight"},
        },
    }


def microseconds_per_seed(graph: graphspool.Graph, fanout: int, arguments: dict[str, Any]) -> float:
    loader = graphspool.Loader(
        graph, [fanout], batch_size=BATCH, disjoint=True, columns=[], seed=0, **arguments
    )
    seconds = []
    for _ in range(1 + RUNS):
        start = time.perf_counter()
        edges = sum(len(batch.e_id) for batch in loader)
        seconds.append(time.perf_counter() - start)
        assert edges >= fanout * BATCH * BATCHES, "both nodes must fill the fan-out"
    return statistics.median(seconds[1:]) / (BATCH * BATCHES) * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--degree", type=int, default=1_000_000)
    parser.add_argument("--small", type=int, default=100)
    parser.add_argument("--fanout", type=int, default=25)
    parser.add_argument("--limit", type=float, default=50)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_graph(folder / "hub", args.degree, args.small)
        graphspool.import_graph(folder / "hub", folder / "hub.gs")
        graph = graphspool.open(folder / "hub.gs", threads=1)
        print(f"{'microseconds a seed':30}{args.small:>10,}{args.degree:>12,}{'ratio':>8}")
        ratios = []
        for kind in kinds(HUB):
            small, hub = (
                microseconds_per_seed(graph, args.fanout, kinds(node)[kind])
                for node in (SMALL, HUB)
            )
            ratios.append(hub / small)
            print(f"{kind:30}{small:10.2f}{hub:12.2f}{ratios[-1]:8.1f}", flush=True)
    return int(max(ratios) > args.limit)


if __name__ == "__main__":
    sys.exit(main())
