"""Whether a pair is an edge."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from ..._base import InputError, Owner, RelationName, progress
from ..._graph import inner_graph
from ..._loading import Loader
from .. import degrees
from ..model_spec import named
from ..request import say
from ..scores import LinkScores
from .held_out_pairs import HeldOutPairs
from .pairs import Ends, Pairs, products

#: Each link is ranked among so many destinations that its source has no edge to.
NEGATIVES = 100
#: AUC takes each link's first negatives, up to about so many in all.
_AUC_NEGATIVES = 1 << 21
#: So many more are drawn, to take the place of the source itself.
_SPARE = 10
_CHUNK_LINKS = 256
_TIMED_CHUNKS = 8


class Links(Pairs):
    main_metric, baseline_name, sharpness = "auc", "the product of degrees", 8.0

    @cached_property
    def _are_filtered(self) -> dict[RelationName, bool]:
        return {relation: self._can_filter(relation) for relation in self.spec.target_relations}

    def goal(self) -> str:
        return f"--task link, for {', '.join(map(named, self.owners()))}"

    def losses(self, links: Tensor, negatives: Tensor) -> Tensor:
        return functional.softplus(-links) + functional.softplus(negatives).mean(1)

    def trivial(self, sources: np.ndarray, destinations: np.ndarray) -> Ends:
        return sources[:, None].astype(float), destinations[:, None].astype(float)

    def scores(self, owner: Owner, stage: str) -> LinkScores:
        return LinkScores()

    def candidates(
        self, relation: RelationName, stage: str
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Sources, and for each a row of destinations: its link's, and then its negatives."""
        if pairs := self._held_out(stage):
            yield from pairs.links()
            return
        yield from self._drawn(relation, self.split_names[stage], self._are_filtered[relation])

    def _drawn(
        self, relation: RelationName, split: str, filtered: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        is_within = relation[0] == relation[2]
        for batch in Loader(
            self.graph,
            [],
            edges=(relation, split),
            neg_sampling=("triplet", NEGATIVES + _SPARE * is_within),
            filter_negatives=filtered,
            columns=[],
            held_out=[],
            batch_size=_CHUNK_LINKS,
            seed=0,
            epochs=1,
        ):
            fields = batch.edges[relation]
            sources, ends = (batch.nodes[kind]["n_id"] for kind in relation[::2])
            sources, negatives = sources[fields["src_index"]], ends[fields["dst_neg_index"]]
            if is_within:  # a node is always most like itself
                order = np.argsort(negatives == sources[:, None], kind="stable")
                negatives = np.take_along_axis(negatives, order[:, :NEGATIVES], 1)
            yield sources, np.column_stack([ends[fields["dst_pos_index"]], negatives])

    def _can_filter(self, relation: RelationName) -> bool:
        most = degrees.of_ends(self.graph, relation, [])[0].max(initial=0)
        try:
            for stage in self.sizes.keys() - {"train"}:
                if most >= self.graph.num_nodes(relation[2]):
                    deque(self._drawn(relation, self.split_names[stage], True), 0)
        except InputError:
            say(f"A source in {named(relation)} has every destination, so negatives may be edges.")
            return False
        return True

    def add_scores(
        self, relation: RelationName, stage: str, rivals: list[tuple[Ends, Any]], is_last: bool
    ) -> None:
        pairs, count = self._held_out(stage), self._count(relation, stage)
        shared: list[np.ndarray | None] = [None] * len(rivals)
        if pairs and pairs.share_negatives:
            for at, (ends, scores) in enumerate(rivals):
                parts = [products(ends, *part)[:, 0] for part in pairs.shared_negatives()]
                shared[at] = negatives = np.sort(np.concatenate([np.empty(0), *parts]))
                scores.add_scores(negatives, are_links=False)
        kept = max(1, _AUC_NEGATIVES // max(count, 1))
        with progress.bar("ranking links", count, "edge") as bar:
            for sources, destinations in self.candidates(relation, stage):
                counts = self.training_degrees[relation][0][sources] if is_last else None
                for (ends, scores), common in zip(rivals, shared, strict=True):
                    found = products(ends, sources, destinations)
                    scores.add_ranks(*_above_and_tied(found, common), counts)
                    scores.add_scores(found[:, 0], are_links=True)
                    scores.add_scores(found[:, 1 : 1 + kept], are_links=False)
                bar.update(len(sources))

    def pair_seconds(self, relation: RelationName, stage: str, ends: Ends) -> float:
        chunks, started = self.candidates(relation, stage), time.perf_counter()
        next(chunks, None)
        ready = time.perf_counter()
        done = sum(len(products(ends, *chunk)) for chunk in islice(chunks, _TIMED_CHUNKS))
        share = self._count(relation, stage) / max(done, 1)
        return ready - started + (time.perf_counter() - ready) * share * bool(done)

    def _held_out(self, stage: str) -> HeldOutPairs | None:
        return HeldOutPairs.of(self.graph, stage) if self.spec.splitting.by == "pairs" else None

    def _count(self, relation: RelationName, stage: str) -> int:
        pairs = self._held_out(stage)
        return (
            len(pairs)
            if pairs
            else inner_graph(self.graph).split_size(self.split_names[stage], relation)
        )


def _above_and_tied(found: np.ndarray, shared: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """For each link: how many negatives score more, and the same. `shared` ones are sorted."""
    if shared is None:
        links, negatives = found[:, :1], found[:, 1:]
        return (negatives > links).sum(1), (negatives == links).sum(1)
    below, up_to = (np.searchsorted(shared, found[:, 0], side) for side in ("left", "right"))
    return len(shared) - up_to, up_to - below
