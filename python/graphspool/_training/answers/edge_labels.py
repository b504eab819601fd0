"""Classes, flags or numbers for edges."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..._base import progress, storage_error
from ..._graph import inner_graph
from ...pyg import LinkNeighborLoader
from ..asked import Asked
from ..batches import store
from ..scores import metrics
from ..tasks.label_forms import Classes
from ..tasks.labelled import EdgeLabels, Predictor
from .edge_table import Rows, Seeds
from .pair_file import PairFile


def predict(
    task: EdgeLabels,
    network: Predictor,
    seeds: list[Seeds],
    file: PairFile | None,
    hidden: list[str],
    asked: Asked,
) -> tuple[Iterator[Rows], dict[str, float]]:
    """The answers wait in files, since several relations' come mixed, and perhaps shuffled."""
    folder, device = inner_graph(task.graph).store.engine.temporary_folder(), asked.torch_device()
    arguments, own = task.arguments(asked.split, False, hidden), None
    if file is not None:
        relation = seeds[0].relation
        own = [torch.from_numpy(of) for of in file.features(task.spec.features[relation])]
        times = file.times() if task.sampler.is_temporal else None
        arguments = task.sampler.arguments(False, hidden, by_time=times is not None) | {
            "edge_label_index": (relation, file.ends),
            "batch_size": task.settings.eval_batch(len(seeds[0])),
            "edge_label_time": times,
            # In a run by time, a pair's earlier edges are its history.
            "exclude_targets": bool(task.spec.relations) and not task.sampler.is_temporal,
        }
    # In a table's order, a batch would often hide all the edges of one node.
    arguments["shuffle"] = arguments.get("exclude_targets", False)
    answers = {of.relation: _Answers(folder, at, of, task, asked) for at, of in enumerate(seeds)}
    scores = {of.relation: task.forms[of.relation].scores(len(of)) for of in seeds}
    loader = LinkNeighborLoader(task.sampler.graph, epochs=1, **arguments)
    with progress.bar("predicting", len(loader), "batch") as bar:
        for batch in loader:
            x = network.encoder(task.sampler.subgraph(batch.to(device)))
            for relation, kept in answers.items():
                edges, form = task.sampler.seed_edges(batch, relation), task.forms[relation]
                places = store(batch, relation).input_id.cpu()
                if own is not None:
                    edges = replace(edges, features=[rows[places].to(device) for rows in own])
                found = form.scored(network.of_edges(x, relation, edges))
                kept.put(places.numpy(), found)
                if asked.split and edges.labels is not None:
                    truth = form.truth(edges.labels).cpu()
                    known = form.is_known(truth).numpy()
                    scores[relation].add(found[known], truth.numpy()[known], None)
            bar.update()
    return (rows for kept in answers.values() for rows in kept.rows()), metrics(scores.values())


class _Answers:
    """One relation's, by their places among the seeds."""

    def __init__(
        self, folder: Any, number: int, seeds: Seeds, task: EdgeLabels, asked: Asked
    ) -> None:
        self._folder, self._seeds, self._task = folder, seeds, task
        self._form, self._are_scores = task.forms[seeds.relation], asked.output == "scores"
        sample = self._written(
            np.zeros((1, self._form.outputs), asked.dtype if self._are_scores else float)
        )
        path, shape = folder.path / f"{number}.bin", (max(len(seeds), 1), *sample.shape[1:])
        try:
            with path.open("wb") as file:  # a full disk would otherwise be a signal, later
                os.posix_fallocate(file.fileno(), 0, shape[0] * sample.nbytes)
        except OSError as error:
            raise storage_error(path, "write it", error) from None
        self._rows = np.memmap(path, sample.dtype, "r+", shape=shape)

    def put(self, places: np.ndarray, scored: np.ndarray) -> None:
        self._rows[places] = self._written(scored)

    def rows(self) -> Iterator[Rows]:
        form, relation, spec = self._form, self._seeds.relation, self._task.spec
        graph, names = self._task.graph, None
        if isinstance(form, Classes) and not self._are_scores:
            labels = [of.of for of in spec.targets if spec.label in graph.columns(of.of)]
            if any(graph.column(str(spec.label), of).names for of in labels):
                names = np.array(self._task.class_names(relation), object)
        for part, (sources, destinations) in self._seeds.groups():
            rows = np.array(self._rows[part])
            answers = {"scores" if self._are_scores else form.answer_name: rows}
            if names is not None:
                answers["class_name"] = names[np.searchsorted(form.target.classes, rows)]
            yield Rows(relation, sources, destinations, answers)

    def _written(self, scored: np.ndarray) -> np.ndarray:
        return scored if self._are_scores else self._form.answers(scored)
