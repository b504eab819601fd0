"""Answers for the edges of a split, for the pairs of a file, or for each source."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..._base import InputError, RelationName, warn
from ..._graph import Graph, inner_graph
from ..asked import Asked
from ..model_spec import ModelSpec, named
from ..outputs import Written
from ..tasks.edge_splits import hidden_for
from ..tasks.held_out_pairs import HeldOutPairs
from ..tasks.labelled import EdgeLabels
from ..tasks.modelled import Modelled
from ..tasks.pairs import Ends, Matcher, Pairs, products
from ..tasks.recommend import Recommendations
from . import edge_labels, edge_table
from .edge_table import Rows, Seeds
from .pair_file import PairFile


def with_defaults(graph: Graph, spec: ModelSpec, asked: Asked) -> Asked:
    """On the store of the training, pairs are scored as the test was."""
    if asked.out.suffix != ".parquet":
        raise InputError(f"{asked.out}: answers about edges are a table. End its name in .parquet.")
    if asked.output == "embeddings" or (asked.output == "scores" and spec.task == "regress"):
        raise InputError(f"this run has no {asked.output} to write. Leave --output out.")
    if spec.task != "recommend" or asked.pairs:
        asked.refuse("only recommendations for every source have a top", "top")
    is_same = all(graph.num_edges(target.of) == target.count for target in spec.targets)
    has_test = spec.splitting.by in ("time", "random") or "test" in graph.splits(spec.targets[0].of)
    if asked.pairs and asked.held_out is None and is_same and has_test:
        return replace(asked, held_out=["test"])
    return asked


def predict(task: Modelled, network: Any, asked: Asked) -> Written:
    graph, relations = task.graph, task.spec.target_relations
    if asked.relation is not None:
        if (chosen := inner_graph(graph).relation(asked.relation)) not in relations:
            known = ", ".join(map(named, relations))
            raise InputError(f"the run was not trained on {named(chosen)}. It has: {known}.")
        relations = [chosen]
    if asked.pairs and len(relations) > 1:
        raise InputError("the run has several relations. Say whose the pairs are, with --relation.")
    file = PairFile(asked.pairs, graph, relations[0]) if asked.pairs else None
    pairs = file.ends if file else _held_out_pairs(task, asked.split)
    seeds = [Seeds(graph, relation, asked.split, pairs) for relation in relations]
    sizes = list(map(len, seeds))  # an unknown split is refused here
    hidden = hidden_for(graph, asked.split) if asked.held_out is None else asked.held_out
    found: dict[str, float] = {}
    if isinstance(task, EdgeLabels):
        groups, found = edge_labels.predict(task, network, seeds, file, hidden, asked)
        what = "values" if task.name == "regress" else asked.output
    else:
        assert isinstance(task, Pairs)
        ends, what = task.embed(network, hidden, task.start_of(asked.split)), "scores"
        if isinstance(task, Recommendations) and file is None:
            groups = _recommendations(task, network, ends[relations[0]], asked)
            count = edge_table.write(asked.out, graph, relations, groups, lists=False)
            return Written(count, f"{count:,} recommendations", {})
        if file is None and pairs is None and asked.split not in hidden:
            warn("the model sees these edges, so they score high. Give --split test, or --pairs.")
        groups = (rows for of in seeds for rows in _scores(network, ends[of.relation], of))
    lists = any(target.width > 1 for target in task.spec.targets if target.of in relations)
    count = edge_table.write(asked.out, graph, relations, groups, lists)
    assert count == sum(sizes)
    return Written(count, f"{what} of {count:,} {'pairs' if file else 'edges'}", found)


def _held_out_pairs(task: Modelled, split: str | None) -> np.ndarray | None:
    held_out = (
        HeldOutPairs.of(task.graph, split) if split and task.spec.splitting.by == "pairs" else None
    )
    if held_out is None:
        return None
    parts = [np.stack([sources, ends[:, 0]]) for sources, ends in held_out.links()]
    return np.hstack([np.empty((2, 0), np.int64), *parts])


def _chances(network: Matcher, cosines: np.ndarray, relation: RelationName) -> np.ndarray:
    """In float64, which keeps the order of the cosines."""
    logits = network.logits(torch.from_numpy(cosines).double().to(network.bias.device), relation)
    return logits.sigmoid().cpu().numpy()


def _scores(network: Matcher, ends: Ends, seeds: Seeds) -> Iterator[Rows]:
    for _, (sources, destinations) in seeds.groups():
        parts = zip(
            *(np.array_split(of, 8) for of in (sources, destinations[:, None])), strict=True
        )
        cosines = np.concatenate([products(ends, *part)[:, 0] for part in parts])
        scores = _chances(network, cosines, seeds.relation)
        yield Rows(seeds.relation, sources, destinations, {"score": scores})


def _recommendations(
    task: Recommendations, network: Matcher, ends: Ends, asked: Asked
) -> Iterator[Rows]:
    (relation,), top = task.spec.target_relations, task.ranks(asked.top)
    for block in task.blocks(asked.split, top):
        found, cosines = block.best(
            ends, np.arange(block.stop - block.start), top, network.bias.device
        )
        rows, ranks = np.nonzero(found >= 0)
        answers = {"rank": ranks + 1, "score": _chances(network, cosines[rows, ranks], relation)}
        yield Rows(relation, block.start + rows, found[rows, ranks], answers)
