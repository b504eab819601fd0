"""PyG's arguments, mapped onto `Loader` and `Spool`."""

from collections.abc import Callable
from typing import Any

import torch

from .._batch import Batch, Raw
from .._data_graph import DataGraph
from .._device import Sender
from .._dtypes import to_numpy
from .._engine import PathLike
from .._errors import InputError
from .._loader import Loader
from .._seeds import Seeds, link_seeds, node_seeds
from .._sizes import Size
from .._spool import Spool
from ._convert import to_data, to_data_like

Transform = Callable[[Any], Any] | None

#: They tune worker processes, or save PyG a sort. Neither exists here.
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
UNSUPPORTED = {
    "neighbor_sampler": "graphspool does its own sampling",
    "transform_sampler_output": "use transform=, which gets the whole batch",
    "collate_fn": "use transform=, which gets the whole batch",
    "custom_cls": "use transform=, which gets the whole batch",
    "pin_memory_device": "use pin_memory=True",
}


class _Adapter:
    """What the three loaders do with DataLoader's arguments."""

    transform: Transform
    _sender: Sender | None

    def _take_arguments(self, arguments: dict[str, Any], transform: Transform) -> None:
        for name in WITHOUT_MEANING:
            arguments.pop(name, None)
        for name, remedy in UNSUPPORTED.items():
            if arguments.pop(name, None) not in (None, ""):
                raise InputError(f"{name} is not supported: {remedy}.")
        self.transform = transform
        # As in DataLoader, there is nothing to pin for without a GPU.
        self._pin = bool(arguments.pop("pin_memory", False)) and torch.cuda.is_available()
        self._pin &= arguments.get("device") is None
        self._generator = arguments.pop("generator", None)
        if self._generator is not None and arguments.get("seed") is not None:
            raise InputError("give seed= or generator=, not both.")

    def _draw_seed(self) -> int:
        generator, self._generator = self._generator, None
        return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu"))

    def _finish(self, data: Any) -> Any:
        data = data if self.transform is None else self.transform(data)
        return data.pin_memory() if self._pin and hasattr(data, "pin_memory") else data


class _Sampling(_Adapter, Loader):
    def _start(
        self, data: Any, fanouts: Any, seeds: Any, transform: Transform, arguments: dict[str, Any]
    ) -> None:
        self._take_arguments(arguments, transform)
        if not arguments.pop("directed", True):
            if getattr(arguments["subgraph_type"], "value", arguments["subgraph_type"]) == (
                "bidirectional"
            ):
                raise InputError("directed=False means subgraph_type='induced'. Give only one.")
            arguments["subgraph_type"] = "induced"
        input_id = arguments.pop("input_id", None)
        arguments.setdefault("batch_size", 1)
        for name in {"nodes", "edges"} & set(arguments):
            raise InputError(f"{name}= belongs to graphspool.Loader. Use PyG's name for the seeds.")
        self.data, self.batch_size = data, arguments["batch_size"]
        super().__init__(data, fanouts, nodes=seeds, **arguments)
        self._input_id = None if input_id is None else to_numpy(input_id)
        if input_id is not None:
            if len(self._sets) > 1 or len(input_id) != self._request.count:
                raise InputError("input_id needs one value for each seed, all of one type.")
            self._sets[0].from_mask = False
            self._bind()

    @property
    def dataset(self) -> range:
        """The positions of the seeds, as in PyG."""
        return range(self._request.count)

    def _assemble(self, raw: list[Raw]) -> Batch:
        batch = super()._assemble(raw)
        if self._input_id is not None:
            fields = batch[self._sets[0].of]
            fields["input_id"] = self._input_id[fields["input_id"]]
        return batch

    def _deliver(self, batch: Batch) -> Any:
        if not isinstance(self.graph, DataGraph):
            return self._finish(to_data(batch))
        data = to_data_like(batch, self.graph)
        # The object's other attributes have not been through the engine.
        return self._finish(data if self._sender is None else data.to(self._sender.device()))


class NeighborLoader(_Sampling):
    """`torch_geometric.loader.NeighborLoader`, for a store or for a `Data` or `HeteroData`.

    It also takes the arguments of `graphspool.Loader`. `docs/from-pyg.md` lists the differences.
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
        self._start(data, num_neighbors, input_nodes, transform, kwargs)

    def _find_seeds(self, nodes: Any, edges: Any) -> list[Seeds]:
        return node_seeds(self.graph, nodes, "input_nodes")


class LinkNeighborLoader(_Sampling):
    """`torch_geometric.loader.LinkNeighborLoader`, for a store or for a `Data` or `HeteroData`.

    It also takes the arguments of `graphspool.Loader`. `docs/from-pyg.md` lists the differences.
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
        if neg_sampling_ratio:
            if neg_sampling is not None:
                raise InputError("give neg_sampling or neg_sampling_ratio, not both.")
            neg_sampling = {"mode": "binary", "amount": neg_sampling_ratio}
        kwargs.update(
            edge_label=edge_label,
            edge_label_time=edge_label_time,
            replace=replace,
            subgraph_type=subgraph_type,
            disjoint=disjoint,
            temporal_strategy=temporal_strategy,
            neg_sampling=neg_sampling,
            time_attr=time_attr,
            weight_attr=weight_attr,
        )
        self._start(data, num_neighbors, edge_label_index, transform, kwargs)

    def _find_seeds(self, nodes: Any, edges: Any) -> list[Seeds]:
        return link_seeds(self.graph, nodes, "edge_label_index")


class SpoolLoader(_Adapter, Spool):
    """The batches of a spool as `Data` or `HeteroData`. Its arguments are `graphspool.Spool`'s."""

    def __init__(
        self,
        path: PathLike,
        memory: Size | None = None,
        *,
        transform: Transform = None,
        **kwargs: Any,
    ) -> None:
        self._take_arguments(kwargs, transform)
        super().__init__(path, memory, **kwargs)

    def _deliver(self, batch: Batch) -> Any:
        return self._finish(to_data(batch))
