"""Replay from a capped spool, against direct reads from the store. Each step prints one JSON line.

    python spool_caps.py write STORE SPOOL --memory 2GiB --thirds 1
    python spool_caps.py compare STORE SPOOL --memory 8GiB
    python spool_caps.py replay STORE SPOOL --memory 2GiB --ram 3 --batches 600
    python spool_caps.py direct STORE SPOOL --memory 2GiB --ram 3

`write` caps the spool so many thirds of the way from its least size to its uncapped one. `compare`
checks every byte of every batch against the loader's. `replay` and `direct` time the same batches,
from `--first-epoch` on. Each run starts with an empty page cache, and the direct reads find their
hot rows already in scratch, which is the folder SPOOL.scratch.
"""

import argparse
import gc
import itertools
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from race import evict, only

import graphspool

Source = graphspool.Loader | graphspool.Spool


def scratch(args: argparse.Namespace) -> Path:
    return args.spool.with_name(f"{args.spool.name}.scratch")


def live(args: argparse.Namespace) -> graphspool.Loader:
    graph = graphspool.open(args.store, args.memory, scratch=scratch(args))
    options: dict[str, Any] = {"batch_size": args.batch_size, "shuffle": True, "seed": 0}
    return graphspool.Loader(graph, args.fanout, nodes="train", plan="direct", **options)


def replay(args: argparse.Namespace) -> graphspool.Spool:
    return graphspool.Spool(args.spool, args.memory, scratch=scratch(args))


def batches(source: Source, epochs: range) -> Iterator[graphspool.Batch]:
    for epoch in epochs:
        source.set_epoch(epoch)
        yield from source


def size_range(args: argparse.Namespace) -> tuple[int, int]:
    try:
        live(args).spool(args.spool, args.epochs, max_size=0)
    except graphspool.Error as error:
        if len(sizes := re.findall(r"\((\d+) bytes\)", str(error))) != 2:
            raise
        return int(sizes[0]), int(sizes[1])
    raise AssertionError("a spool was written in no bytes")


def write(args: argparse.Namespace) -> dict[str, Any]:
    least, uncapped = size_range(args)
    cap, start = least + (uncapped - least) * args.thirds // 3, time.perf_counter()
    live(args).spool(args.spool, args.epochs, max_size=cap)
    write_s = round(time.perf_counter() - start, 1)
    size = sum(file.stat().st_size for file in args.spool.rglob("*") if file.is_file())
    assert size <= cap, f"{size} bytes are more than the cap of {cap}"
    return {"least": least, "uncapped": uncapped, "cap": cap, "bytes": size, "write_s": write_s}


def fields(batch: graphspool.Batch) -> dict[Any, Any]:
    groups = [*batch.nodes.items(), *batch.edges.items()]
    return {(owner, name): np.atleast_1d(of[name]) for owner, of in groups for name in of}


def compare(args: argparse.Namespace) -> dict[str, Any]:
    count, both = 0, (batches(make(args), range(args.epochs)) for make in (live, replay))
    for expected, found in zip(*(map(fields, of) for of in both), strict=True):
        assert found.keys() == expected.keys()
        for key, array in expected.items():
            assert (found[key].dtype, found[key].shape) == (array.dtype, array.shape)
            bits = f"u{array.itemsize}"
            assert np.array_equal(found[key].view(bits), array.view(bits)), f"batch {count}: {key}"
        count += 1
    return {"equal_batches": count}


def run(make: Callable[[argparse.Namespace], Source], args: argparse.Namespace) -> dict[str, float]:
    """`total_s` counts the start. The other figures are for the batches after the skipped ones."""
    gc.collect()
    evict(args.store, args.spool, scratch(args))
    start, source = time.perf_counter(), make(args)
    stream = batches(source, range(args.first_epoch, args.epochs))
    sum(1 for _ in itertools.islice(stream, args.skip))
    before, warm = source.stats(), time.perf_counter()
    count = sum(1 for _ in itertools.islice(stream, args.batches))
    after, end = source.stats(), time.perf_counter()
    return {
        "batches": count,
        "total_s": end - start,
        "ms_per_batch": 1e3 * (end - warm) / count,
        "reads_per_batch": (after["reads"] - before["reads"]) / count,
        "mb_per_batch": (after["bytes_read"] - before["bytes_read"]) / count / 1e6,
        "misses_per_batch": (after["misses"] - before["misses"]) / count,
    }


def timed(make: Callable[[argparse.Namespace], Source], args: argparse.Namespace) -> dict[str, Any]:
    with only(args.ram):
        runs = [run(make, args) for _ in range(args.repeats)]
    medians = {name: round(statistics.median(of[name] for of in runs), 1) for name in runs[0]}
    return {**medians, "each_ms_per_batch": [round(of["ms_per_batch"], 1) for of in runs]}


def direct(args: argparse.Namespace) -> dict[str, Any]:
    if not any(scratch(args).glob("hot-*")):
        sum(1 for _ in live(args))
    return timed(live, args)


STEPS: dict[str, Callable[[argparse.Namespace], dict[str, Any]]] = {
    "write": write,
    "compare": compare,
    "replay": lambda args: timed(replay, args),
    "direct": direct,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Write, check and time a capped spool.")
    add = parser.add_argument
    add("step", choices=STEPS)
    add("store", type=Path)
    add("spool", type=Path)
    add("--memory", help="the budget, such as 2GiB")
    add("--ram", type=float, help="GiB left to the timed runs and the page cache")
    add("--epochs", type=int, default=10)
    add("--thirds", type=int, choices=range(4), default=1)
    add("--first-epoch", type=int, default=0)
    add("--skip", type=int, default=10, help="batches before the clock starts")
    add("--batches", type=int, default=55)
    add("--repeats", type=int, default=3)
    add("--fanout", type=lambda text: list(map(int, text.split(","))), default=[25, 15])
    add("--batch-size", type=int, default=1024)
    args = parser.parse_args()
    print(json.dumps({"step": args.step, **STEPS[args.step](args)}))


if __name__ == "__main__":
    main()
