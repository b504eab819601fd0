"""Which relations hold each other's links the other way round."""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np

from .._base import RelationName, bar
from .inner import InnerGraph
from .splits import mix
from .store import Store

#: Relations can be each other's flip only if their ends and their numbers of edges allow it.
_Kind = tuple[str, str, int]


class _Findings:
    """What is known of one store's relations. Each is read once at most, and only if need be."""

    def __init__(self, graph: InnerGraph) -> None:
        #: For each relation, those in which the same edge id means the same link, itself too.
        self.same_rows: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
        self.of_kind: dict[_Kind, set[RelationName]] = defaultdict(set)
        sharing: dict[int, set[RelationName]] = defaultdict(set)
        for of in graph.relations:
            sharing[graph.row_owner(of)].add(of)
            self.of_kind[of[0], of[2], graph.count(of)].add(of)
        for of in graph.relations:
            self.same_rows[of] |= sharing[graph.row_owner(of)]
        for pair in graph.store.manifest.same_rows:
            for name in pair:
                self.same_rows[name].update(pair)
        self._digests: dict[RelationName, tuple[int, int]] = {}
        self._by_flipped_digest: dict[_Kind, dict[int, list[RelationName]]] = {}

    def flips(self, graph: InnerGraph, relation: RelationName, kind: _Kind) -> list[RelationName]:
        """Those of `kind` that have its pairs the other way round, in any order."""
        if kind not in self._by_flipped_digest:
            found = defaultdict(list)
            for of in self.of_kind[kind]:
                found[self._digest(graph, of)[1]].append(of)
            self._by_flipped_digest[kind] = found
        return self._by_flipped_digest[kind].get(self._digest(graph, relation)[0], [])

    def _digest(self, graph: InnerGraph, relation: RelationName) -> tuple[int, int]:
        """Sums over its pairs, as they are and flipped, which do not depend on their order."""
        if relation not in self._digests:
            plain = flipped = 0
            with bar("looking for reverse relations", graph.count(relation), "edges") as progress:
                for rows in graph.edge_chunks(relation):
                    src, dst = graph.ends(relation, rows).astype(np.uint64)
                    plain += int(mix(dst << np.uint64(32) | src).sum())
                    flipped += int(mix(src << np.uint64(32) | dst).sum())
                    progress.update(len(src))
            self._digests[relation] = plain % 2**64, flipped % 2**64
        return self._digests[relation]


_FINDINGS: "weakref.WeakKeyDictionary[Store, _Findings]" = weakref.WeakKeyDictionary()


def _findings(graph: InnerGraph) -> _Findings:
    if graph.store not in _FINDINGS:
        _FINDINGS[graph.store] = _Findings(graph)
    return _FINDINGS[graph.store]


def sharing_rows(graph: InnerGraph, relation: RelationName) -> list[RelationName]:
    """The relations in which its edge ids mean the same links, itself among them."""
    named: set[Any] = _findings(graph).same_rows.get(relation, set())
    return sorted(filter(graph.has, named), key=graph.number)


def reverses(graph: InnerGraph, relation: RelationName) -> list[RelationName]:
    """The other relations that hold its links the other way round. It need not be in the graph."""
    src, name, dst = relation
    middles = [f"rev_{name}", *([name.removeprefix("rev_")] if name.startswith("rev_") else [])]
    found = {other for middle in middles if graph.has(other := (dst, middle, src))}
    found |= {other for other in sharing_rows(graph, relation) if other[::2] == (dst, src)}
    if graph.has(relation) and graph.count(relation):
        findings, kind = _findings(graph), (dst, src, graph.count(relation))
        if not findings.of_kind[kind] <= {relation, *found}:
            found.update(findings.flips(graph, relation, kind))
    return sorted(found - {relation}, key=graph.number)
