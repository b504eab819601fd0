"""The scores of `graphspool train` with its defaults, as means over seeds.

    python benchmarks/tasks.py DATA WORK [--seeds 3] [JOB ...]

DATA holds `cora`, `movielens-small` and `ogbl-ddi`. The stores stay in WORK for the next time.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import fmean

TRADE = "--relation customer___to___product --relation depot___to___customer --aligned"
#: Each job's source, and its options.
JOBS = {
    "trade": ("trade", f"--task regress {TRADE} --split-by time"),
    "trade-mlp": ("trade", f"--task regress {TRADE} --split-by time --model mlp"),
    "ratings": ("movielens-small/ratings.csv", "--task regress --label rating --split-by random"),
    "recommend": ("movielens-small/ratings.csv", "--task recommend --split-by random"),
    "cora": ("cora", "--task link"),
    "ddi": ("ogbl-ddi", "--task link"),
}


def python(work: Path, *line: object) -> str:
    done = subprocess.run(
        [sys.executable, *map(str, line)], cwd=work, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def store_of(source: str, data: Path, work: Path) -> Path:
    store = work / f"{source.split('/')[0]}.gs"
    if not store.exists():
        if source == "trade":
            python(
                work,
                Path(__file__).resolve().with_name("make_graph.py"),
                "trade",
                "trade",
                "--scale",
                0.1,
            )
        folder = work if source == "trade" else data
        python(work, "-m", "graphspool", "import", folder / source, store, "--undirected")
    return store


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_intermixed_args()
    work = args.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    for job in args.jobs or JOBS:
        source, options = JOBS[job]
        line = ["-m", "graphspool", "train", store_of(source, args.data.resolve(), work), "--json"]
        line += shlex.split(options)
        runs = [json.loads(python(work, *line, "--seed", seed)) for seed in range(args.seeds)]
        figures = {
            of: {name: round(fmean(run[of][name] for run in runs), 4) for name in runs[0][of]}
            for of in ("test", "baseline")
        }
        seconds = [round(run["seconds"]) for run in runs]
        print(json.dumps({"job": job, **figures, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main()
