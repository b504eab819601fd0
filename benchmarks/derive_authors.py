"""Time `graphspool derive` on MAG240M's author features, against the way of OGB's baselines.

    python benchmarks/derive_authors.py MAG240M_FOLDER WORK_FOLDER

OGB averages 64 columns at a time, from one memmap into another. Both sides start with an empty page
cache, and may use a quarter of the features' size plus 128 MiB for the interpreter: a child process
holds the rest of the machine's memory. WORK_FOLDER needs room for 1.3 times the features.
"""

import argparse
import json
import mmap
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from import_tables import measure

COLUMNS, ROWS = 64, 100_000
INTERPRETER_BYTES = 128 << 20


def peer(processed: Path, out: Path) -> None:
    import scipy.sparse

    papers = np.load(processed / "paper/node_feat.npy", mmap_mode="r")
    author, paper = np.load(processed / "author___writes___paper/edge_index.npy")
    degree = np.bincount(author)
    weights = (1 / degree[author]).astype(np.float32)
    means = scipy.sparse.csr_matrix((weights, (author, paper)), (len(degree), len(papers)))
    del author, paper, weights
    authors = np.memmap(out, np.float16, "w+", shape=(len(degree), papers.shape[1]))
    for column in range(0, papers.shape[1], COLUMNS):
        part = slice(column, column + COLUMNS)
        inputs = papers[:, part].astype(np.float32)
        for row in range(0, len(authors), ROWS):
            authors[row : row + ROWS, part] = means[row : row + ROWS] @ inputs
        del inputs
    authors.flush()


def hold(size: int) -> None:
    """If memory runs out after all, the kernel ends this process before any other."""
    Path("/proc/self/oom_score_adj").write_text("1000")
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | mmap.MAP_POPULATE):
        print(flush=True)
        sys.stdin.read()


@contextmanager
def cold_and_capped(folder: Path, cap: int) -> Iterator[None]:
    os.sync()
    for path in folder.rglob("*.npy"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    fields = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    size = (int(fields["MemAvailable:"]) << 10) - cap
    command = [sys.executable, __file__, folder, folder, "--hold", str(max(size, mmap.PAGESIZE))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield
        if holder.poll() is not None:
            sys.exit("the run needed more memory than the cap")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--hold", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    processed = next(args.source.glob("**/processed"))
    store, theirs = args.work / "mag.gs", args.work / "authors.f16"
    if args.hold or args.peer:
        return hold(args.hold) if args.hold else peer(processed, theirs)

    import graphspool

    papers = np.load(processed / "paper/node_feat.npy", mmap_mode="r")
    budget = papers.nbytes // 4
    result: dict[str, object] = {"features_mib": papers.nbytes >> 20, "budget_mib": budget >> 20}
    args.work.mkdir(parents=True, exist_ok=True)
    measure("-m", "graphspool", "import", args.source, store, "--no-copy")
    with cold_and_capped(args.source, budget + INTERPRETER_BYTES):
        derive = ("derive", store, "mean", "x", "--of", "author", "--over", "writes")
        result["graphspool"] = ours = measure("-m", "graphspool", *derive, "--memory", budget)
    sample = graphspool.open(store).column("x", "author")[:2000].astype(np.float32)
    shutil.rmtree(store)
    if not args.no_peer:
        with cold_and_capped(args.source, budget + INTERPRETER_BYTES):
            result["ogb"] = other = measure(__file__, args.source, args.work, "--peer")
        expected = np.fromfile(theirs, np.float16, sample.size).reshape(sample.shape)
        np.testing.assert_allclose(sample, expected, rtol=2e-3, atol=1e-6)
        theirs.unlink()
        result["speedup"] = round(other["seconds"] / ours["seconds"], 2)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
