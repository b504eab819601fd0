"""`DataModule`: a loader for each stage of a Trainer."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._base import InputError
from .._graph import Graph
from .._importers import as_graph
from ..pyg import LinkNeighborLoader, NeighborLoader

try:
    from lightning.pytorch import LightningDataModule
except ModuleNotFoundError:
    from pytorch_lightning import LightningDataModule  # type: ignore[assignment]


class DataModule(LightningDataModule):
    """Loaders for each stage of a node or link task, divided among the Trainer's ranks.

    A stage is given as `input_nodes` (a split's name, ids, a mask, `(type, ...)`), or as a dict of
    loader arguments, which override `options`. A dict with `edge_label_index` makes a
    `LinkNeighborLoader`. With no stage given, they are the graph's splits of those names.

    Training is shuffled, and every rank takes equally many steps. The other stages see each seed
    exactly once, with the same samples on every pass, so that their scores can be compared.

    Args:
        graph: an open graph, the path of a store, or a `Data` or `HeteroData`.
        num_neighbors: the fan-out at each hop, as for `graphspool.pyg.NeighborLoader`.
        train, val, test, predict: the stages.
        **options: arguments for the loaders of all stages, such as `batch_size` and `fold`.

    Example:
        >>> from graphspool.lightning import DataModule
        >>> data = DataModule("papers.gs", [10, 10], batch_size=2)  # for Trainer.fit(model, data)
        >>> [batch.batch_size for batch in data.train_dataloader()]
        [2]
    """

    def __init__(
        self,
        graph: Any,
        num_neighbors: Any,
        *,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        **options: Any,
    ) -> None:
        super().__init__()
        given = {"train": train, "val": val, "test": test, "predict": predict}
        stages = {name: stage for name, stage in given.items() if stage is not None}
        self.graph = as_graph(graph)
        self._stages = {
            name: {"num_neighbors": num_neighbors, **options, **_arguments(name, stage)}
            for name, stage in (stages or _named_splits(self.graph)).items()
        }
        # `shuffle=True` and `drop_last=True` among the common options are meant for training.
        for name in self._stages.keys() - {"train"}:
            for option in {"shuffle", "drop_last"} - _arguments(name, given[name]).keys():
                self._stages[name].pop(option, None)

    def train_dataloader(self) -> Any:
        defaults: dict[str, Any] = {"shard": "even"}
        if not self._stage("train").keys() & {"sampler", "batch_sampler"}:
            defaults["shuffle"] = True
        if self.trainer is not None and (self.trainer.max_epochs or 0) > 0:
            defaults["epochs"] = self.trainer.max_epochs
        return self._loader({**defaults, **self._stage("train")})

    def val_dataloader(self) -> Any:
        # Lightning asks for it in every fit, and takes an empty list for "no validation".
        return self._evaluation("val") if "val" in self._stages else []

    def test_dataloader(self) -> Any:
        return self._evaluation("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation("predict")

    def _stage(self, name: str) -> dict[str, Any]:
        if name not in self._stages:
            raise InputError(f"this DataModule has no {name} stage. Give it {name}=.")
        return self._stages[name]

    def _loader(self, arguments: dict[str, Any]) -> Any:
        kind = LinkNeighborLoader if "edge_label_index" in arguments else NeighborLoader
        return kind(self.graph, **arguments)

    def _evaluation(self, name: str) -> "_FirstEpoch":
        arguments = {"shard": "exact", "batch_size": 1, **self._stage(name)}
        # The same weights must get the same score, in any run and on any number of ranks.
        if arguments.get("seed") is None and arguments.get("generator") is None:
            arguments["seed"] = 0
        loader = self._loader(arguments)
        # A rank with no batch would skip the loop, and leave the others waiting for it.
        while self._starves_a_rank(loader):
            if arguments["batch_size"] == 1:
                raise InputError(f"the {name} stage has fewer seeds than ranks. Use fewer devices.")
            arguments["batch_size"] = (arguments["batch_size"] + 1) // 2
            loader = self._loader(arguments)
        return _FirstEpoch(loader)

    def _starves_a_rank(self, loader: Any) -> bool:
        if self.trainer is None or self.trainer.world_size == 1:
            return False
        return self.trainer.strategy.reduce_boolean_decision(len(loader) == 0, all=False)


class _FirstEpoch:
    """A loader that gives its first epoch on every pass."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        self._loader.set_epoch(0)
        yield from self._loader

    def stats(self) -> dict[str, Any]:
        return self._loader.stats()


def _arguments(name: str, stage: Any) -> dict[str, Any]:
    if not isinstance(stage, Mapping):
        return {"input_nodes": stage}
    if not stage.keys() & {"input_nodes", "edge_label_index"}:
        raise InputError(
            f"{name}= is a dict of loader arguments, and needs 'input_nodes' or "
            f"'edge_label_index' among them. It has: {', '.join(map(repr, stage))}."
        )
    return dict(stage)


def _named_splits(graph: Graph) -> dict[str, Any]:
    trained = [kind for kind in graph.node_types if "train" in graph.splits(kind)]
    if len(trained) != 1:
        raise InputError(
            "give the seeds as train=, val=, test= or predict=. They can be left out only for a "
            "graph in which one node type has a split named 'train'."
        )
    (kind,) = trained
    names = [name for name in ("train", "val", "test") if name in graph.splits(kind)]
    return {name: (kind, name) for name in names}
