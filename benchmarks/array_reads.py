"""Cold random rows through `graphspool.Array`, against `fio` on the same file. Prints JSON.

python array_reads.py FEATURES.npy
"""

import json
import subprocess
import sys
import time

import numpy as np

import graphspool

SECONDS = 4
#: Few enough that hardly any two lie close enough to share a read.
ROWS = 20_000


def fio(path: str, block_bytes: int) -> float:
    options = f"--readonly --direct=1 --rw=randread --bs={block_bytes} --ioengine=io_uring"
    options += f" --iodepth=256 --runtime={SECONDS} --time_based --output-format=json"
    options += " --randrepeat=0 --norandommap"
    line = ["fio", "--name=rows", f"--filename={path}", *options.split()]
    found = json.loads(subprocess.run(line, capture_output=True, check=True).stdout)
    return float(found["jobs"][0]["read"]["iops"])


def ours(array: graphspool.Array) -> float:
    rng, started, rows = np.random.default_rng(), time.perf_counter(), 0
    while time.perf_counter() - started < SECONDS:
        rows += len(array[rng.integers(len(array), size=ROWS)])
    return rows / (time.perf_counter() - started)


def main(path: str) -> None:
    array = graphspool.Array(path)
    block_bytes = -(-array.nbytes // len(array) // 512) * 512
    turns = [(fio(path, block_bytes), ours(array)) for _ in range(3)]
    peer, own = np.median(turns, axis=0)
    print(json.dumps({"fio_reads_per_s": round(peer), "array_rows_per_s": round(own)}))


if __name__ == "__main__":
    main(sys.argv[1])
