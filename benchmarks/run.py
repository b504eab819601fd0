"""Reproduce the main figures in docs/performance.md.

    python run.py [--dir DIR] [--runs 3] [SUITE ...]

It needs `fio`, 24 GiB of memory for the peers, and 70 GB of disk. The graphs stay in DIR for the
next time. Each run's own figures go to stderr, and the ratios of their medians to stdout.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
ENVS = HERE.parent / ".envs"
SCALES = {"cite": "0.1", "cite-small": "0.01", "cite-tiny": "0.001"}
SCALES |= {"flat": "0.1", "trade": "1", "mag": "0.02"}
EPOCH = {"cite": 109, "flat": 65}
MEMORY = {"cite": "4GiB", "flat": "2GiB"}
RAM = {"cite": 5, "flat": 3}
Figures = dict[str, float]


class Bench:
    def __init__(self, folder: Path, runs: int) -> None:
        self.folder, self.runs = folder.resolve(), runs
        self.known: dict[str, Figures] = {}
        self.folder.mkdir(parents=True, exist_ok=True)

    def call(self, *line: object) -> str:
        words = list(map(str, line))
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(words)} failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def graph(self, name: str) -> str:
        if not (self.folder / name).exists():
            kind = name.split("-")[0]
            self.call(sys.executable, HERE / "make_graph.py", kind, "new", "--scale", SCALES[name])
            (self.folder / "new").rename(self.folder / name)
        return name

    def store(self, name: str) -> str:
        if not (self.folder / f"{name}.gs").exists():
            self.call(*importing(self.graph(name), f"{name}.gs"))
        return f"{name}.gs"

    def medians(self, line: str, python: object = sys.executable) -> Figures:
        """Of each number that a script prints. A line that two suites need is run once."""
        script, *words = line.split()
        key = " ".join([script, *words])
        if key not in self.known:
            runs = []
            for _ in range(self.runs):
                # DGL prints a notice of its own at first use.
                runs.append(json.loads(self.call(python, HERE / script, *words).splitlines()[-1]))
                print(key, runs[-1], file=sys.stderr, flush=True)
            names = [name for name, value in runs[0].items() if isinstance(value, int | float)]
            self.known[key] = {name: statistics.median(of[name] for of in runs) for name in names}
        return self.known[key]

    def race(self, contender: str, graph: str, options: str, script: str = "race.py") -> Figures:
        peer = "dgl" if contender.startswith("graphbolt") else "pyg"
        python = os.environ.get(f"{peer.upper()}_PYTHON", ENVS / peer / "bin/python")
        if contender.startswith("graphspool"):
            python = sys.executable
            options += "" if "--store" in options else f" --store {self.store(graph)}"
        return self.medians(f"{script} {contender} {self.graph(graph)} {options}", python)

    def step(self, options: str, graph: str = "cite") -> Figures:
        return self.medians(f"step.py {self.store(graph)} {options}")

    def epochs(self, graph: str, count: int, options: str = "") -> Figures:
        options += f" --memory {MEMORY[graph]} --ram {RAM[graph]} --skip 0"
        replay = "graphspool-replay" if "--store" in options else "graphspool"
        return self.race(replay, graph, f"{options} --batches {count * EPOCH[graph]}")

    def peer_s(self, contender: str, graph: str, epochs: int) -> float:
        """A peer's time for whole epochs, from its start-up and its steady pace."""
        if contender == "pyg-memmap-random":
            ram, skip = {"cite": (8, 16), "flat": (4.5, 24)}[graph]
            tried = [f"--workers 4 --ram {ram} --skip {skip} --batches 8"]
        else:
            tried = [f"--workers {n}" for n in ((1, 2) if contender == "pyg-ram" else (1,))]
        races = [self.race(contender, graph, options) for options in tried]
        return min(projected_s(race, epochs * EPOCH[graph]) for race in races)


def importing(source: str, store: str) -> list[str]:
    options = ["--undirected", "--no-copy", "--memory", "1GiB"]
    return [sys.executable, "-m", "graphspool", "import", source, store, *options]


