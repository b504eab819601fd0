"""The same arguments go to PyG's loaders, with pyg-lib, and to ours.

PyG runs once, in `.envs/pyg` or with the interpreter that PYG_PYTHON names.
"""

import os
import subprocess
from pathlib import Path

import pyg_peer
import pytest
import torch

import graphspool
import graphspool.pyg

ROOT = Path(__file__).resolve().parents[1]
AB, BA, AA, CA = ("a", "to", "b"), ("b", "rev_to", "a"), ("a", "self", "a"), ("c", "to", "a")
REPEATS = 200

pytestmark = pytest.mark.filterwarnings("ignore:.*no one reverse")


def make_graph(seed, typed):
    """With parallel edges, self-loops, isolated nodes, a hub, and a type that nothing reaches.

    No two times are equal, since `last` may break a tie either way.
    """
    rng = torch.Generator().manual_seed(seed)

    def nodes(count):
        born = torch.randperm(count, generator=rng) * (120 // count)
        x, y = torch.randn(count, 3, generator=rng), torch.randint(5, (count,), generator=rng)
        return {"x": x, "y": y, "born": born, "train_mask": y < 2, "half": x.half()}

    def edges(sources, destinations, count):
        src = torch.randint(sources - 1, (count,), generator=rng)
        dst = (torch.rand(count, generator=rng) ** 2 * (destinations - 1)).long()
        return {
            "edge_index": torch.stack([src, dst]),
            "edge_attr": torch.randn(count, 2, generator=rng),
            "when": torch.randperm(120, generator=rng)[:count],
            "weight": torch.rand(count, generator=rng) ** 3 + 0.01,
        }

    others = {"name": "random", "prior": torch.tensor([0.25, 0.75])}
    if not typed:
        return {None: {**nodes(30), **edges(30, 30, 100), **others}}
    ab = edges(30, 20, 70)
    ba = {**ab, "edge_index": ab["edge_index"].flip(0)}
    typed_nodes = {"a": nodes(30), "b": {**nodes(20), "note": "kept"}, "c": nodes(8), "d": nodes(4)}
    return {None: others, **typed_nodes, AB: ab, BA: ba, AA: edges(30, 30, 50), CA: edges(8, 30, 9)}


def without_parallel_edges(graph):
    """Parallel edges tie when the time is their source's."""
    graph = {owner: dict(attributes) for owner, attributes in graph.items()}
    for of in graph.values():
        if "edge_index" in of:
            pairs = of["edge_index"].T.tolist()
            keep = [at for at, pair in enumerate(pairs) if pairs.index(pair) == at]
            of["edge_index"] = of["edge_index"][:, keep]
            of.update({name: of[name][keep] for name in ("edge_attr", "when", "weight")})
    return graph


def node_cases(graph, typed, rng):
    def named(seeds):
        return ("a", seeds) if typed else seeds

    ids, times = torch.randperm(30, generator=rng)[:11], torch.randint(120, (11,), generator=rng)
    base = {"input_nodes": named(ids)}
    timed = {**base, "input_time": times}
    last = {"temporal_strategy": "last", "num_neighbors": [2, 3]}
    yield "ids", base
    yield "all", {"input_nodes": "a" if typed else None, "drop_last": True}
    yield "mask", {"input_nodes": named(graph["a" if typed else None]["train_mask"])}
    yield "three hops", {**base, "num_neighbors": [-1, -1, -1]}
    yield "empty hop", {**base, "num_neighbors": [-1, 0]}
    yield "large fan-out", {**base, "num_neighbors": [100, 100]}
    yield "sampler", {**base, "sampler": [7, 2, 9, 0, 5]}
    yield "input_id", {**base, "input_id": ids + 100}
    yield "disjoint", {**base, "disjoint": True}
    yield "repeated disjoint", {"input_nodes": named(torch.tensor([1, 1, 0, 1])), "disjoint": True}
    yield "replace", {**base, "replace": True}
    yield "weights", {**base, "weight_attr": "weight"}
    yield "induced", {**base, "subgraph_type": "induced"}
    yield "directed=False", {**base, "directed": False}
    yield "bidirectional", {**base, "subgraph_type": "bidirectional"}
    yield "bidirectional disjoint", {**base, "subgraph_type": "bidirectional", "disjoint": True}
    yield "own node time", {**base, "time_attr": "born"}
    yield "node time", {**timed, "time_attr": "born"}
    yield "edge time", {**timed, "time_attr": "when"}
    yield "last by node time", {**timed, **last, "time_attr": "born"}
    yield "last by edge time", {**timed, **last, "time_attr": "when"}
    if typed:
        fanouts = {AB: [0, -1], BA: [-1, 0], AA: [-1, -1], CA: [0, -1]}
        yield "fan-outs by relation", {**base, "num_neighbors": fanouts}


def link_cases(graph, relation, rng):
    src, dst = (graph[relation and relation[end]] for end in (0, 2))
    pairs = torch.stack([torch.randint(len(of["x"]), (10,), generator=rng) for of in (src, dst)])
    base = {"edge_label_index": pairs if relation is None else (relation, pairs)}
    timed = {**base, "edge_label_time": torch.randint(120, (10,), generator=rng)}
    labels = torch.arange(10) % 3
    # With all the weight on the oldest node, negatives are the same on both sides.
    src_weight, dst_weight = ((of["born"] == 0).float() for of in (src, dst))

    def negatives(mode, amount):
        weights = {"src_weight": src_weight} if mode == "binary" else {}
        return {"neg_sampling": dict(mode=mode, amount=amount, dst_weight=dst_weight, **weights)}

    yield "pairs", base
    yield "all edges", {"edge_label_index": relation, "batch_size": 32}
    yield "labels", {**base, "edge_label": torch.randn(10, 1, generator=rng)}
    yield "disjoint", {**base, "disjoint": True, "edge_label": labels}
    yield "induced", {**base, "subgraph_type": "induced"}
    yield "bidirectional", {**base, "subgraph_type": "bidirectional"}
    yield "node time", {**timed, "time_attr": "born"}
    yield "edge time", {**timed, "time_attr": "when"}
    yield "last", {**timed, "time_attr": "when", "temporal_strategy": "last", "num_neighbors": [2]}
    yield "binary", {**base, **negatives("binary", 1)}
    yield "binary fraction", {**base, **negatives("binary", 0.3)}
    yield "binary shifted", {**base, **negatives("binary", 2), "edge_label": labels}
    yield "binary unshifted", {**base, **negatives("binary", 1), "edge_label": labels[:, None] + 1}
    yield "binary disjoint", {**base, **negatives("binary", 2), "disjoint": True}
    yield "binary node time", {**timed, **negatives("binary", 2), "time_attr": "born"}
    yield "binary edge time", {**timed, **negatives("binary", 1), "time_attr": "when"}
    yield "triplet", {**base, **negatives("triplet", 1)}
    yield "triplets", {**base, **negatives("triplet", 3)}
    yield "triplets disjoint", {**base, **negatives("triplet", 3), "disjoint": True}
    yield "triplets in time", {**timed, **negatives("triplet", 2), "time_attr": "when"}


def random_cases(graph, typed):
    ids, pairs = torch.tensor([0, 1, 5]), torch.tensor([[3, 0], [0, 2]])
    nodes = {"input_nodes": ("a", ids) if typed else ids, "batch_size": 3}
    links = {"edge_label_index": (AB, pairs) if typed else pairs, "batch_size": 2}
    timed = {**nodes, "input_time": torch.tensor([70, 100, 119])}
    weights = graph["b" if typed else None]["x"][:, 0].abs()
    yield "uniform", nodes
    yield "replace", {**nodes, "replace": True}
    yield "disjoint", {**nodes, "disjoint": True}
    yield "weights", {**nodes, "weight_attr": "weight"}
    yield "weights replace", {**nodes, "weight_attr": "weight", "replace": True}
    yield "node time", {**timed, "time_attr": "born"}
    yield "edge time", {**timed, "time_attr": "when"}
    yield "last replace", dict(timed, time_attr="when", temporal_strategy="last", replace=True)
    yield "binary", {**links, "neg_sampling_ratio": 1.5}
    yield "triplet", dict(links, neg_sampling=dict(mode="triplet", amount=3, dst_weight=weights))


def make_jobs():
    jobs = {}

    def add(name, graph, arguments, **more):
        loader = "NeighborLoader" if "input_nodes" in arguments else "LinkNeighborLoader"
        jobs[name] = {"graph": graph, "loader": loader, "arguments": arguments, **more}

    whole = {"num_neighbors": [-1, -1], "batch_size": 4}
    for seed, typed in enumerate([False, True, False, True]):
        graph, rng = make_graph(seed, typed), torch.Generator().manual_seed(seed)
        kind = f"{'typed' if typed else 'untyped'} {seed}"
        for name, arguments in node_cases(graph, typed, rng):
            own = without_parallel_edges(graph) if name == "last by node time" else graph
            add(f"{kind} nodes {name}", own, {**whole, **arguments})
        relation = {1: AB, 3: AA}.get(seed)
        for name, arguments in link_cases(graph, relation, rng):
            add(f"{kind} links {name}", graph, {**whole, **arguments})
        for name, arguments in random_cases(graph, typed) if seed < 2 else ():
            again = list(range(arguments["batch_size"])) * REPEATS
            arguments = {**arguments, "num_neighbors": [3, 2], "sampler": again}
            add(f"{kind} random {name}", graph, arguments, count=True)
    return jobs


JOBS = make_jobs()


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    python = Path(os.environ.get("PYG_PYTHON") or ROOT / ".envs/pyg/bin/python")
    if not python.exists():
        reason = f"PyG with pyg-lib is not at {python}. Run .ci/run, or set PYG_PYTHON."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    folder = tmp_path_factory.mktemp("pyg")
    torch.save(JOBS, folder / "jobs.pt")
    command = [python, "-I", pyg_peer.__file__, folder / "jobs.pt", folder / "results.pt"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"PyG stopped at: {done.stdout[-200:]}\n{done.stderr}"
    return torch.load(folder / "results.pt", weights_only=True)


def in_order(batch, job):
    """`batch` with the nodes and edges of each hop sorted. The seeds stay where they are."""
    graph = job["graph"]
    nodes = {owner: batch[owner] for owner in graph if "x" in graph[owner]}
    edges = {owner: batch[owner] for owner in graph if "edge_index" in graph[owner]}
    ends = {owner: (None, None) if owner is None else owner[::2] for owner in edges}
    seeds = {owner: of.get("batch_size", 0) for owner, of in nodes.items()}
    for owner, of in edges.items():
        for end, ids in zip(ends[owner], of.get("edge_label_index", []), strict=False):
            seeds[end] = max(seeds[end], int(ids.max()) + 1)
    hops = {}
    for owner, of in nodes.items():
        counts = of.get("num_sampled_nodes", [seeds[owner], len(of["n_id"]) - seeds[owner]])
        hops[owner] = [hop for hop, count in enumerate(counts) for _ in range(count)]
    # In a disjoint batch, a node is known by its id and by the seed whose tree it is in.
    roots = {(t, at): (str(t), at) for t in nodes for at, hop in enumerate(hops[t]) if hop == 0}
    for _ in job["arguments"]["num_neighbors"] if "batch" in nodes[next(iter(nodes))] else ():
        for owner, of in edges.items():
            for src, dst in of["edge_index"].T.tolist():
                if (ends[owner][1], dst) in roots:
                    roots.setdefault((ends[owner][0], src), roots[ends[owner][1], dst])
    out, places = {owner: dict(of) for owner, of in batch.items()}, {}

    def permute(owner, keys, names):
        order = torch.tensor(sorted(range(len(keys)), key=keys.__getitem__), dtype=torch.long)
        out[owner].update({k: out[owner][k][order] for k in names if k in out[owner]})
        return order

    for owner, of in nodes.items():
        ids = of["n_id"].tolist()
        keys = [(hop, roots.get((owner, at), ()), ids[at]) for at, hop in enumerate(hops[owner])]
        names = ["n_id", "batch", "x", "y", "born", "train_mask", "half"]
        places[owner] = permute(owner, keys, names).argsort()
    for owner, of in edges.items():
        index = torch.stack([places[t][of["edge_index"][at]] for at, t in enumerate(ends[owner])])
        names = ["e_id", "edge_attr", "when", "weight"]
        if job["arguments"].get("subgraph_type") == "bidirectional" and owner != CA:
            # Of the edges that merge into one, PyG keeps any one's id, or none.
            out[owner] = {k: v for k, v in out[owner].items() if k not in names}
        counts = of.get("num_sampled_edges", [index.shape[1]])
        hop = [hop for hop, count in enumerate(counts) for _ in range(count)]
        ids = out[owner]["e_id"].tolist() if "e_id" in out[owner] else hop
        keys = list(zip(hop, index.T.tolist(), ids, strict=True))
        out[owner]["edge_index"] = index[:, permute(owner, keys, names)]
    return out


def plain(batch, leave_out=()):
    return {
        (owner, name): (v.dtype, tuple(v.shape), v.tolist()) if torch.is_tensor(v) else v
        for owner, fields in batch.items()
        for name, v in fields.items()
        if name not in leave_out
    }


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """Each graph as a `Data` and as a store."""
    made = {}

    def get(graph, form):
        if id(graph) not in made:
            data, path = pyg_peer.to_data(graph), tmp_path_factory.mktemp("store") / "graph.gs"
            graphspool.import_graph(data, path)
            made[id(graph)] = {"data": data, "store": graphspool.open(path)}
            # Loaders of the same `Data` share its index for as long as one is open.
            made[id(graph)]["open"] = graphspool.open(data)
        return made[id(graph)][form]

    return get


EXACT = [name for name, job in JOBS.items() if "count" not in job]
FORMS = [(name, "data") for name in EXACT] + [(n, "store") for n in EXACT if n.split()[1] in "01"]


@pytest.mark.parametrize(("name", "form"), FORMS)
def test_batches_are_equal(theirs, opened, name, form):
    job = JOBS[name]
    assert not isinstance(theirs[name], str), theirs[name]
    ours = pyg_peer.run(graphspool.pyg, job, opened(job["graph"], form))
    assert len(ours) == len(theirs[name]) > 0
    # Seeds that are edges of the graph bring their columns, and a store holds only columns.
    added = ["edge_label_attr", "edge_label_when", "edge_label_weight"] * ("all edges" in name)
    lost = ["name", "prior", "note"] * (form == "store")
    for got, expected in zip(ours, theirs[name], strict=True):
        assert plain(in_order(got, job), added) == plain(in_order(expected, job), lost)


def largest_gap(ours, theirs):
    """Between the means of any count, in standard errors."""
    ours, theirs = ours.double(), theirs.double()
    error = ((ours.var(0) + theirs.var(0)) / REPEATS).sqrt().clamp(min=1e-9)
    return float(((ours.mean(0) - theirs.mean(0)).abs() / error).max())


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if "count" in job])
def test_distributions_agree(theirs, opened, name):
    assert not isinstance(theirs[name], str), theirs[name]
    ours = pyg_peer.run(graphspool.pyg, JOBS[name], opened(JOBS[name]["graph"], "data"))
    assert largest_gap(ours, theirs[name]) < 5
    if not name.endswith("uniform"):
        # The same measure tells this way of sampling from another.
        uniform = theirs[name.split(" random ")[0] + " random uniform"]
        assert largest_gap(ours, uniform) > 5
