"""Passes over a whole graph, against PyG with everything in RAM.

    python benchmarks/whole.py graphspool GRAPH_DIR JOB --store STORE --memory 512MiB --ram 1.5
    PEER_PYTHON benchmarks/whole.py pyg GRAPH_DIR JOB

`sageN` and `gatN` are two layers of width N over all nodes, and `hop` is one product of the
adjacency with the features. GRAPH_DIR is `cite` at scale 0.01, for which PyG takes up to 12 GB, and
STORE is that graph imported with --undirected. Both start with a cold page cache, and PyG's time
includes its loading. --check then compares our result with the definition, on a few nodes.
"""

import argparse
import json
import resource
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from race import evict, load, only, prepare_csc
from torch_geometric.nn import GATConv, SAGEConv


def counters() -> dict[str, float]:
    """Of this process, so far."""
    moved = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {
        "total_s": time.perf_counter(),
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "read_gb": int(moved["read_bytes"]) / 1e9,
        "written_gb": int(moved["write_bytes"]) / 1e9,
    }


def memory_mib(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) >> 10 for line in lines if line.startswith(key))


def measured(work) -> tuple[object, dict[str, float]]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    base_mib, before = memory_mib("VmRSS"), counters()
    result = work()
    figures = {name: round(value - before[name], 2) for name, value in counters().items()}
    return result, figures | {"peak_growth_mib": memory_mib("VmHWM") - base_mib}


def layers_of(job: str, inputs: int) -> list[torch.nn.Module]:
    conv, width = (
        SAGEConv if job.startswith("sage") else GATConv,
        int(job.removeprefix("sage").removeprefix("gat")),
    )
    return [conv(inputs, width), conv(width, width)]


def pyg(args: argparse.Namespace) -> dict[str, float]:
    def work() -> None:
        x = load(args.graph / "x.npy").float()
        offsets = load(args.graph / "peers/indptr.npy")
        sources = load(args.graph / "peers/indices.npy", np.int64)
        size = (len(x), len(x))
        adjacency = torch.sparse_csr_tensor(offsets, sources, torch.ones(len(sources)), size)
        if args.job == "hop":
            adjacency @ x
        else:
            first, second = layers_of(args.job, x.shape[1])
            second(first(x, adjacency).relu(), adjacency)

    prepare_csc(args.graph)
    evict(args.graph)
    return measured(work)[1]


def ours(args: argparse.Namespace, folder: Path) -> dict[str, float]:
    import graphspool
    from graphspool.inference import layerwise

    # The column is added to a store of its own, whose other files are links.
    store = shutil.copytree(
        args.store, folder / "store", copy_function=lambda *of: Path(of[1]).hardlink_to(of[0])
    )
    graph = graphspool.open(store, args.memory, folder / "scratch")
    x = graph.column("x")
    layers = [] if args.job == "hop" else layers_of(args.job, x.shape[1])

    def work() -> object:
        if layers:
            return layerwise(graph, [layers[0], torch.relu, layers[1]], folder / "out", held_out=[])
        graphspool.derive(store, "propagate", "x", memory=args.memory, held_out=[])
        return graphspool.open(store).column("x_hop1")

    evict(args.graph, args.store)
    with only(args.ram):
        out, figures = measured(work)

    if args.check:
        compare(graphspool.open(store, scratch=folder / "scratch"), layers, out)
    return figures


def compare(graph, layers: list[torch.nn.Module], out) -> None:
    import graphspool

    x, ids = graph.column("x"), np.random.default_rng(0).choice(graph.num_nodes(), 8, replace=False)
    options = {"nodes": ids, "columns": [], "held_out": [], "plan": "direct"}
    (batch,) = graphspool.Loader(graph, [-1, -1], **options)
    edges = torch.from_numpy(batch.edge_index)
    if layers:
        hidden = layers[0](torch.from_numpy(x[batch.n_id]).float(), edges).relu()
        expected = layers[1](hidden, edges)[: len(ids)]
    else:
        scales = edges[1].bincount(minlength=len(batch.n_id)).clamp(min=1) ** -0.5
        sources, ends = edges[:, edges[1] < len(ids)]
        rows = torch.from_numpy(x[batch.n_id[sources]]) * (scales[sources] * scales[ends])[:, None]
        expected = torch.zeros(len(ids), x.shape[1]).index_add_(0, ends, rows)
    np.testing.assert_allclose(out[ids], expected, rtol=2e-3, atol=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("contender", choices=["graphspool", "pyg"])
    parser.add_argument("graph", type=Path)
    parser.add_argument("job", choices=["sage16", "sage256", "gat16", "hop"])
    parser.add_argument("--store", type=Path)
    parser.add_argument("--memory", default="512MiB")
    parser.add_argument(
        "--ram", type=float, help="GiB that are left for the job and the page cache"
    )
    parser.add_argument("--check", action="store_true", help="it takes a minute or two")
    args = parser.parse_args()
    with torch.no_grad():
        if args.contender == "pyg":
            figures = pyg(args)
        else:
            with tempfile.TemporaryDirectory(dir=args.store.parent) as folder:
                figures = ours(args, Path(folder))
    print(json.dumps({"contender": args.contender, "job": args.job, **figures}))


if __name__ == "__main__":
    main()
