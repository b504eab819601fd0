"""The sampled models, on PyG's layers. They take rows by node type, and one block a layer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, SAGEConv

from .._torch.sparse import adjacency
from .classifier_spec import ClassifierSpec, Relation
from .settings import ATTENTION_HEADS, RELATIONAL, Settings

Rows = dict[str, Tensor]


@dataclass(frozen=True)
class Block:
    """What one layer computes: the first `targets[type]` rows of each type, over `edges`."""

    edges: dict[Relation, Tensor]
    targets: dict[str, int]
    #: How many edges each stands for, where several relations were folded.
    counts: dict[Relation, Tensor] | None = None


class Network(nn.Module):
    def __init__(self, task: ClassifierSpec, settings: Settings) -> None:
        super().__init__()
        self.node_type = task.node_type
        self.encoder = Encoder(task, settings.hidden)
        widths = [self.encoder.width] + [settings.hidden] * (len(settings.fanout) - 1)
        self.layers = nn.ModuleList(Layer(width, task.relations, settings) for width in widths)
        self.head = nn.Sequential()
        if settings.deep_head:
            self.head.append(nn.Linear(settings.hidden, settings.hidden))
            self.head.extend(_after_layer(settings, nn.ReLU()))
        self.head.append(nn.Linear(settings.hidden, task.classes))

    def embed(self, x: Rows, blocks: list[Block]) -> Tensor:
        x = {kind: self.encoder(kind, rows) for kind, rows in x.items()}
        for layer, block in zip(self.layers, blocks, strict=True):
            x = layer(x, block)
        return x[self.node_type]

    def forward(self, x: Rows, blocks: list[Block]) -> Tensor:
        return self.head(self.embed(x, blocks))


class Encoder(nn.Module):
    """Gives all types rows of one width. It has no parameters where their widths agree."""

    def __init__(self, task: ClassifierSpec, hidden: int) -> None:
        super().__init__()
        self.kinds = list(task.widths)
        widths = set(task.widths.values()) - {0}
        self.width = min(widths) if len(widths) == 1 else hidden
        self.maps = nn.ModuleList()
        for kind, width in task.widths.items():
            if task.learns_rows:
                self.maps.append(LearntRows(task.counts[kind], hidden))
            elif width and len(widths) > 1:
                self.maps.append(nn.Linear(width, hidden))
            else:
                self.maps.append(nn.Identity())

    def forward(self, kind: str, rows: Tensor) -> Tensor:
        """`rows` are features, which may have no columns, or ids if the rows are learnt."""
        if rows.shape[1:] == (0,):
            return rows.new_zeros(len(rows), self.width)
        return self.maps[self.kinds.index(kind)](rows)


class LearntRows(nn.Embedding):
    """A node that came after the training has zeros."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training:
            return super().forward(input)
        is_old = input < self.num_embeddings
        return super().forward(input * is_old) * is_old[:, None]


class Layer(nn.Module):
    def __init__(self, width: int, relations: tuple[Relation, ...], settings: Settings) -> None:
        super().__init__()
        self.relational = settings.model in RELATIONAL
        self.relations = relations
        attends, hidden = settings.model in ("gat", "rgat"), settings.hidden

        def conv() -> nn.Module:
            if attends:
                size, loops = hidden // ATTENTION_HEADS, not self.relational
                return GATConv(width, size, ATTENTION_HEADS, add_self_loops=loops)
            return SAGEConv(width, hidden, root_weight=not self.relational)

        count = len(relations) if self.relational else int(settings.model != "mlp")
        self.convs = nn.ModuleList(conv() for _ in range(count))
        self.skip = None if settings.model == "sage" else nn.Linear(width, hidden)
        self.finish = _after_layer(settings, nn.ELU() if attends else nn.ReLU())

    def forward(self, x: Rows, block: Block) -> Rows:
        counts = [block.targets[kind] for kind in x]
        out = self._by_relation(x, block) if self.relational else self._merged(x, block)
        return dict(zip(x, self.finish(out).split(counts), strict=True))

    def _by_relation(self, x: Rows, block: Block) -> Tensor:
        assert self.skip is not None
        own = {kind: rows[: block.targets[kind]] for kind, rows in x.items()}
        out = {kind: self.skip(rows) for kind, rows in own.items()}
        for relation, conv in zip(self.relations, self.convs, strict=True):
            source, _, target = relation
            if block.targets[target]:
                sources, edges = x[source], block.edges[relation]
                if isinstance(conv, GATConv):
                    # It projects every row that it is given, and most are other relations'.
                    used, starts = edges[0].unique(return_inverse=True)
                    sources, edges = sources[used], torch.stack([starts, edges[1]])
                out[target] = out[target] + _convolve(conv, sources, own[target], edges)
        return torch.cat(list(out.values()))

    def _merged(self, x: Rows, block: Block) -> Tensor:
        rows, edges = _forget_types(x, block)
        own = rows[: sum(block.targets[kind] for kind in x)]
        counts = torch.cat(list(block.counts.values())) if block.counts else None
        parts = [_convolve(conv, rows, own, edges, counts) for conv in self.convs]
        if self.skip is not None:
            parts.append(self.skip(own))
        return sum(parts[1:], parts[0])


class BatchNorm(nn.BatchNorm1d):
    """Takes a batch of one row too, as the last of an epoch may be."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return nn.functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


def _after_layer(settings: Settings, activation: nn.Module) -> nn.Sequential:
    norm = BatchNorm(settings.hidden) if settings.batch_norm else nn.Identity()
    return nn.Sequential(norm, activation, nn.Dropout(settings.dropout))


def _convolve(
    conv: nn.Module, sources: Tensor, targets: Tensor, edges: Tensor, counts: Tensor | None = None
) -> Tensor:
    if isinstance(conv, SAGEConv) and edges.shape[1]:
        weights = sources.new_ones(edges.shape[1])
        if counts is not None:
            # The layer divides by a target's number of edges, not by the number they stand for.
            ends, counts = edges[1], counts.to(weights.dtype)
            own, folded = (
                weights.new_zeros(len(targets)).index_add_(0, ends, of) for of in (weights, counts)
            )
            weights = counts * own[ends] / folded[ends]
        edges = adjacency(edges, weights, len(targets), len(sources))
    return conv((sources, targets), edges)


def _forget_types(x: Rows, block: Block) -> tuple[Tensor, Tensor]:
    """One array of rows that starts with the targets of all types, and the edges within it."""
    first = next(iter(x.values()))
    none = torch.empty(2, 0, dtype=torch.long, device=first.device)
    if len(x) == 1:
        return first, torch.cat([none, *block.edges.values()], dim=1)
    targets = [rows[: block.targets[kind]] for kind, rows in x.items()]
    others = [rows[block.targets[kind] :] for kind, rows in x.items()]
    lengths = [len(rows) for rows in targets + others]
    places = torch.arange(sum(lengths), device=first.device).split(lengths)
    place = {kind: torch.cat(places[at :: len(x)]) for at, kind in enumerate(x)}
    edges = [
        torch.stack([place[source][ends[0]], place[target][ends[1]]])
        for (source, _, target), ends in block.edges.items()
    ]
    return torch.cat(targets + others), torch.cat([none, *edges], dim=1)
