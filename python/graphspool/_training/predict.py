"""A trained model's answers."""

from __future__ import annotations

from dataclasses import replace

import torch

from .._base import InputError
from .._graph import Graph
from .answers import edges, node_classes, node_labels
from .asked import Asked
from .classifier_spec import ClassifierSpec
from .outputs import Written
from .runs import Saved
from .settings import UnsampledSettings
from .tasks.describing import check_fits
from .tasks.labelled import NodeLabels
from .tasks.making import for_prediction


def predict(graph: Graph, saved: Saved, asked: Asked) -> Written:
    spec, settings = saved.spec, saved.settings
    if not saved.best:
        raise InputError(f"{saved.path}: was saved before the first epoch ended. Resume the run.")
    is_sampled = not isinstance(settings, UnsampledSettings)
    if is_sampled and asked.fanout and len(asked.fanout) != len(settings.fanout):
        raise InputError(f"--fanout needs {len(settings.fanout)} numbers, one for each layer.")
    saved.meanings.check(graph)
    if isinstance(spec, ClassifierSpec):
        return node_classes.predict(graph, saved, asked)

    check_fits(spec, graph, may_grow=True)
    fanout = (-1,) * len(settings.fanout) if asked.exact else asked.fanout or settings.eval_fanout
    size = asked.batch_size or settings.eval_batch_size
    settings = replace(settings, eval_fanout=fanout, eval_batch_size=size)
    if spec.target_relations:
        asked = edges.with_defaults(graph, spec, asked)
    task = for_prediction(graph, spec, settings, is_split=bool(asked.split or asked.held_out))
    network = task.untrained()
    network.load_state_dict(saved.best["weights"])
    network.to(asked.torch_device()).eval()
    with torch.no_grad():
        if isinstance(task, NodeLabels):
            return node_labels.predict(task, network, asked)
        return edges.predict(task, network, asked)
