"""PyG's arguments, mapped onto `Loader` and `Spool`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._arrays import cut, dtype_of, matrices_of
from .._base import InputError, Owner, PathLike, Size, flag, unknown, wrong_form
from .._graph import Cutter, Graph, InnerGraph, inner_graph
from .._importers import DataGraph, as_graph
from .._loading import (
    Batch,
    Loader,
    Members,
    Raw,
    Seeds,
    Spool,
    fields_of,
    link_seeds,
    node_seeds,
    numbers_of,
)
from ._arguments import drop_unused, negatives_of, settle_sampling, with_full_name, without_edgeless
from ._convert import to_data, to_data_like
from ._error_types import as_pygs_types
from ._frames import join_frames, with_frame_columns
from ._remote import Remote, is_remote

Transform = Callable[[Any], Any] | None
#: The field in which a folded batch carries its `Members` to a FeatureStore.
_MEMBERS = "fold/members"


def _shared_edges(graph: InnerGraph, is_sorted: bool) -> dict[Owner, Any]:
    """PyG copies edges only to sort them, and a sparse matrix is sorted already."""
    shared: dict[Owner, Any] = {}
    for relation in graph.relations:
        storage = graph.storage(relation)
        if is_sorted and torch.is_tensor(storage.get("edge_index")):
            shared[relation] = storage["edge_index"]
        elif matrices_of(storage):
            shared[relation] = None
    return shared


class _Adapter:
    """What the three loaders do with DataLoader's arguments."""

    transform: Transform

    def _take_arguments(self, arguments: dict[str, Any], transform: Transform) -> None:
        drop_unused(arguments)
        if not (transform is None or callable(transform)):
            remedy = (
                "Give one function of a batch. torch_geometric.transforms.Compose joins several"
            )
            raise wrong_form("transform", transform, remedy)
        self.transform = transform
        # As in DataLoader, there is nothing to pin for without a GPU.
        self._pin = flag(arguments.pop("pin_memory", False), "pin_memory")
        self._pin = self._pin and torch.cuda.is_available() and arguments.get("device") is None
        self._generator = arguments.pop("generator", None)
        if not isinstance(self._generator, torch.Generator | None):
            raise wrong_form("generator", self._generator, "Give a torch.Generator, or seed=0")
        if self._generator is not None and arguments.get("seed") is not None:
            raise InputError("give seed= or generator=, not both.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _draw_seed(self) -> int:
        generator, self._generator = self._generator, None
        return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))

    def _finish(self, data: Any) -> Any:
        data = data if self.transform is None else self.transform(data)
        return data.pin_memory() if self._pin and hasattr(data, "pin_memory") else data


