"""A classifier's answers for many nodes: by sampling, layer by layer, or by its own passes."""

from __future__ import annotations

import shutil
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..._base import InputError, progress
from ..._graph import inner_column
from ..._torch.inference import layerwise
from ..._torch.tensors import to_tensor
from ...pyg import NeighborLoader
from .. import outputs
from ..asked import Asked
from ..batches import inputs, join, loader_arguments
from ..classifier_spec import ClassifierSpec, check_fits, find_labels
from ..labels import labelled, read_splits
from ..models import Block, Network, Rows
from ..products import as_products, takes_products
from ..runs import Saved
from ..settings import SAMPLED, SPREADING, UnsampledSettings
from ..unsampled.answers import Trained
from ..unsampled.networks import AnyNetwork, network_for

if TYPE_CHECKING:
    from ..._graph import Graph

_CHUNK_ROWS = 4096

#: In batches: each node's class, and the rows that were asked for.
Answers = Generator[tuple[np.ndarray, np.ndarray], None, None]


def predict(graph: Graph, saved: Saved, request: Asked) -> outputs.Written:
    task, settings = _spec_of(saved), saved.settings
    check_fits(task, graph, may_grow=bool(saved.meanings.ids) and settings.model in SAMPLED)
    request.refuse("this run classifies nodes", "pairs", "relation", "top")
    output = request.output
    if isinstance(settings, UnsampledSettings) and (request.fanout or request.batch_size):
        raise InputError(f"{settings.model} samples nothing. Leave out --fanout and --batch-size.")
    if settings.model == "label-prop" and request.output == "embeddings":
        raise InputError("label-prop has no embeddings. Ask for --output classes or scores.")
    kind = task.node_type
    if request.split is None:
        ids = np.arange(graph.num_nodes(kind))
    else:
        ids = np.asarray(graph.split(request.split, kind), np.int64)

    answers = _answers(graph, saved, ids, request)
    scored = request.split is not None and task.label in graph.columns(kind)
    classes: list[np.ndarray] = []

    def rows() -> Iterator[np.ndarray]:
        with progress.bar("predicting", len(ids), "node") as bar:
            for best, asked in answers:
                if scored:
                    classes.append(best)
                bar.update(len(best))
                yield asked

    width = {"classes": (), "scores": (task.classes,), "embeddings": (settings.hidden,)}
    with torch.no_grad(), closing(answers):
        outputs.write(
            request.out,
            output,
            np.dtype(np.int64 if output == "classes" else request.dtype),
            (len(ids), *width[output]),
            rows(),
            lambda start, stop: outputs.original_ids(graph, kind, ids[start:stop]),
        )
    accuracy = _accuracy(graph, task, ids, np.concatenate(classes)) if classes else None
    return outputs.Written(
        len(ids), f"{output} of {len(ids):,} nodes", {} if accuracy is None else {"acc": accuracy}
    )


def _spec_of(saved: Saved) -> ClassifierSpec:
    assert isinstance(saved.spec, ClassifierSpec)
    return saved.spec


def _answers(graph: Graph, saved: Saved, ids: np.ndarray, request: Asked) -> Answers:
    task, settings, device = _spec_of(saved), saved.settings, request.torch_device()
    network = None
    if settings.model != "label-prop":
        network = network_for(task, settings)
        network.load_state_dict(saved.best["weights"])
        network.to(device).eval()
    if isinstance(settings, UnsampledSettings):
        trained = Trained(graph, task, settings, network, request.held_out)
        if settings.model in SPREADING and request.output != "embeddings":
            splits, _ = read_splits(graph, *find_labels(graph, task.node_type, task.label))
            return _from_scores(trained.spread_scores(splits, ids), request.output)
        assert network is not None
        return _from_embeddings(network, trained.embeddings(ids), request.output)
    assert isinstance(network, Network)
    if request.exact:
        embeddings = _exact(graph, task, network, ids, request, device)
    else:
        embeddings = _sampled(graph, saved, network, ids, request, device)
    return _from_embeddings(network, embeddings, request.output)


def _from_embeddings(network: AnyNetwork, embeddings: Iterator[Tensor], output: str) -> Answers:
    with closing(embeddings):  # type: ignore[type-var]
        for hidden in embeddings:
            logits = network.head(hidden)
            best = logits.argmax(1).cpu().numpy()
            if output == "classes":
                yield best, best
            else:
                yield best, (logits.softmax(1) if output == "scores" else hidden).cpu().numpy()


