"""PyG's arguments in `Loader`'s terms. What PyG accepts and ignores is dropped with a warning."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from torch_geometric.data import HeteroData

from .._base import InputError, flag, warn, wrong_form
from .._graph import Graph
from .._loading import Negatives

#: They tune worker processes, or save PyG a sort. The engine has no use for either.
WITHOUT_MEANING = (
    "num_workers",
    "persistent_workers",
    "prefetch_factor",
    "worker_init_fn",
    "multiprocessing_context",
    "timeout",
    "in_order",
    "filter_per_worker",
    "is_sorted",
)
IGNORED = {
    "collate_fn": "Use transform=, which gets the whole batch",
    "dataset": "The seeds are the dataset",
    "custom_cls": "It is the class of batches from a (FeatureStore, GraphStore)",
    "pin_memory_device": "Use pin_memory=True, or device=",
}
UNSUPPORTED = {
    "neighbor_sampler": "graphspool does its own sampling",
    "transform_sampler_output": "use transform=, which gets the whole batch",
}
#: `graphspool.Loader`'s names for what PyG names otherwise.
RENAMED = {
    "graph": "data",
    "fanout": "num_neighbors",
    "nodes": "NeighborLoader's input_nodes",
    "edges": "LinkNeighborLoader's edge_label_index",
}


def _ignore(what: str, remedy: str) -> None:
    warn(f"{what} has no effect, as in PyG. {remedy}.")


def drop_unused(arguments: dict[str, Any]) -> None:
    for name in WITHOUT_MEANING:
        arguments.pop(name, None)
    for name, remedy in IGNORED.items():
        if (value := arguments.pop(name, None)) is not None and value != "":
            _ignore(name, remedy)
    for name, remedy in UNSUPPORTED.items():
        if arguments.pop(name, None) is not None:
            raise InputError(f"{name} is not supported: {remedy}.")


def settle_sampling(arguments: dict[str, Any]) -> None:
    """Of two arguments that exclude each other, keep the one that PyG follows."""
    for name in RENAMED.keys() & arguments.keys():
        raise InputError(f"{name}= belongs to graphspool.Loader. Here it is {RENAMED[name]}=.")
    shape, strategy = (_word(arguments[name]) for name in ("subgraph_type", "temporal_strategy"))
    if not flag(arguments.pop("directed", True), "directed"):
        if shape == "bidirectional":
            _ignore("subgraph_type beside directed=False", "The subgraphs are induced")
        arguments["subgraph_type"] = "induced"
    if strategy == "last" and arguments["time_attr"] is None:
        _ignore("temporal_strategy='last' without time_attr", "Neighbours are drawn at random")
        arguments["temporal_strategy"] = "uniform"


def _word(value: Any) -> str | None:
    value = getattr(value, "value", value)
    return value if isinstance(value, str) else None


def negatives_of(neg_sampling: Any, ratio: Any) -> dict[str, Any] | None:
    if not isinstance(ratio, numbers.Real | None):
        raise wrong_form("neg_sampling_ratio", ratio, "Give one number, such as 1.0")
    if ratio:
        if neg_sampling is not None:
            _ignore("neg_sampling beside neg_sampling_ratio", "The negatives are binary")
        return {"mode": "binary", "amount": ratio}
    if neg_sampling is None:
        return None
    settings = Negatives.settings_of(neg_sampling)
    if settings["mode"] == "triplet" and settings.pop("src_weight", None) is not None:
        _ignore("src_weight with triplet negatives", "They draw only destinations, by dst_weight")
    return settings


def _full_names(data: HeteroData) -> Callable[[Any], Any]:
    """PyG's short names also reach the edge types that have labels and no edges."""
    named = defaultdict(list)
    for of in data.edge_types:
        for name in (of, of[1], of[::2]):
            named[name].append(of)

    def full_name(name: Any) -> Any:
        if isinstance(name, str | tuple | list) and all(isinstance(part, str) for part in name):
            found = named[name if isinstance(name, str) else tuple(name)]
            return found[0] if len(found) == 1 else None
        return None

    return full_name


def with_full_name(data: Any, links: Any) -> Any:
    """`edge_label_index`, with the relation of its pairs named as `data` has it."""
    is_pair = isinstance(data, HeteroData) and isinstance(links, tuple | list) and len(links) == 2
    if is_pair and hasattr(links[1], "shape") and (name := _full_names(data)(links[0])):
        return (name, links[1])
    return links


def without_edgeless(data: Any, graph: Graph, fanouts: Any) -> Any:
    """`num_neighbors`, less the edge types of `data` that have no edges to sample."""
    if not (isinstance(data, HeteroData) and isinstance(fanouts, Mapping)):
        return fanouts
    edgeless, full_name = set(data.edge_types) - set(graph.relations), _full_names(data)
    unused = dict.fromkeys(name for name in fanouts if full_name(name) in edgeless)
    if unused:
        _ignore(f"num_neighbors for {list(unused)}", "There is no edge_index to sample from")
    return {name: hops for name, hops in fanouts.items() if name not in unused}