class _Sampling(_Adapter, Loader):
    _remote: Remote | None = None
    _input_id: Any = None

    def _start(
        self, data: Any, fanouts: Any, seeds: Any, transform: Transform, arguments: dict[str, Any]
    ) -> None:
        self.data, self.batch_size = data, arguments.setdefault("batch_size", 1)
        settle_sampling(arguments)
        if is_remote(data):
            self._remote = Remote(*data)
            graph = as_graph(self._remote.topology(arguments.pop("custom_cls", None), arguments))
            self._remote.choose(inner_graph(graph), arguments.get("columns"))
            arguments["columns"] = []
        else:
            graph = as_graph(data)
            self._shared_edges = _shared_edges(inner_graph(graph), bool(arguments.get("is_sorted")))
            if "columns" in arguments and inner_graph(graph).store.manifest.frames:
                arguments["columns"] = with_frame_columns(inner_graph(graph), arguments["columns"])
        self._take_arguments(arguments, transform)
        input_id = arguments.pop("input_id", None)
        super().__init__(graph, without_edgeless(data, graph, fanouts), nodes=seeds, **arguments)
        if input_id is not None:
            # An array stays the user's, since PyG reads it for every batch.
            self._input_id = numbers_of(input_id) if dtype_of(input_id) is None else input_id
            count = self._request.count
            if self._input_id is None or len(self._sets) > 1 or len(self._input_id) != count:
                remedy = f"Give one value for each seed, all of one type. There are {count} seeds"
                raise wrong_form("input_id", input_id, remedy)
            self._sets[0].from_mask = False
            self._bind()

    @property
    def data(self) -> Any:
        """What the loader was given. Batches take their rows from an object that is assigned."""
        return self.__dict__.get("data")

    @data.setter
    def data(self, data: Any) -> None:
        if hasattr(self, "graph") and data is not self.data:
            if self._remote is not None or not isinstance(graph := self._graph, DataGraph):
                raise InputError(
                    "loader.data can be assigned only if it is a Data or HeteroData. Make a new "
                    "loader."
                )
            self.graph = Graph(graph.with_data(data))
            is_sorted = any(of is not None for of in self._shared_edges.values())
            self._shared_edges = _shared_edges(self._graph, is_sorted)
        self.__dict__["data"] = data

    def spool(self, path: PathLike, *args: Any, **kwargs: Any) -> None:
        if self._remote is not None:
            raise InputError(
                f"{path}: a spool cannot take its rows from a FeatureStore. Put them in a Data or "
                "HeteroData, or import them as a store."
            )
        super().spool(path, *args, **kwargs)

    @property
    def dataset(self) -> range:
        """The positions of the seeds, as in PyG."""
        return range(self._request.count)

    def _find_takers(self) -> list[tuple[str, str, Cutter]]:
        takers = super()._find_takers()
        if self._input_id is None:
            return takers
        take = partial(cut, self._input_id, axis=0, label="input_id")
        return [*takers, ("s0/input_id", "s0/input_id", take)]

    def _assemble(self, raw: list[Raw]) -> Batch:
        batch, layout = super()._assemble(raw), self._layout
        if self._remote is not None and self._options.fold:
            arrays = {key: data for key, _, _, data in raw}
            for group in {key.split("/")[1] for key in arrays if key.startswith("fold/")}:
                members = Members.of(arrays, group, self._options.fold)
                fields_of(batch, layout.owner_of(group))[_MEMBERS] = members
        return batch

    def _deliver(self, batch: Batch) -> Any:
        if not isinstance(graph := self._graph, DataGraph):
            data = to_data(batch)
            if graph.store.manifest.frames:
                join_frames(data, graph)
            return self._finish(data)
        groups: dict[Any, Any] = {**batch.nodes, **batch.edges}
        members = {owner: of.pop(_MEMBERS) for owner, of in groups.items() if _MEMBERS in of}
        data = to_data_like(batch, graph)
        if self._remote is not None:
            self._remote.fill(data, graph, members)
        # The object's other attributes have not been through the engine.
        return self._finish(data if self._sender is None else data.to(self._sender.device()))