def _from_scores(scores: Iterator[np.ndarray], output: str) -> Answers:
    for rows in scores:
        best = rows.argmax(1)
        yield best, (best if output == "classes" else rows)


def _sampled(
    graph: Graph,
    saved: Saved,
    network: Network,
    ids: np.ndarray,
    request: Asked,
    device: torch.device,
) -> Iterator[Tensor]:
    settings = replace(saved.settings, eval_fanout=request.fanout or saved.settings.eval_fanout)
    arguments = loader_arguments(graph, _spec_of(saved), settings, ids, training=False)
    if request.batch_size:
        arguments["batch_size"] = request.batch_size
    for batch in NeighborLoader(graph, epochs=1, held_out=request.held_out, **arguments):
        yield network.embed(*inputs(batch.to(device), _spec_of(saved)))


def _exact(
    graph: Graph,
    task: ClassifierSpec,
    network: Network,
    ids: np.ndarray,
    request: Asked,
    device: torch.device,
) -> Iterator[Tensor]:
    x = {kind: _input(graph, task, kind) for kind in task.features}
    steps = [_Step(network, layer, task, graph.typed) for layer in network.layers]
    # The name is fixed, so that a run that was killed goes on from its last finished layer.
    work = request.out.with_name(f".{request.out.name}.layers")
    shutil.rmtree(work, ignore_errors=True)
    try:
        last = layerwise(
            graph,
            steps,
            work,
            x=x if graph.typed else x[task.node_type],
            relations=task.relations if graph.typed else None,
            device=device,
            held_out=request.held_out if task.relations else [],
        )
        rows = last[task.node_type] if graph.typed else last
        for start in range(0, len(ids), _CHUNK_ROWS):
            yield torch.from_numpy(rows[ids[start : start + _CHUNK_ROWS]]).to(device)
    finally:
        shutil.rmtree(work, ignore_errors=True)


def _input(graph: Graph, task: ClassifierSpec, kind: str) -> Any:
    """A lone column of float rows is the encoder's input as it is."""
    features = _Features(graph, task, kind)
    if len(features.columns) != 1 or task.learns_rows:
        return features
    (column,) = features.columns
    return column if column.ndim == 2 and column.dtype.kind == "f" else features


class _Features:
    """The encoder's input for one type, as an array."""

    def __init__(self, graph: Graph, task: ClassifierSpec, kind: str) -> None:
        self.task = task
        self.columns = [graph.column(name, kind) for name in task.features[kind]]
        for column in self.columns:
            inner_column(column).add_checksums()
        count = graph.num_nodes(kind)
        self.shape = (count,) if task.learns_rows else (count, task.widths[kind])
        self.dtype = np.dtype(np.int64 if task.learns_rows else np.float32)

    def __getitem__(self, ids: np.ndarray) -> np.ndarray:
        rows = [to_tensor(column[ids]) for column in self.columns]
        return join(self.task, torch.from_numpy(ids), rows).numpy()


@dataclass(frozen=True)
class _Step:
    """One of the network's layers, as `layerwise` calls it."""

    network: Network
    layer: Any
    task: ClassifierSpec
    typed: bool

    def __call__(self, x: Any, edge_index: Any, num_targets: Any) -> Any:
        if self.typed:
            out = self._run(x, Block(edge_index, num_targets))
            last = self.layer is self.network.layers[-1]
            return {self.task.node_type: out[self.task.node_type]} if last else out
        kind, edges = self.task.node_type, dict.fromkeys(self.task.relations, edge_index)
        return self._run({kind: x}, Block(edges, {kind: num_targets}))[kind]

    def _run(self, x: Rows, block: Block) -> Rows:
        if self.layer is self.network.layers[0]:
            x = {kind: self.network.encoder(kind, rows) for kind, rows in x.items()}
        if takes_products(self.layer, block):
            return as_products(self.layer, x, block.edges)
        return self.layer(x, block)


def _accuracy(
    graph: Graph, task: ClassifierSpec, ids: np.ndarray, classes: np.ndarray
) -> float | None:
    known = labelled(graph, task.node_type, task.label, ids)
    return float(np.mean(classes[np.isin(ids, known.ids)] == known.classes)) if known else None
