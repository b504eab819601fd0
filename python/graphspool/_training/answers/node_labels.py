"""Numbers or flags for each node."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch

from ..._base import InputError, progress, to_numbers
from ...pyg import NeighborLoader
from .. import outputs
from ..asked import Asked
from ..scores import metrics
from ..tasks.labelled import NodeLabels, Predictor


def predict(task: NodeLabels, network: Predictor, asked: Asked) -> outputs.Written:
    graph, kind, label = task.graph, task.node_type, str(task.spec.label)
    form, output = task.forms[kind], asked.output
    asked.refuse("this run predicts for nodes", "pairs", "relation", "top")
    if asked.out.suffix == ".npz":
        raise InputError(f"{asked.out}: a submission holds one class a node. Use .npy or .parquet.")
    if task.name == "regress":
        if output == "scores":
            raise InputError("a regression has values and no scores. Leave --output out.")
        output = "values" if output == "classes" else output
    ids = np.arange(graph.num_nodes(kind))
    if asked.split is not None:
        ids = np.asarray(graph.split(asked.split, kind), np.int64)
    labels = graph.column(label, kind) if asked.split and label in graph.columns(kind) else None
    scores, device = form.scores(len(ids)), asked.torch_device()

    def rows() -> Iterator[np.ndarray]:
        arguments, done = task.arguments(ids, False, asked.held_out), 0
        with progress.bar("predicting", len(ids), "node") as bar:
            for batch in NeighborLoader(task.sampler.graph, epochs=1, **arguments):
                hidden = task.embed(network, batch.to(device))
                found = form.scored(network.of_nodes(hidden))
                if labels is not None:
                    own = to_numbers(labels[ids[done : done + len(found)]]).astype(float)
                    truth = form.truth(torch.from_numpy(own))
                    known = form.is_known(truth).numpy()
                    scores.add(found[known], truth.numpy()[known], None)
                done += len(found)
                bar.update(len(found))
                if output == "embeddings":
                    yield hidden.cpu().numpy()
                else:
                    yield found if output == "scores" else form.answers(found)

    shape: tuple[int, ...] = (task.settings.hidden if output == "embeddings" else form.outputs,)
    shape = () if output == "values" and shape == (1,) else shape
    dtype = {"classes": "int64", "values": "float64"}.get(output, asked.dtype)
    outputs.write(
        asked.out,
        output,
        np.dtype(dtype),
        (len(ids), *shape),
        rows(),
        lambda start, stop: outputs.original_ids(graph, kind, ids[start:stop]),
    )
    return outputs.Written(len(ids), f"{output} of {len(ids):,} nodes", metrics([scores]))