def projected_s(race: Figures, batches: int) -> float:
    return race["first_batch_s"] + batches * race["ms_per_batch"] / 1e3


def ratio(what: str, peer: float, own: float, unit: str = "s") -> None:
    print(f"{what}: {peer / own:.2f}x ({peer:.1f} {unit} against {own:.1f})", flush=True)


def timed_import(bench: Bench, graph: str) -> float:
    """From an empty page cache."""
    shutil.rmtree(bench.folder / f"{graph}.gs", ignore_errors=True)
    os.sync()
    for path in (bench.folder / graph).glob("*.npy"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    line, started = importing(graph, f"{graph}.gs"), time.perf_counter()
    child = subprocess.Popen(line, cwd=bench.folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, "the import failed"
    seconds = time.perf_counter() - started
    print(f"import of {graph} within 1GiB: {seconds:.1f} s, peak {usage.ru_maxrss >> 10} MiB")
    return seconds


def imports(bench: Bench) -> None:
    large, small = (
        statistics.median(timed_import(bench, bench.graph(name)) for _ in range(bench.runs))
        for name in ("cite", "cite-small")
    )
    ratio("import of cite, scale 0.1 against 0.01", large, small)


def cite(bench: Bench) -> None:
    own = bench.epochs("cite", 10)
    for peer in ("pyg-ram", "pyg-ram-reuse", "pyg-memmap-random"):
        ratio(f"cite, ten epochs, {peer}", bench.peer_s(peer, "cite", 10), own["total_s"])
    print(f"cite, peak memory within 4096 MiB: {own['peak_pss_mib']} MiB")
    (bench.folder / "kept").mkdir(exist_ok=True)
    options = "--memory 4GiB --ram 5 --scratch kept --skip 0 --batches"
    bench.race("graphspool", "cite", f"{options} {EPOCH['cite']}")
    second = bench.race("graphspool", "cite", f"{options} 2")
    shutil.rmtree(bench.folder / "kept")
    print(f"cite, first batch of a second run: {second['first_batch_s']} s", flush=True)


def sampling(bench: Bench) -> None:
    for graph in ("cite", "flat"):
        own = bench.race("graphspool-sample", graph, "--memory 4GiB --batches 500")
        for peer, options in (("pyg-sample", "--workers 2"), ("graphbolt-sample", "")):
            pace = bench.race(peer, graph, f"{options} --batches 100")["ms_per_batch"]
            ratio(f"{graph}, {peer}", pace, own["ms_per_batch"], "ms")


def array(bench: Bench) -> None:
    found = bench.call(sys.executable, HERE / "array_reads.py", f"{bench.graph('cite')}/x.npy")
    peer, own = json.loads(found).values()
    print(f"Array: {own / peer:.0%} of fio ({own} rows a second against {peer})", flush=True)


def links(bench: Bench) -> None:
    races = [bench.race("pyg-link", "trade", f"--fanout 30,30 --workers {n}") for n in (0, 2)]
    peer = min(race["ms_per_batch"] for race in races)
    for memory, batches in (("4GiB", 200), ("1536MiB", 30)):
        options = f"--fanout 30,30 --memory {memory} --batches {batches}"
        own = bench.race("graphspool-link", "trade", options)
        ratio(f"trade within {memory}, pyg-link", peer, own["ms_per_batch"], "ms")


def flat(bench: Bench) -> None:
    own = bench.epochs("flat", 3)
    memmap_s = bench.peer_s("pyg-memmap-random", "flat", 3)
    ratio("flat, three epochs, pyg-memmap-random", memmap_s, own["total_s"])
    for plan in ("direct", "sweep"):
        forced = bench.epochs("flat", 3, f"--plan {plan}")
        ratio(f"flat, three epochs, forced {plan}", forced["total_s"], own["total_s"])
    print(f"flat, peak scratch: {own['peak_scratch_mib']} MiB", flush=True)


def replay(bench: Bench) -> None:
    for graph in ("cite", "flat"):
        spool, started = bench.folder / "spool", time.perf_counter()
        shutil.rmtree(spool, ignore_errors=True)
        line = ["spool", bench.store(graph), spool, "--epochs", 3, "--memory", MEMORY[graph]]
        facts = json.loads(bench.call(sys.executable, "-m", "graphspool", *line, "--json"))
        seconds = time.perf_counter() - started
        print(f"{graph}, spool: {facts['bytes'] / 1e9:.1f} GB in {seconds:.0f} s")
        own = bench.epochs(graph, 3, "--store spool")
        shutil.rmtree(spool)
        for peer in ("pyg-ram", "pyg-ram-reuse"):
            ratio(f"{graph}, replay, {peer}", bench.peer_s(peer, graph, 3), own["total_s"])
        steady_ms = 1e3 * (own["total_s"] - own["first_batch_s"]) / (3 * EPOCH[graph])
        print(f"{graph}, replay after its first batch: {steady_ms:.1f} ms a batch", flush=True)


def slow(bench: Bench) -> None:
    own = bench.epochs("flat", 3, "--slow-disk")
    options = "--slow-disk --plan direct --memory 2GiB --ram 3 --skip 1 --batches 5"
    direct_s = projected_s(bench.race("graphspool", "flat", options), 3 * EPOCH["flat"])
    ratio("flat on the slow volume, forced direct", direct_s, own["total_s"])


def tight(bench: Bench) -> None:
    """A budget in which the topology does not fit beside the batches."""
    options = f"--memory 1536MiB --ram 2 --scratch-size 10GB --skip 0 --batches {2 * EPOCH['cite']}"
    own = bench.race("graphspool", "cite", options)
    memmap_s = bench.peer_s("pyg-memmap-random", "cite", 2)
    ratio("cite within 1536MiB, two epochs, pyg-memmap-random", memmap_s, own["total_s"])
    print(f"its peaks: {own['peak_pss_mib']} MiB, and {own['peak_scratch_mib']} MiB of scratch")


def squeezed(bench: Bench) -> None:
    """Another job takes 2 of the 5 GiB in mid-epoch, against a budget that allowed for that."""
    options = "--plan direct --skip 30 --batches 150"
    own = bench.race("graphspool", "cite", f"{options} --memory 4GiB --ram 5 --take 2")
    small = bench.race("graphspool", "cite", f"{options} --memory 2816MiB --ram 3")
    ratio("cite, squeezed against small", own["ms_per_batch"], small["ms_per_batch"], "ms")


def choices(bench: Bench) -> None:
    """The planner against the forced plans that the other suites do not run."""
    for graph, epochs, disk, plan in [
        ("cite", 10, "", "direct"),
        ("cite", 10, "", "sweep"),
        ("flat", 3, "--slow-disk", "sweep"),
        ("cite", 4, "--slow-after 109", "direct"),
        ("cite", 4, "--slow-after 109", "sweep"),
    ]:
        forced = bench.epochs(graph, epochs, f"{disk} --plan {plan}")["total_s"]
        ratio(f"{graph} {disk} forced {plan}", forced, bench.epochs(graph, epochs, disk)["total_s"])


def steps(bench: Bench) -> None:
    for call in ("", "--sparse"):
        peer = bench.step(f"--resident --steps {30 if call else 7} {call}")["ms_per_step"]
        own = bench.step(f"--fold mean --memory 4GiB --ram 7 {call}")["ms_per_step"]
        ratio(f"cite, a folded step {call}", peer, own, "ms")


def folding(bench: Bench) -> None:
    options = f"--no-model --steps {10 * EPOCH['cite']} --memory 4GiB --ram 7"
    plain, folded = (bench.step(f"{options} {fold}")["total_s"] for fold in ("", "--fold mean"))
    ratio("cite, ten folded epochs, plain ones", plain, folded)


def quantised(bench: Bench) -> None:
    """The column goes in a store of links, or the other suites would load it too."""
    store = bench.folder / "cite-int8.gs"
    shutil.rmtree(store, ignore_errors=True)
    shutil.copytree(bench.folder / bench.store("cite"), store, copy_function=os.link)
    line = ["derive", store, "quantize", "x", "--memory", "1GiB"]
    bench.call(sys.executable, "-m", "graphspool", *line)
    options = f"--no-model --steps {10 * EPOCH['cite']} --fold mean --column x_int8"
    own = bench.step(f"{options} --memory 1536MiB --ram 2", "cite-int8")["total_s"]
    shutil.rmtree(store)
    ratio("cite in 8 bits within 1536MiB, pyg-ram", bench.peer_s("pyg-ram", "cite", 10), own)


def growth(bench: Bench) -> None:
    """The budget is a fixed share of the graph, and a tenth of it holds no two plain batches."""
    options = "--no-model --fold mean"
    small = bench.step(f"{options} --steps 110 --memory 410MiB --ram 1.5", "cite-small")
    large = bench.step(f"{options} --steps {10 * EPOCH['cite']} --memory 4096MiB --ram 5")
    for name, unit in (("total_s", "s"), ("peak_pss_mib", "MiB")):
        ratio(f"{name} of ten epochs, cite against a tenth", large[name], small[name], unit)


def whole(bench: Bench) -> None:
    def own(job: str) -> Figures:
        return bench.race("graphspool", "cite-small", f"{job} --ram 1.5", "whole.py")

    for job in ("sage16", "sage256", "hop"):
        peer = bench.race("pyg", "cite-small", job, "whole.py")
        ratio(f"{job} within 512MiB, pyg", peer["total_s"], own(job)["total_s"])
    print("gat16 within 512MiB:", own("gat16"), flush=True)


def budgets(bench: Bench) -> None:
    """Whole-graph passes over 4 budgets of features, and over 40."""
    for job in ("hop", "sage16"):
        large, small = (
            bench.race("graphspool", graph, f"{job} --memory 48MiB --ram 1", "whole.py")
            for graph in ("cite-small", "cite-tiny")
        )
        ratio(f"{job}, CPU time for ten times the graph", large["cpu_s"], small["cpu_s"])
        moved = (of["read_gb"] + of["written_gb"] for of in (large, small))
        ratio(f"{job}, bytes moved for ten times the graph", *moved, "GB")


def caps(bench: Bench) -> None:
    def run(step: str, options: str) -> Figures:
        line = [HERE / "spool_caps.py", step, bench.store("flat"), "capped", *options.split()]
        print(found := bench.call(sys.executable, *line), end="", file=sys.stderr, flush=True)
        return json.loads(found)

    timing = f"--memory 2GiB --ram 3 --repeats {bench.runs}"
    direct = run("direct", timing)["ms_per_batch"]
    for thirds in (1, 2):
        size = run("write", f"--memory 2GiB --thirds {thirds}")["bytes"]
        run("compare", "--memory 8GiB")
        own = run("replay", f"{timing} --batches 600")["ms_per_batch"]
        shutil.rmtree(bench.folder / "capped")
        ratio(f"flat from a spool of {size / 1e9:.1f} GB, direct reads", direct, own, "ms")
    shutil.rmtree(bench.folder / "capped.scratch")


def tables(bench: Bench) -> None:
    for options in (["--edges", 10**7], ["--edges", 10**8, "--no-peer"]):
        print(bench.call(sys.executable, HERE / "import_tables.py", "tables", *options), end="")
    shutil.rmtree(bench.folder / "tables")


def derive(bench: Bench) -> None:
    print(
        bench.call(sys.executable, HERE / "derive_authors.py", bench.graph("mag"), "work"), end=""
    )


LOADERS = (cite, sampling, array, links, flat, replay, slow, tight, squeezed, choices, caps)
STEPS = (steps, folding, quantised, growth)
SUITES: dict[str, Callable[[Bench], None]] = {
    suite.__name__: suite for suite in (imports, *STEPS, *LOADERS, whole, budgets, tables, derive)
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Run the benchmarks.")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--dir", type=Path, default=HERE.parent / "build/bench")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"unknown suites {sorted(unknown)}. There are: {', '.join(SUITES)}")
    bench = Bench(args.dir, args.runs)
    for name in args.suites or SUITES:
        SUITES[name](bench)


if __name__ == "__main__":
    main()
