#!/usr/bin/env python3
"""Memory and hit rate of several ranks in one budget, beside one rank. Prints one JSON object.

    ranks.py STORE SEEDS.npy [--ranks 4] [--memory 8GiB] [--alone 4GiB] [--scratch DIR]

The ranks are real processes in a gloo group, and take each step together as DDP's do.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from graphspool._base import parse_size


def pss_bytes(pid: int) -> int:
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except OSError:
        return 0
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))


def shared_memory_files(pid: int) -> set[str]:
    """What the process has mapped or open under /dev/shm."""
    try:
        names = [os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir()]
        names += Path(f"/proc/{pid}/maps").read_text().split()
    except OSError:
        return set()
    return {name for name in names if name.startswith("/dev/shm")}


def rank(args: argparse.Namespace) -> None:
    import torch.distributed as dist

    import graphspool
    from graphspool.pyg import NeighborLoader

    dist.init_process_group("gloo")
    print("idle", flush=True)
    sys.stdin.readline()
    loader = NeighborLoader(
        graphspool.open(args.store, memory=args.memory, scratch=args.scratch),
        args.fanout,
        np.load(args.seeds),
        batch_size=args.batch_size,
        shuffle=True,
        shard="even",
        epochs=args.epochs,
        plan=args.plan,
    )
    for _ in range(args.epochs):
        for _batch in loader:
            dist.barrier()
    print(json.dumps(loader.stats()), flush=True)
    dist.destroy_process_group()


def job(args: argparse.Namespace, ranks: int, memory: str) -> dict[str, object]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    env = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    env.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks), OMP_NUM_THREADS="1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory(dir=args.scratch) as scratch:
        command = [sys.executable, *sys.argv, "--child", "--memory", memory, "--scratch", scratch]
        children = [
            subprocess.Popen(command, env={**env, "RANK": str(at)}, **pipes) for at in range(ranks)
        ]
        try:
            for child in children:
                while child.stdout.readline() not in ("idle\n", ""):
                    pass
            idle, peak, in_shm = sum(pss_bytes(child.pid) for child in children), 0, set()
            started = time.perf_counter()
            for child in children:
                print(file=child.stdin, flush=True)
            while all(child.poll() is None for child in children):
                # The lower of two readings, since shares shift while ranks are read in turn.
                readings = [sum(pss_bytes(child.pid) for child in children) for _ in range(2)]
                peak = max(peak, min(readings))
                in_shm.update(*(shared_memory_files(child.pid) for child in children))
                time.sleep(0.1)
            seconds = time.perf_counter() - started
            if any(child.wait(60) for child in children):
                sys.exit("a rank failed")
            stats = [json.loads(child.stdout.readlines()[-1]) for child in children]
        finally:
            for child in children:
                child.kill()
    return {
        "ranks": ranks,
        "memory": memory,
        "idle_pss_mib": idle >> 20,
        "peak_pss_over_idle_mib": (peak - idle) >> 20,
        "share_of_budget": round((peak - idle) / parse_size(memory), 3),
        "hit_rate": round(
            1 - sum(of["misses"] for of in stats) / sum(of["rows"] for of in stats), 4
        ),
        "batches": [of["batches"] for of in stats],
        "packed_batches": [of["packed_batches"] for of in stats],
        "read_mib": [of["bytes_read"] >> 20 for of in stats],
        "dev_shm_files": sorted(in_shm),
        "seconds": round(seconds, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store", type=Path)
    parser.add_argument("seeds", type=Path)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--memory", default="8GiB", help="the budget of all the ranks")
    parser.add_argument("--alone", default="4GiB", help="the budget of the single rank")
    parser.add_argument("--scratch", type=Path, default=Path(), help="a folder on a local disk")
    parser.add_argument("--fanout", type=lambda s: list(map(int, s.split(","))), default=[25, 15])
    parser.add_argument("--batch-size", type=int, default=1024)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--plan", choices=["direct", "sweep"])
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return rank(args)
    together, alone = job(args, args.ranks, args.memory), job(args, 1, args.alone)
    print(json.dumps({"together": together, "alone": alone}))


if __name__ == "__main__":
    main()
