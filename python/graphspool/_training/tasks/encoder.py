"""From a sampled subgraph to a row for each seed node, with the edges' attributes and labels."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv

from ..._base import Owner, RelationName
from ..._torch.sparse import adjacency
from ..model_spec import ModelSpec
from ..models import LearntRows
from ..settings import ATTENTION_HEADS, Settings
from .label_forms import Form
from .sampling import Edges, Hop, Subgraph
from .scaling import Scaler

Rows = dict[str, Tensor]


class Encoder(nn.Module):
    def __init__(
        self, spec: ModelSpec, settings: Settings, labels: Mapping[RelationName, Form]
    ) -> None:
        """`labels` has the relations whose labels the seeds' own neighbours pass on."""
        super().__init__()
        self.spec, self.labels = spec, labels
        # Lists, since a module's name may not hold a dot, and a user's may.
        self._scaled, self._learnt = list(spec.widths), list(spec.learnt_rows)
        self.scalers = nn.ModuleList(map(Scaler, spec.widths.values()))
        self.rows = nn.ModuleList(LearntRows(n, settings.hidden) for n in spec.learnt_rows.values())
        for weight in self.rows.parameters():
            nn.init.normal_(weight, std=0.01 if spec.label else 0.1)
        widths = {
            kind: settings.hidden if kind in spec.learnt_rows else max(spec.widths[kind], 1)
            for kind in spec.node_types
        }
        self.layers = nn.ModuleList()
        for left in reversed(range(len(settings.fanout))):
            edges = {of: spec.widths[of] for of in spec.relations}
            for relation in () if left else labels.keys() & edges.keys():
                edges[relation] += labels[relation].inputs
            self.layers.append(Layer(widths, edges, settings, settings.fanout[left]))
            widths = dict.fromkeys(widths, settings.hidden)
        self.between = nn.Sequential(nn.ReLU(), nn.Dropout(settings.dropout))

    def scaler(self, owner: Owner) -> Scaler:
        return self.scalers[self._scaled.index(owner)]  # type: ignore[return-value]

    def forward(self, subgraph: Subgraph) -> Rows:
        x = {kind: self._inputs(kind, subgraph) for kind in subgraph.ids}
        alone = Hop({}, {kind: len(rows) for kind, rows in x.items()})
        for layer, hop in zip(
            self.layers, subgraph.hops or [alone] * len(self.layers), strict=True
        ):
            is_last = layer is self.layers[-1]
            attributes = {of: self._attributes(of, own, is_last) for of, own in hop.edges.items()}
            x = layer(x, hop, attributes)
            if not is_last:
                x = {kind: self.between(rows) for kind, rows in x.items()}
        return x

    def _inputs(self, kind: str, subgraph: Subgraph) -> Tensor:
        ids = subgraph.ids[kind]
        if kind in self._learnt:
            return self.rows[self._learnt.index(kind)](ids)
        if not self.spec.widths[kind]:
            return torch.ones(len(ids), 1, device=ids.device)
        return self.scaler(kind)(subgraph.features[kind], len(ids))

    def _attributes(self, relation: RelationName, edges: Edges, with_labels: bool) -> Tensor:
        count = edges.index.shape[1]
        rows = self.scaler(relation)(edges.features, count)
        if not with_labels or relation not in self.labels:
            return rows
        form = self.labels[relation]
        if edges.labels is None:
            return torch.cat([rows, rows.new_zeros(count, form.inputs)], 1)
        return torch.cat([rows, form.as_input(form.truth(edges.labels))], 1)


class Layer(nn.Module):
    """A linear map of a node's own row, plus one convolution for each relation into it."""

    def __init__(
        self,
        widths: dict[str, int],
        edge_widths: dict[RelationName, int],
        settings: Settings,
        fanout: int,
    ) -> None:
        super().__init__()
        self.kinds, self.relations, hidden = list(widths), list(edge_widths), settings.hidden
        self.own = nn.ModuleList(nn.Linear(width, hidden) for width in widths.values())
        self.convs = nn.ModuleList(
            Attention(widths[source], widths[target], width, hidden)
            if settings.model in ("gat", "rgat")
            else Mean(widths[source] + width, hidden, fanout)
            for (source, _, target), width in edge_widths.items()
        )

    def forward(self, x: Rows, hop: Hop, attributes: dict[RelationName, Tensor]) -> Rows:
        targets = {kind: rows[: hop.targets[kind]] for kind, rows in x.items()}
        out = {kind: own(targets[kind]) for kind, own in zip(self.kinds, self.own, strict=True)}
        for relation, conv in zip(self.relations, self.convs, strict=True):
            source, _, target = relation
            if (edges := hop.edges[relation]).index.shape[1]:
                message = conv(x[source], targets[target], edges, attributes[relation])
                out[target] = out[target] + message
        return out


class Mean(nn.Module):
    """A linear map of the neighbours' rows, the edges' attributes, and the number of edges.

    Sums are divided by one more than that number, so that a few edges say less than many.
    """

    def __init__(self, width: int, hidden: int, fanout: int) -> None:
        super().__init__()
        self.map = nn.Linear(width + 1, hidden, bias=False)
        #: Evaluation draws more edges than training, and must not count them.
        self.most_edges = fanout if fanout > 0 else 1 << 16

    def forward(self, sources: Tensor, targets: Tensor, edges: Edges, attributes: Tensor) -> Tensor:
        ends = edges.index[1]
        counts = sources.new_ones(len(ends)) if edges.counts is None else edges.counts.float()
        degrees = counts.new_zeros(len(targets)).index_add_(0, ends, counts)
        shares = counts / (degrees[ends] + 1)
        parts = [
            weighted_sums(sources, edges.index, shares, len(targets)),
            shares.new_zeros(len(targets), attributes.shape[1]).index_add_(
                0, ends, attributes * shares[:, None]
            ),
            degrees.clamp(max=self.most_edges).log1p()[:, None] / math.log1p(self.most_edges),
        ]
        return self.map(torch.cat(parts, 1))


class Attention(nn.Module):
    """`GATConv`, in which an edge's attributes both weigh its message and are part of it."""

    def __init__(self, source_width: int, target_width: int, edge_width: int, hidden: int) -> None:
        super().__init__()
        widths, size = (source_width + edge_width, target_width), hidden // ATTENTION_HEADS
        self.conv = GATConv(widths, size, ATTENTION_HEADS, add_self_loops=False, bias=False)

    def forward(self, sources: Tensor, targets: Tensor, edges: Edges, attributes: Tensor) -> Tensor:
        starts, ends = edges.index
        if attributes.shape[1]:
            sources = torch.cat([sources[starts], attributes], 1)
            starts = torch.arange(len(ends), device=ends.device)
        else:
            # It projects every row that it is given, and most are other relations'.
            used, starts = starts.unique(return_inverse=True)
            sources = sources[used]
        return self.conv((sources, targets), torch.stack([starts, ends]))


def weighted_sums(rows: Tensor, edges: Tensor, weights: Tensor, targets: int) -> Tensor:
    """As a sparse product, whose gradient torch takes more slowly."""
    matrix = adjacency(edges, weights, targets, len(rows))
    return nn.functional.embedding_bag(
        matrix.col_indices(),
        rows,
        matrix.crow_indices(),
        mode="sum",
        per_sample_weights=matrix.values(),
        include_last_offset=True,
    )
