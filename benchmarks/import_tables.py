"""Time the import of CSV files with string ids, against pandas with a dict of ids.

    python benchmarks/import_tables.py FOLDER [--edges 10000000] [--memory 2GiB] [--no-peer]

FOLDER gets 365 generated files, with a fifth as many ids as edges. They are reused by the next run.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

DAYS = 365
PEERS = ("pandas-dict", "pandas-factorize")


def generate(folder: Path, edges: int) -> None:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    rng, nodes = np.random.default_rng(0), edges // 5
    partial = folder.with_suffix(".partial")
    partial.mkdir(parents=True, exist_ok=True)

    def ids(count: int) -> pa.Array:
        # Skewed, and scrambled so that popular ids are not short ones.
        numbers = (rng.random(count) ** 2 * nodes).astype(np.int64) * 48_271 % 99_999_989
        return pc.binary_join_element_wise("u", pa.array(numbers).cast(pa.string()), "")

    for day, count in enumerate(np.diff(np.linspace(0, edges, DAYS + 1).astype(int))):
        amount = rng.integers(1, 10_000, count) / 100
        table = pa.table({"source": ids(count), "target": ids(count), "amount": amount})
        options = pyarrow.csv.WriteOptions(quoting_style="none")
        pyarrow.csv.write_csv(table, partial / f"day-{day:03}.csv", options)
    partial.rename(folder)


def peer(folder: Path, out: Path, with_dict: bool) -> None:
    """The usual way is a dict of ids. `factorize` is the quickest that pandas has."""
    import pandas as pd

    frame = pd.concat(map(pd.read_csv, sorted(folder.glob("*.csv"))), ignore_index=True)
    ends = pd.concat([frame["source"], frame["target"]], ignore_index=True)
    if with_dict:
        numbers = ends.map({name: at for at, name in enumerate(ends.unique().tolist())}).to_numpy()
    else:
        numbers = pd.factorize(ends)[0]
    out.mkdir()
    np.save(out / "edge_index.npy", numbers.reshape(2, -1))
    np.save(out / "amount.npy", frame["amount"].to_numpy(np.float32))


def measure(*arguments: object) -> dict[str, float]:
    """The time and the peak resident memory of a Python process, start-up included."""
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return {"seconds": round(time.perf_counter() - start, 2), "peak_mib": usage.ru_maxrss >> 10}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--edges", type=int, default=10_000_000)
    parser.add_argument("--memory", default="2GiB")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--step", choices=["generate", *PEERS], help="run only this")
    args = parser.parse_args()
    tables, out = args.folder / f"edges-{args.edges}", args.folder / "imported"
    if args.step == "generate":
        return generate(tables, args.edges)
    if args.step:
        return peer(tables, out, args.step == "pandas-dict")

    again = (__file__, args.folder, "--edges", args.edges, "--step")
    if not tables.exists():
        measure(*again, "generate")
    commands = {"graphspool": ("-m", "graphspool", "import", tables, out, "--memory", args.memory)}
    if not args.no_peer:
        commands |= {name: (*again, name) for name in PEERS}
    result: dict = {"edges": args.edges}
    for name, command in commands.items():
        result[name] = measure(*command)
        result[name]["ratio"] = round(result[name]["seconds"] / result["graphspool"]["seconds"], 2)
        shutil.rmtree(out)
    print(json.dumps(result))


if __name__ == "__main__":
    main()