class NeighborLoader(_Sampling):
    """`torch_geometric.loader.NeighborLoader`, for a store or for a `Data` or `HeteroData`.

    It also takes the arguments of `graphspool.Loader`. `docs/from-pyg.md` lists the differences.

    Args:
        data: an open graph, the path of a store, a `Data` or `HeteroData`, or
            `(FeatureStore, GraphStore)`.
        num_neighbors: how many incoming edges each node takes at each hop, or -1 for all. A list,
            or a dict of lists by relation.
        input_nodes: the seeds: ids, a mask, a split's name, a node type, `(type, ...)`, or a dict
            by type. By default all nodes.
        input_time: a time for each seed, with `time_attr`.
        replace: draw neighbours with replacement.
        subgraph_type: `"directional"`, `"bidirectional"` or `"induced"`.
        disjoint: give each seed a subgraph of its own.
        temporal_strategy: `"uniform"`, or `"last"` for the newest edges.
        time_attr: a column of times. Each seed then sees only what is no later than itself.
        weight_attr: an edge column to draw in proportion to.
        transform: is called on each batch, and returns the one to yield.
        **kwargs: `batch_size` (by default 1), `shuffle` and DataLoader's other arguments; and
            those of `graphspool.Loader`, such as `fold`, `shard` and `device`.

    Example:
        >>> from graphspool.pyg import NeighborLoader
        >>> graph = graphspool.open("papers.gs")
        >>> batch = next(iter(NeighborLoader(graph, [10, 10], "train", batch_size=2)))
        >>> batch.n_id, batch.batch_size
        (tensor([0, 1, 3, 2]), 2)
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        input_nodes: Any = None,
        input_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(
            input_time=input_time,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        with as_pygs_types():
            self._start(data, num_neighbors, input_nodes, transform, kwargs)

    def _find_seeds(self, nodes: Any, edges: Any) -> list[Seeds]:
        return node_seeds(self._graph, nodes, "input_nodes")


class LinkNeighborLoader(_Sampling):
    """`torch_geometric.loader.LinkNeighborLoader`, for a store or for a `Data` or `HeteroData`.

    It also takes the arguments of `graphspool.Loader`. `docs/from-pyg.md` lists the differences.

    Args:
        data: an open graph, the path of a store, a `Data` or `HeteroData`, or
            `(FeatureStore, GraphStore)`.
        num_neighbors: how many incoming edges each node takes at each hop, or -1 for all. A list,
            or a dict of lists by relation.
        edge_label_index: the seed links: pairs `[2, E]`, edge ids, a mask, a split's name, a
            relation, `(relation, ...)`, or a dict by relation. By default all edges.
        edge_label: a label for each seed: an array, or a column's name.
        edge_label_time: a time for each seed, with `time_attr`.
        neg_sampling: add random pairs: `"binary"`, `"triplet"`, or PyG's `NegativeSampling`.
        neg_sampling_ratio: add so many binary negatives for each seed.
        replace: draw neighbours with replacement.
        subgraph_type: `"directional"`, `"bidirectional"` or `"induced"`.
        disjoint: give each seed a subgraph of its own.
        temporal_strategy: `"uniform"`, or `"last"` for the newest edges.
        time_attr: a column of times. Each seed then sees only what is no later than itself.
        weight_attr: an edge column to draw in proportion to.
        transform: is called on each batch, and returns the one to yield.
        **kwargs: `batch_size` (by default 1), `shuffle` and DataLoader's other arguments; and
            those of `graphspool.Loader`, such as `fold`, `shard` and `device`.

    Example:
        >>> from graphspool.pyg import LinkNeighborLoader
        >>> graph = graphspool.open("papers.gs")
        >>> loader = LinkNeighborLoader(graph, [10], neg_sampling="binary", batch_size=2)
        >>> next(iter(loader)).edge_label
        tensor([1., 1., 0., 0.])
    """

    def __init__(
        self,
        data: Any,
        num_neighbors: Any,
        edge_label_index: Any = None,
        edge_label: Any = None,
        edge_label_time: Any = None,
        replace: bool = False,
        subgraph_type: Any = "directional",
        disjoint: bool = False,
        temporal_strategy: str = "uniform",
        neg_sampling: Any = None,
        neg_sampling_ratio: float | None = None,
        time_attr: str | None = None,
        weight_attr: str | None = None,
        transform: Transform = None,
        **kwargs: Any,
    ) -> None:
        kwargs.update(
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        with as_pygs_types():
            kwargs["neg_sampling"] = negatives_of(neg_sampling, neg_sampling_ratio)
            self._start(data, num_neighbors, edge_label_index, transform, kwargs)

    def _find_seeds(self, nodes: Any, edges: Any) -> list[Seeds]:
        return link_seeds(self._graph, with_full_name(self.data, nodes), "edge_label_index")


class SpoolLoader(_Adapter, Spool):
    """The batches of a spool as `Data` or `HeteroData`.

    Args:
        path: the folder that `loader.spool` or `graphspool spool` wrote.
        memory: the budget.
        transform: is called on each batch, and returns the one to yield.
        **kwargs: the other arguments of `graphspool.Spool`, such as `shuffle` and `shard`.

    Example:
        >>> from graphspool.pyg import SpoolLoader
        >>> graphspool.Loader("papers.gs", [2], batch_size=2).spool("papers.spool", epochs=3)
        >>> next(iter(SpoolLoader("papers.spool"))).n_id
        tensor([0, 1, 3])
    """

    def __init__(
        self,
        path: PathLike,
        memory: Size | None = None,
        *,
        transform: Transform = None,
        **kwargs: Any,
    ) -> None:
        self._take_arguments(kwargs, transform)
        known = Spool.__init__.__kwdefaults__ or {}
        for name in kwargs.keys() - known.keys():
            raise unknown("argument of a replay", name, ["memory", "transform", *known])
        super().__init__(path, memory, **kwargs)

    def _deliver(self, batch: Batch) -> Any:
        return self._finish(to_data(batch))
