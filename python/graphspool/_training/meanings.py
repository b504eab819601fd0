"""What the numbers in a store stand for. A model is right only where they mean the same."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._base import InputError, Owner
from .._graph import Graph, inner_graph
from .model_spec import named

_CHUNK_IDS = 1 << 16
_REMEDY = "Import the files again with --like and the store that the model was trained on."


@dataclass(frozen=True)
class Meanings:
    """Each list is kept as its length and a digest, so that a longer one can be compared."""

    #: By owner and column: the names of its classes or places.
    names: dict[tuple[Owner, str], tuple[int, str]] = field(default_factory=dict)
    #: Likewise: the shifts and scales with which it was derived.
    scalings: dict[tuple[Owner, str], str] = field(default_factory=dict)
    #: By node type: the original ids of the nodes that learnt rows.
    ids: dict[str, tuple[int, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, graph: Graph, columns: Iterable[tuple[Owner, str]], learnt: Iterable[str]
    ) -> Meanings:
        found = cls()
        for owner, name in _with_sources(graph, columns):
            column = graph.column(name, owner)
            if column.names:
                found.names[owner, name] = len(column.names), _digest(column.names)
            found.scalings[owner, name] = _scaling(column.derivation)
        for kind in learnt:
            if _has_ids(graph, kind):
                count = graph.num_nodes(kind)
                found.ids[kind] = count, _digest_of_ids(graph, kind, count)
        return found

    def check(self, graph: Graph) -> None:
        inner = inner_graph(graph)
        for (owner, name), scaling in self.scalings.items():
            if not inner.has(owner) or name not in graph.columns(owner):
                continue
            column, what = graph.column(name, owner), f"{name!r} of {named(owner)}"
            count, digest = self.names.get((owner, name), (0, None))
            if digest and column.names and _digest(column.names[:count]) != digest:
                raise InputError(
                    f"{inner.store.path}: the classes or categories in {what} are not numbered as "
                    f"they were in training. {_REMEDY}"
                )
            if _scaling(column.derivation) != scaling:
                raise InputError(
                    f"{inner.store.path}: {what} is not scaled as it was in training. {_REMEDY}"
                )
        for kind, (count, digest) in self.ids.items():
            is_comparable = _has_ids(graph, kind) and graph.num_nodes(kind) >= count
            if not is_comparable or _digest_of_ids(graph, kind, count) != digest:
                raise InputError(
                    f"{inner.store.path}: the model learnt rows for {count:,} nodes of type "
                    f"{kind!r}, which have other numbers here. {_REMEDY}"
                )


def lineage(graph: Graph, owner: Owner, name: str) -> list[tuple[Owner, str]]:
    """The column, and those that it was derived from, as far as the store still has them."""
    found = [(owner, name)]
    for owner, name in found:
        made = graph.column(name, owner).derivation
        while made is not None:
            ends = made["over"][::2] if "over" in made else [owner]
            sources = [(of, made["column"]) for of in ends]
            sources += [(tuple(made["over"]), made["weights"])] if made.get("weights") else []
            sources = [(of, own) for of, own in sources if own in graph.columns(of)]
            found += [source for source in dict.fromkeys(sources) if source not in found]
            made = made.get("earlier")
    return found


def _with_sources(
    graph: Graph, columns: Iterable[tuple[Owner, str]]
) -> Iterator[tuple[Owner, str]]:
    return iter(dict.fromkeys(of for column in columns for of in lineage(graph, *column)))


def _scaling(made: dict[str, Any] | None) -> str:
    steps = []
    while made is not None:
        steps += [made["shift"], made["scale"]] if "shift" in made else []
        made = made.get("earlier")
    return _digest(steps)


def _has_ids(graph: Graph, kind: str) -> bool:
    return inner_graph(graph).node_entry(kind).id_kind is not None


def _digest(values: list[Any]) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]


def _digest_of_ids(graph: Graph, kind: str, count: int) -> str:
    """As text, since one new id that is a word makes strings of a type's integers."""
    parts = (np.arange(at, min(at + _CHUNK_IDS, count)) for at in range(0, count, _CHUNK_IDS))
    return _digest([_digest([*map(str, graph.original_ids(of, kind).tolist())]) for of in parts])
