"""The layers of `sage` and `rsage` as sparse products, for `predict --exact`."""

from typing import Any

from torch import Tensor
from torch.nn import functional
from torch_geometric.nn import SAGEConv

from .._torch.inference import AllEdges
from .classifier_spec import Relation
from .models import Block, Layer, Rows


def takes_products(layer: Layer, block: Block) -> bool:
    has_all_edges = any(isinstance(edges, AllEdges) for edges in block.edges.values())
    return has_all_edges and any(isinstance(conv, SAGEConv) for conv in layer.convs)


def as_products(layer: Layer, x: Rows, edges: dict[Relation, Any]) -> Rows:
    """What a layer of `SAGEConv`s gives, for nodes that have all their edges."""
    convs: list[Any] = list(layer.convs)
    out = {kind: (layer.skip or convs[0].lin_r)(rows) for kind, rows in x.items()}
    if layer.relational:
        for relation, conv in zip(layer.relations, convs, strict=True):
            source, _, target = relation
            out[target] = out[target] + conv((x[source], x[target]), edges[relation])
    else:
        out = {
            kind: rows + _merged_mean(convs[0].lin_l, x, edges, kind) for kind, rows in out.items()
        }
    return {kind: layer.finish(rows) for kind, rows in out.items()}


def _merged_mean(linear: Any, x: Rows, edges: dict[Relation, Any], kind: str) -> Tensor:
    """`linear` of the mean over the edges of all relations into `kind`."""
    incoming = [(x[relation[0]], own) for relation, own in edges.items() if relation[2] == kind]
    if len(incoming) == 1:
        rows, own = incoming[0]
        return own.multiply(rows, "count", times=linear.weight) + linear.bias

    def counted(rows: Tensor) -> Tensor:
        """A last place of ones counts the edges."""
        return functional.pad(functional.linear(rows, linear.weight), (0, 1), value=1)

    sums = x[kind].new_zeros(len(x[kind]), len(linear.weight) + 1)
    for rows, own in incoming:
        sums += own.multiply(rows, "sum", before=counted)
    return sums[:, :-1] / sums[:, -1:].clamp(min=1) + linear.bias
