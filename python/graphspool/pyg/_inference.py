"""`model.inference(loader)` of PyG's ready-made models, which asserts that the loader is PyG's.

Ours cannot derive from that one: Lightning would take it for a DataLoader, and make it anew.
"""

import functools
import json
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
import torch_geometric.loader
from torch_geometric.data import Data
from torch_geometric.nn.models.basic_gnn import BasicGNN

from .._base import InputError
from .._loading import Loader, Spool
from ._loaders import NeighborLoader


def _refusal(needs: str) -> InputError:
    return InputError(
        f"PyG's model.inference needs {needs}. graphspool.inference.layerwise gives every node's "
        "output with no loader, from a store too."
    )


class _AsPygs(torch_geometric.loader.NeighborLoader):
    """All that `inference` uses of a loader."""

    def __init__(self, loader: Any) -> None:
        if not (isinstance(loader, NeighborLoader) and isinstance(loader.data, Data)):
            raise _refusal("a NeighborLoader of a Data, whose rows are in memory")
        request = loader.state_dict()["request"]
        hops = json.loads(request["fanout"])
        if len(hops) != 1 or request.get("fold"):
            raise _refusal("a loader of one hop, without fold=")
        self._loader, self.data, self.dataset = loader, loader.data, range(loader.data.num_nodes)
        self.node_sampler = SimpleNamespace(num_neighbors=hops)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        done, needs = 0, "every node as a seed, in order: no input_nodes=, shuffle= or shard="
        for batch in self._loader:
            seeds = batch.n_id[: batch.batch_size].cpu()
            if not seeds.equal(torch.arange(done, done + len(seeds))):
                raise _refusal(needs)
            done += len(seeds)
            yield batch
        if done != len(self.dataset):
            raise _refusal(needs)


def admit_loaders() -> None:
    """Calls with any other loader go on as they are."""
    pygs_own = BasicGNN.inference

    @functools.wraps(pygs_own)
    def inference(self: Any, loader: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = isinstance(loader, Loader | Spool)
        return pygs_own(self, _AsPygs(loader) if is_ours else loader, *args, **kwargs)

    BasicGNN.inference = inference
