"""From a task to the arguments of a loader, and from its batches to a model's inputs."""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._loading import is_float
from .classifier_spec import ClassifierSpec
from .models import Block, Rows
from .settings import Settings

if TYPE_CHECKING:
    from .._graph import Graph


def loader_arguments(
    graph: Graph, task: ClassifierSpec, settings: Settings, ids: np.ndarray, training: bool
) -> dict[str, Any]:
    """Arguments for `NeighborLoader`."""
    fanout = list(settings.fanout if training else settings.eval_fanout)
    follows_all = set(task.relations) == set(graph.relations)
    hops = {r: fanout if r in task.relations else [0] * len(fanout) for r in graph.relations}
    return {
        "num_neighbors": fanout if follows_all else hops,
        "shared_fanout": follows_all,
        "layers": True,
        "input_nodes": (task.node_type, ids),
        "batch_size": settings.batch_size if training else settings.eval_batch(len(ids)),
        "columns": task.features,
        "seed": settings.seed,
        "fold": "mean" if settings.fold and can_fold(graph, task, settings) else None,
    }


def can_fold(graph: Graph, task: ClassifierSpec, settings: Settings) -> bool:
    """Whether folding changes nothing but rounding. The encoder is linear, so it keeps a mean."""
    columns = (graph.column(name, kind) for kind, own in task.features.items() for name in own)
    return (
        settings.model in ("sage", "rsage")
        and bool(task.relations)
        and not task.learns_rows
        and all(is_float(column.dtype) for column in columns)
    )


def store(batch: Any, kind: Any) -> Any:
    """The fields of a node type or a relation, in a `HeteroData` or a `Data`."""
    return batch[kind] if hasattr(batch, "node_types") else batch


def inputs(batch: Any, task: ClassifierSpec) -> tuple[Rows, list[Block]]:
    """Rows by type, and a block for each hop, outermost first."""
    nodes = {kind: store(batch, kind) for kind in task.features}
    x = {
        kind: join(task, fields.n_id, [fields[name] for name in task.features[kind]])
        for kind, fields in nodes.items()
    }
    reached = {kind: list(accumulate(fields.num_sampled_nodes)) for kind, fields in nodes.items()}
    edges = {relation: store(batch, relation) for relation in task.relations}
    by_hop = {r: at.edge_index.split(list(at.num_sampled_edges), dim=1) for r, at in edges.items()}
    blocks = [
        Block({r: by_hop[r][hop] for r in edges}, {kind: reached[kind][hop] for kind in nodes})
        for hop in range(len(reached[task.node_type]) - 1)
    ]
    if len(edges) > 1 and all("num_folded" in at for at in edges.values()):
        last = {r: at.num_folded.split(list(at.num_sampled_edges))[-1] for r, at in edges.items()}
        blocks[-1] = replace(blocks[-1], counts=last)
    return x, blocks[::-1]


def join(task: ClassifierSpec, ids: Tensor, columns: list[Tensor]) -> Tensor:
    """What the encoder takes for the nodes `ids`, given their rows of the feature columns."""
    if task.learns_rows:
        return ids
    parts = [rows.unsqueeze(-1).flatten(1).float() for rows in columns]
    if len(parts) == 1:
        return parts[0]
    return torch.cat([torch.empty(len(ids), 0, device=ids.device), *parts], dim=1)
