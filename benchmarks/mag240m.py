"""The commands of docs/mag240m.md on a generated graph: their time, peak memory and scores.

    python benchmarks/make_graph.py mag DIR --scale 0.003
    python benchmarks/mag240m.py DIR WORK [--memory 128MiB] [--models sage,sgc]

It prints a JSON line for each command. Peak memory includes the interpreter, torch and the model.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import graphspool

MODELS = ["ogb-mlp", "label-prop", "sgc", "sign", "mlp-cs", "sage", "gat", "rsage", "rgat"]
KEPT = ("parameters", "seconds", "val_acc", "wait_share")


def measure(label: str, *arguments: object, keep: tuple[str, ...] = ()) -> None:
    command = [sys.executable, "-m", "graphspool", *map(str, arguments), "--json"]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    figures = {
        "step": label,
        "wall_s": round(time.perf_counter() - started, 1),
        "cpu_s": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_rss_mib": usage.ru_maxrss >> 10,
    }
    print(json.dumps(figures | {name: json.loads(output)[name] for name in keep}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path, help="for the store, the runs and the submissions")
    parser.add_argument("--memory", default="128MiB")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--hidden", default="256", help="or 'preset', as for the next two")
    parser.add_argument("--epochs", default="4")
    parser.add_argument("--batch-size", default="32")
    args = parser.parse_args()
    store, memory = args.work / "mag.gs", ["--memory", args.memory]
    args.work.mkdir(parents=True, exist_ok=True)
    if not store.exists():
        measure("import", "import", args.source, store, "--undirected", "--no-copy", *memory)
    memory += ["--scratch", args.work / "scratch"]
    given = {"--hidden": args.hidden, "--epochs": args.epochs, "--batch-size": args.batch_size}
    sizes = [word for option in given.items() if option[1] != "preset" for word in option]
    for model in args.models.split(","):
        run = args.work / model
        options = ["--preset", "mag240m", "--model", model, "--out", run, *sizes, *memory]
        measure(f"train {model}", "train", store, *options, keep=KEPT)
        submission = run / "y_pred_mag240m_test-dev.npz"
        measure(f"predict {model}", "predict", store, submission, "--run", run, *memory)
        classes = np.load(submission)["y_pred"]
        assert classes.dtype == np.int16 and 0 <= classes.min() < classes.max() < 153
        assert classes.shape == graphspool.open(store).split("test-dev", "paper").shape


if __name__ == "__main__":
    main()
