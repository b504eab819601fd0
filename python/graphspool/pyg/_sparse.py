"""`sparse_layers`: a batch's edges as one sparse matrix for each layer of a model."""

from typing import Any

import torch
from torch_geometric.data import Data, HeteroData

from .._base import EDGE, NODE, InputError, wrong_form
from .._loading import Batch
from .._torch.sparse import adjacency
from ._convert import has_layers


def sparse_layers(batch: Any) -> list[Any]:
    """A torch CSR matrix for each hop of a batch, the input layer's first.

    A matrix has a row for each node that the layer must compute and a column for each node that
    it reads, so a layer is called as `conv((x, x[: adj.size(0)]), adj)`. For a typed batch each
    layer has a dict of matrices by relation. The values are ones of torch's default type.

    Args:
        batch: as a loader yielded it, plain or folded, with a directional subgraph.

    Example:
        >>> from graphspool.pyg import NeighborLoader, sparse_layers
        >>> batch = next(iter(NeighborLoader("papers.gs", [10, 10], [2])))
        >>> first, second = sparse_layers(batch)
        >>> first.shape, second.shape
        (torch.Size([2, 3]), torch.Size([1, 2]))
        >>> first @ batch.x  # the sums of the first two nodes' neighbours
        tensor([[2.],
                [1.]])
    """
    if isinstance(batch, Data | HeteroData):
        batch = _as_batch(batch)
    elif not isinstance(batch, Batch):
        raise wrong_form("batch", batch, "Give what a loader yielded: a Data or a HeteroData")
    layers = []
    for block in batch.blocks():
        matrices = {}
        for (src, name, dst), pairs in block.edge_index.items():
            edges = torch.as_tensor(pairs)
            ones = torch.ones(edges.shape[1], device=edges.device)
            size = block.num_dst[dst], block.num_src[src]
            matrices[src, name, dst] = adjacency(edges, ones, *size)
        layers.append(matrices if batch.typed else next(iter(matrices.values())))
    return layers


def _as_batch(data: Any) -> Batch:
    typed = isinstance(data, HeteroData)
    stores: list[Any] = (
        [data.node_items(), data.edge_items()] if typed else [[(NODE, data)], [(EDGE, data)]]
    )
    nodes, edges = (
        {owner: of.to_dict() for owner, of in own if counts in of}
        for own, counts in zip(stores, ("num_sampled_nodes", "num_sampled_edges"), strict=True)
    )
    if not nodes:
        raise InputError(
            "sparse_layers needs num_sampled_nodes and num_sampled_edges. Give it a batch of a "
            "neighbour loader, with subgraph_type='directional'."
        )
    for relation, fields in edges.items():
        if "edge_index" not in fields or fields["edge_index"].shape[1] != sum(
            fields["num_sampled_edges"]
        ):
            raise InputError(
                f"sparse_layers needs the edge_index{f' of {relation}' if typed else ''} as it was "
                "sampled. Give the graph an edge_index, and use no transform that changes it."
            )
    return Batch(nodes, edges, typed, has_layers(data))
