"""From a `Batch` to DGL's blocks."""

from collections.abc import Callable, Iterator
from typing import Any

import dgl
import numpy as np
import torch

from .._base import TRIPLET_FIELDS, InputError, is_storable
from .._loading import Batch, Fields
from .tensors import to_tensor

#: Fields that have a row for each seed, not for each node or edge.
_OF_SEEDS = ("input_id", "seed_time", "edge_label", *TRIPLET_FIELDS)


class DataLoader:
    """Yields what `dgl.dataloading.DataLoader` does, from a `graphspool.Loader` or `Spool`.

    That is `(input_nodes, output_nodes, blocks)`. Where the seeds are links, the second is a graph
    of them and their negatives over the output nodes, with `edata["edge_label"]`.

    Args:
        loader: a `graphspool.Loader` or `Spool`, made without `device=`.
        device: where the blocks go.

    Example:
        >>> import graphspool.dgl
        >>> source = graphspool.Loader("papers.gs", [10, 10], nodes=[2])
        >>> for input_nodes, output_nodes, blocks in graphspool.dgl.DataLoader(source):
        ...     print(input_nodes, output_nodes, len(blocks))
        tensor([2, 1, 0]) tensor([2]) 2
    """

    def __init__(self, loader: Any, device: str | torch.device = "cpu") -> None:
        self._loader, self._device = loader, torch.device(device)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch.

        Args:
            epoch: its number, from 0.

        Example:
            >>> import graphspool.dgl
            >>> source = graphspool.Loader("papers.gs", [10, 10], nodes=[2])
            >>> graphspool.dgl.DataLoader(source).set_epoch(5)
            >>> source.state_dict()["epoch"]
            5
        """
        self._loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[tuple[Any, Any, list[Any]]]:
        return map(self._convert, self._loader)

    def check_fold(self, forward: Callable[[Any], Any]) -> float:
        """Compare a model's outputs on one batch, plain and folded, as `Loader.check_fold` does.

        Args:
            forward: gives the seeds' outputs for what this loader yields.

        Example:
            >>> import graphspool.dgl
            >>> from dgl.nn import SAGEConv
            >>> conv = SAGEConv(1, 4, "mean")
            >>> def forward(batch):
            ...     _, _, (block,) = batch
            ...     return conv(block, block.srcdata["x"])
            >>> source = graphspool.Loader("papers.gs", [10], fold="mean")
            >>> graphspool.dgl.DataLoader(source).check_fold(forward) < 1e-5
            True
        """
        if not hasattr(self._loader, "check_fold"):
            raise InputError("a spool has no plain batches. Check the loader that wrote it.")
        return self._loader.check_fold(lambda batch: forward(self._convert(batch)))

    def _convert(self, batch: Batch) -> tuple[Any, Any, list[Any]]:
        blocks = to_blocks(batch, self._device)
        if not blocks:
            raise InputError("a loader with no hops has no blocks. Give it a fan-out.")
        inputs = {kind: blocks[0].srcnodes[kind].data[dgl.NID] for kind in blocks[0].srctypes}
        outputs = {kind: blocks[-1].dstnodes[kind].data[dgl.NID] for kind in blocks[-1].dsttypes}
        if any("input_id" in fields for fields in batch.edges.values()):
            seeds = _pairs(batch, outputs, self._device)
        elif batch.typed:
            seeds = {kind: outputs[kind] for kind, of in batch.nodes.items() if "input_id" in of}
        else:
            (seeds,) = outputs.values()
        return inputs if batch.typed else next(iter(inputs.values())), seeds, blocks


def to_blocks(batch: Batch, device: str | torch.device = "cpu") -> list[Any]:
    """A block for each layer, the input layer's first, with ids and all the loaded columns.

    Args:
        batch: one of `graphspool.Loader` or `Spool`.
        device: where the blocks go.

    Example:
        >>> import graphspool.dgl
        >>> source = graphspool.Loader("papers.gs", [10, 10], nodes=[2])
        >>> [block.num_dst_nodes() for block in graphspool.dgl.to_blocks(next(iter(source)))]
        [2, 1]
    """
    if not isinstance(batch, Batch):
        raise InputError(f"expected a batch of graphspool.Loader or Spool, not {type(batch)}.")
    if any(torch.is_tensor(fields["n_id"]) for fields in batch.nodes.values()):
        raise InputError(
            "DGL's blocks are made from numpy batches. Give device= to graphspool.dgl, and leave "
            "device= and dtype= out of the loader."
        )
    nodes = {kind: _columns(of, "n_id", dgl.NID, device) for kind, of in batch.nodes.items()}
    edges = {name: _columns(of, "e_id", dgl.EID, device) for name, of in batch.edges.items()}
    blocks = []
    for layer in batch.blocks():
        block = dgl.create_block(
            {_name(batch, r): tuple(to_tensor(ends)) for r, ends in layer.edge_index.items()},
            {_name(batch, kind): count for kind, count in layer.num_src.items()},
            {_name(batch, kind): count for kind, count in layer.num_dst.items()},
            device=device,
        )
        for kind, columns in nodes.items():
            for name, rows in columns.items():
                block.srcnodes[_name(batch, kind)].data[name] = rows[: layer.num_src[kind]]
                block.dstnodes[_name(batch, kind)].data[name] = rows[: layer.num_dst[kind]]
        for relation, part in layer.edges.items():
            for name, rows in edges[relation].items():
                block.edges[_name(batch, relation)].data[name] = rows[part]
        blocks.append(block)
    return blocks


def _name(batch: Batch, owner: Any) -> Any:
    if batch.typed:
        return owner
    return "_N" if isinstance(owner, str) else ("_N", "_E", "_N")


def _columns(fields: Fields, ids: str, dgl_ids: str, device: Any) -> dict[str, torch.Tensor]:
    return {
        dgl_ids if name == ids else name: (rows if torch.is_tensor(rows) else to_tensor(rows)).to(
            device
        )
        for name, rows in fields.items()
        if (torch.is_tensor(rows) or (isinstance(rows, np.ndarray) and is_storable(rows.dtype)))
        and len(rows) == len(fields.get(ids, rows))
        and name not in ("edge_index", *_OF_SEEDS)
        and not name.startswith("edge_label_")
    }


def _pairs(batch: Batch, outputs: dict[str, torch.Tensor], device: torch.device) -> Any:
    ends, labels = {}, {}
    for relation, fields in batch.edges.items():
        name = _name(batch, relation)
        if "input_id" in fields and "edge_label_index" not in fields:
            sources, positive, negative = (to_tensor(fields[key]) for key in TRIPLET_FIELDS)
            repeated = sources.repeat_interleave(negative.numel() // max(len(sources), 1))
            ends[name] = torch.cat([sources, repeated]), torch.cat([positive, negative.flatten()])
            labels[name] = (torch.arange(len(ends[name][0])) < len(sources)).float()
        elif "input_id" in fields:
            ends[name] = tuple(to_tensor(fields["edge_label_index"]))
            if "edge_label" in fields:
                labels[name] = to_tensor(fields["edge_label"])
    graph = dgl.heterograph(ends, {kind: len(ids) for kind, ids in outputs.items()}, device=device)
    for kind, ids in outputs.items():
        graph.nodes[kind].data[dgl.NID] = ids
    for name, values in labels.items():
        graph.edges[name].data["edge_label"] = values.to(device)
    return graph
