"""What a model's loaders are asked for, and how their batches become its inputs."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch import Tensor

from ..._base import Owner, RelationName
from ..._graph import Graph, inner_graph, sharing_rows, with_edge_columns
from ..._loading import is_float
from ..batches import store
from ..model_spec import ModelSpec
from ..settings import Settings
from .label_forms import has_gaps

#: Edge columns are loaded under these names. A batch's `edge_label` would replace the column.
_LABEL, _FEATURE = "#label", "#{}"


@dataclass(frozen=True)
class Edges:
    index: Tensor
    #: How many edges each stands for, if the batch is folded.
    counts: Tensor | None
    features: list[Tensor]
    labels: Tensor | None


@dataclass(frozen=True)
class Hop:
    edges: dict[RelationName, Edges]
    #: A layer computes so many of the first rows of each type.
    targets: dict[str, int]


@dataclass(frozen=True)
class Subgraph:
    ids: dict[str, Tensor]
    features: dict[str, list[Tensor]]
    #: The outermost first.
    hops: list[Hop]


@dataclass(frozen=True)
class SeedEdges:
    #: Places among the batch's nodes.
    sources: Tensor
    destinations: Tensor
    features: list[Tensor]
    labels: Tensor | None


class Sampler:
    def __init__(self, graph: Graph, spec: ModelSpec, settings: Settings) -> None:
        self.spec, self.settings = spec, settings
        labelled = label_sources(graph, spec)
        names = {
            of: {_FEATURE.format(at): name for at, name in enumerate(own)}
            | ({_LABEL: str(spec.label)} if of in labelled and _has_labels(graph, spec, of) else {})
            for of, own in spec.features.items()
            if not isinstance(of, str)
        }
        self.graph = with_edge_columns(graph, names)
        self._columns: dict[Owner, list[str]] = {of: [*own] for of, own in names.items()}
        self._columns |= {kind: [*spec.features[kind]] for kind in spec.node_types}
        self.folds = settings.fold and self._can_fold()

    def arguments(self, training: bool, hidden: list[str], by_time: bool) -> dict[str, Any]:
        """For a loader of nodes or of links. `by_time`, a seed sees only what came before it."""
        settings, followed = self.settings, self.spec.relations
        fanout = list(settings.fanout if training else settings.eval_fanout) if followed else []
        hops = {of: fanout if of in followed else [0] * len(fanout) for of in self.graph.relations}
        arguments = {
            "num_neighbors": hops if fanout else [],
            "layers": True,
            "columns": self._columns,
            "seed": settings.seed,
            "held_out": hidden if fanout else [],
            "fold": "mean" if self.folds else None,
        }
        if by_time and self.is_temporal:
            arguments |= {"time_attr": self.spec.splitting.time, "strict_time": True}
        return arguments

    def link_arguments(
        self, split: str | None, training: bool, hidden: list[str]
    ) -> dict[str, Any]:
        """For a loader whose seeds are a split of the target relations, or all their edges."""
        spec = self.spec
        arguments = self.arguments(training, hidden, by_time=True)
        arguments["edge_label_index"] = dict.fromkeys(spec.target_relations, split)
        if spec.splitting.aligned and len(spec.targets) > 1:
            arguments["aligned"] = True
        # An edge does not come before itself, but its aligned rows may.
        may_be_seen = not self.is_temporal or "aligned" in arguments
        if spec.relations and may_be_seen and split not in hidden:
            arguments["exclude_targets"] = True
        return arguments

    @property
    def is_temporal(self) -> bool:
        """LightGCN's rows are learnt from all training edges, so hiding the later ones is idle."""
        has_time = bool(self.spec.splitting.time and self.spec.relations)
        return has_time and self.settings.model != "lightgcn"

    def subgraph(self, batch: Any) -> Subgraph:
        spec = self.spec
        nodes = {kind: store(batch, kind) for kind in spec.node_types}
        reached = {kind: [*accumulate(of.num_sampled_nodes)] for kind, of in nodes.items()}
        hops = []
        for hop in range(len(next(iter(reached.values()))) - 1):
            edges = {of: self._edges(store(batch, of), of, hop) for of in spec.relations}
            hops.append(Hop(edges, {kind: counts[hop] for kind, counts in reached.items()}))
        features = {kind: [of[name] for name in spec.features[kind]] for kind, of in nodes.items()}
        return Subgraph({kind: of.n_id for kind, of in nodes.items()}, features, hops[::-1])

    def seed_edges(self, batch: Any, relation: RelationName) -> SeedEdges:
        """Pairs have no features or labels."""
        fields = store(batch, relation)
        names = [f"edge_label_{name}" for name in self._columns[relation] if name != _LABEL]
        features = [fields[name] for name in names if name in fields]
        labels = fields[name] if (name := f"edge_label_{_LABEL}") in fields else None
        sources, destinations = fields.edge_label_index
        return SeedEdges(sources, destinations, features, labels)

    def _edges(self, fields: Any, relation: RelationName, hop: int) -> Edges:
        start = sum(fields.num_sampled_edges[:hop])
        part = slice(start, start + fields.num_sampled_edges[hop])
        columns = {name: fields[name][part] for name in self._columns[relation]}
        labels = columns.pop(_LABEL, None)
        counts = fields.num_folded[part] if self.folds else None
        return Edges(fields.edge_index[:, part], counts, [*columns.values()], labels)

    def _can_fold(self) -> bool:
        """Whether folding changes nothing but rounding. One NaN would spoil a whole mean."""
        graph, spec, settings = self.graph, self.spec, self.settings
        if settings.model not in ("sage", "rsage") or not spec.relations or spec.learnt_rows:
            return False
        for owner, names in spec.features.items():
            if not all(is_float(graph.column(name, owner).dtype) for name in names):
                return False
        for relation in spec.target_relations:
            if _has_labels(graph, spec, relation):
                labels = graph.column(str(spec.label), relation)
                are_floats = is_float(labels.dtype)
                if len(settings.fanout) > 1:  # labels are read only in the first hop
                    if not are_floats and labels.size != len(labels):
                        return False
                elif spec.task != "regress" or not are_floats or has_gaps(labels):
                    return False
        inner = inner_graph(graph)
        read = {
            (inner.space(of), name): of for of, names in spec.features.items() for name in names
        }
        return not any(has_gaps(graph.column(name, of)) for (_, name), of in read.items())


def label_sources(graph: Graph, spec: ModelSpec) -> dict[RelationName, RelationName]:
    """For each relation whose edges carry a target's labels, that target."""
    inner, targets = inner_graph(graph), spec.target_relations if spec.label else []
    return {
        relation: target
        for target in targets
        for relation in sharing_rows(inner, target)
        if inner.row_owner(relation) == inner.row_owner(target)
    }


def _has_labels(graph: Graph, spec: ModelSpec, relation: RelationName) -> bool:
    return spec.label in graph.columns(relation)
