"""Eight loaders on one graph, dropped in mid-epoch, forked and interrupted at random.

Every batch is compared with a reference. The exit status is 1 after a wrong batch or a leak of
threads, descriptors, memory or scratch files. A step that hangs ends the run with its stacks.
It needs glibc 2.33 or later.
"""

import argparse
import ctypes
import faulthandler
import gc
import hashlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The main thread is then the only one that is not graphspool's.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

import graphspool

NODES, EDGES, EPOCHS = 150_000, 600_000, 3
BUDGET = "72MiB"
HANG_S = 60
#: No other count may grow at all. RSS includes free memory that malloc keeps for each thread, which
#: levels off, so the heap that is in use is held to a closer bound.
GROWTH = {"RSS (MiB)": 32, "heap (KiB)": 2048}
LIBC = ctypes.CDLL(None)
SEEDS = {"nodes": np.arange(0, NODES, 75)}
LINKS = {"edges": np.arange(0, EDGES, 600), "neg_sampling": "binary"}
REQUESTS: dict[str, dict[str, Any]] = {
    "direct": {**SEEDS, "plan": "direct"},
    "sweep": {**SEEDS, "plan": "sweep", "seed": 1},
    "layers": {**SEEDS, "layers": True, "weight_attr": "weight"},
    "temporal": {**SEEDS, "time_attr": "time", "input_time": np.full(NODES // 75, 700)},
    "links": {**LINKS, "exclude_targets": True, "plan": "direct"},
    "swept links": {**LINKS, "filter_negatives": True, "plan": "sweep"},
    "spool": {**SEEDS, "seed": 2},
    "topology spool": {**LINKS, "seed": 3},
}
#: Another process, which sends its parent SIGINT after each delay that it is given.
INTERRUPTER = """
import os, signal, sys, time
parent = os.getppid()
for delay in sys.stdin:
    time.sleep(float(delay))
    if os.getppid() == parent:
        os.kill(parent, signal.SIGINT)
"""


class Mallinfo(ctypes.Structure):
    """glibc's `mallinfo2`. Fields 4 and 7 are the bytes in use, mapped and in arenas."""

    _fields_ = (("fields", ctypes.c_size_t * 10),)


class Fault(Exception):
    pass


def digest(batch: graphspool.Batch) -> str:
    state = hashlib.sha1()
    for fields in (*batch.nodes.values(), *batch.edges.values()):
        for name, value in sorted(fields.items()):
            state.update(f"{name} {np.shape(value)}".encode() + np.asarray(value).tobytes())
    return state.hexdigest()


def sampling(graph: graphspool.Graph, name: str, **changes: Any) -> graphspool.Loader:
    usual = {"batch_size": 64, "shuffle": True, "seed": 0}
    return graphspool.Loader(graph, [4, 3], **usual | REQUESTS[name] | changes)


def prepare(work: Path) -> dict[tuple[str, int], list[str]]:
    """Writes the store and the spools. Returns the digests of each epoch, made all in memory."""
    rng = np.random.default_rng(0)
    arrays = {
        "edge_index": (rng.random((2, EDGES)) ** 2 * NODES).astype(np.int64),
        "x": rng.standard_normal((NODES, 128), np.float32),
        "edge_attr": rng.standard_normal((EDGES, 8), np.float32),
        "time": rng.integers(1000, size=EDGES),
        "weight": rng.random(EDGES, np.float32),
    }
    (work / "source").mkdir()
    for name, array in arrays.items():
        np.save(work / "source" / name, array)
    graphspool.import_graph(work / "source", work / "graph.gs")
    graph = graphspool.open(work / "graph.gs", "1GiB", work / "reference", threads=1)
    expected: dict[tuple[str, int], list[str]] = {}
    for name in REQUESTS:
        loader = sampling(graph, name, plan=None)
        for epoch in range(EPOCHS):
            for batch in loader:
                pairs = [(batch.x, arrays["x"][batch.n_id])]
                pairs += [(batch.edge_attr, arrays["edge_attr"][batch.e_id])]
                pairs += [(batch.n_id[batch.edge_index], arrays["edge_index"][:, batch.e_id])]
                if not all(np.array_equal(*pair) for pair in pairs):
                    raise Fault(f"{name}: the reference differs from the source")
                expected.setdefault((name, epoch), []).append(digest(batch))
        if name.endswith("spool"):
            loader.spool(work / name, EPOCHS, topology_only=name != "spool")
    return expected


class Soak:
    def __init__(self, work: Path, seed: int, interrupter: Any) -> None:
        self.work, self.rng, self.interrupter = work, random.Random(seed), interrupter
        self.expected = prepare(work)
        self.graph = graphspool.open(work / "graph.gs", BUDGET, work / "scratch")
        self.loaders = {name: self.make(name) for name in REQUESTS}
        #: The passes that stand in mid-epoch.
        self.passes: dict[str, Any] = {}
        self.done: Counter[str] = Counter()
        self.slowest_interrupt_s = 0.0

    def make(self, name: str) -> Any:
        if name == "spool":
            return graphspool.Spool(self.work / name, "16MiB", scratch=self.work / "scratch")
        if name == "topology spool":
            return graphspool.Spool(self.work / name, graph=self.graph)
        return sampling(self.graph, name)

    def checked(self, name: str, epoch: int) -> Iterator[None]:
        self.loaders[name].set_epoch(epoch)
        batches = iter(self.loaders[name])
        try:
            for step, wanted in enumerate([*self.expected[name, epoch], None]):
                batch = next(batches, None)
                if (batch and digest(batch)) != wanted:
                    raise Fault(f"{name}: batch {step} of epoch {epoch} is wrong")
                self.done["batches"] += batch is not None
                del batch
                yield
        finally:
            batches.close()

    def advance(self, name: str) -> None:
        if name not in self.passes:
            self.passes[name] = self.checked(name, self.rng.randrange(EPOCHS))
        steps = self.rng.randint(1, 12)
        if len(list(itertools.islice(self.passes[name], steps))) < steps:
            del self.passes[name]

    def drop(self, name: str) -> None:
        self.advance(name)
        self.passes.pop(name, None)

    def remake(self, name: str) -> None:
        """Half of the loaders last the whole run, so that what builds up in one is seen."""
        self.drop(name)
        if name in list(REQUESTS)[::2]:
            self.loaders[name] = self.make(name)

    def fork(self, name: str) -> None:
        """The child drops the passes that it inherits, and starts its own."""
        self.advance(name)
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(HANG_S // 2)
                self.passes.clear()
                self.advance(name)
                if self.rng.random() < 0.5:
                    self.passes.clear()
                status = 0
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(status)
        self.advance(name)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            raise Fault(f"{name}: a forked child ended with status {status}")

    def interrupt(self, name: str) -> None:
        self.passes.pop(name, None)
        delay = self.rng.random() ** 2 / 10
        due = time.monotonic() + delay
        try:
            os.write(self.interrupter.fileno(), f"{delay}\n".encode())
            while time.monotonic() < due + HANG_S / 2:
                self.advance(name)
        except KeyboardInterrupt:
            self.slowest_interrupt_s = max(self.slowest_interrupt_s, time.monotonic() - due)
            self.passes.pop(name, None)
        else:
            raise Fault(f"{name}: SIGINT was lost")

    def run(self, seconds: float) -> None:
        steps = [*[self.advance] * 6, self.drop, self.drop, self.remake, self.fork, self.interrupt]
        end, shown = time.monotonic() + seconds, time.monotonic()
        while (now := time.monotonic()) < end:
            signal.alarm(HANG_S)
            step = self.rng.choice(steps)
            step(self.rng.choice(list(REQUESTS)))
            self.done[step.__name__] += 1
            if now > shown + 30:
                print(f"{end - now:.0f} s left: {counts(self.work)}", file=sys.stderr)
                shown = now

    def settled(self) -> dict[str, int]:
        """The counts after the same epochs of every loader, with the graph still open.

        An idle loader may hold windows in scratch, so files are counted once it is gone.
        """
        signal.alarm(HANG_S)
        self.passes.clear()
        for name, epoch in itertools.product(REQUESTS, range(EPOCHS)):
            list(self.checked(name, epoch))
        idle = quiet_counts(self.work)
        self.loaders.clear()
        gone = quiet_counts(self.work)
        self.loaders = {name: self.make(name) for name in REQUESTS}
        return gone | {f"{name}, loaders idle": idle[name] for name in ("threads", *GROWTH)}


def quiet_counts(work: Path) -> dict[str, int]:
    """Waits a while for a window that is being packed."""
    gc.collect()
    end = time.monotonic() + HANG_S / 4
    while counts(work)["threads"] > 1 and time.monotonic() < end:
        time.sleep(0.1)
    LIBC.malloc_trim(0)
    return counts(work)


def counts(work: Path) -> dict[str, int]:
    LIBC.mallinfo2.restype = Mallinfo
    heap = LIBC.mallinfo2().fields
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "RSS (MiB)": pages * os.sysconf("SC_PAGESIZE") >> 20,
        "heap (KiB)": (heap[4] + heap[7]) >> 10,
        "scratch files": sum(len(files) for _, _, files in os.walk(work / "scratch")),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="default: 600")
    parser.add_argument("--seed", type=int, default=0, help="of the steps; default: 0")
    parser.add_argument("--dir", type=Path, default=".", help="on a local disk; needs 1 GB")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*use of fork")
    faulthandler.register(signal.SIGALRM, chain=True)
    # A shell starts its background jobs with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with (
        subprocess.Popen([sys.executable, "-c", INTERRUPTER], stdin=subprocess.PIPE) as other,
        tempfile.TemporaryDirectory(prefix="soak-", dir=args.dir) as work,
    ):
        try:
            soak = Soak(Path(work).absolute(), args.seed, other.stdin)
            soak.run(min(30, args.seconds / 2))
            start = soak.settled()
            soak.done.clear()
            soak.run(args.seconds)
            end = soak.settled()
        except Fault as fault:
            print(fault)
            return 1
        finally:
            signal.alarm(0)
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(soak.done.items())))
    print(f"no wrong batch; the slowest answer to SIGINT took {soak.slowest_interrupt_s:.2f} s")
    leaks = [name for name in end if end[name] - start[name] > GROWTH.get(name.split(",")[0], 0)]
    print(f"{'':26}{'start':>7}{'end':>7}")
    for name in end:
        print(f"{name:26}{start[name]:7}{end[name]:7}{'  LEAK' * (name in leaks)}")
    return int(bool(leaks))


if __name__ == "__main__":
    sys.exit(main())
