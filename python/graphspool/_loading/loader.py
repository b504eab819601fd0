"""`Loader`: sampled batches as numpy arrays."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .. import _core
from .._arrays import SMALL_BYTES, LiveArray, Watch, cut, dtype_of
from .._base import (
    EDGE,
    MAX_SPOOL_EXTENTS,
    BudgetError,
    InputError,
    Owner,
    PathLike,
    Size,
    absolute,
    dtype_name,
    is_tensor,
    parse_size,
    unknown,
    warn,
    whole_number,
)
from .._engine import ArrayEntry, NeededStore, PerProcess, StoredLookup, announce_scratch
from .._graph import Cutter, Graph, InnerGraph, inner_graph
from .._importers import as_graph
from .batch import Batch, Pending, Raw, fields_of, with_negatives
from .explain import explain
from .fold_check import compare
from .folding import Members
from .identity import Identity, of_request
from .options import Sampling, check_samplers
from .passes import Custom, Pass, Passes, Position, sender_of
from .probes import StaleEdgesError, StaleError, probe_all, probe_seeds
from .ranks import Shard, Sharding
from .request import Hints, Request
from .seeds import Seeds, link_seeds, node_seeds, positions_of
from .snapshots import frozen

#: Batches that are asked for by position are numbered from here, apart from those of epochs.
CALLED_FROM = 1 << 62
#: A call has no windows, and so nothing to do with the other ranks of its host.
_OF_A_CALL = Shard(0, 1, False, 0, 1)
#: How often one batch is sampled, while another thread writes to what it is sampled from.
_MOST_TRIES = 8


def _id_tensors(nodes: Any) -> dict[str | None, Any]:
    """The tensors of ids among the seeds, by the type that they were given with."""
    is_named = isinstance(nodes, tuple | list) and len(nodes) == 2 and isinstance(nodes[0], str)
    named = nodes if isinstance(nodes, Mapping) else dict([nodes if is_named else (None, nodes)])
    return {
        name: ids
        for name, ids in named.items()
        if is_tensor(ids) and (dtype := dtype_of(ids)) is not None and dtype.kind != "b"
    }


def _take(
    array: LiveArray, copier: _core.Copier, taken: Counter[str], ids: np.ndarray
) -> np.ndarray:
    taken["rows"] += len(ids)
    return array.take(ids, copier)


def _take_labels(array: LiveArray, take: Cutter, ids: np.ndarray) -> Any:
    labels = array.find()
    return (
        cut(labels, ids, 0, "edge_label") if getattr(labels, "requires_grad", False) else take(ids)
    )


def _take_with_negatives(take: Cutter, count: int, shift: bool, ids: np.ndarray) -> Any:
    return with_negatives(take(ids), count, shift)


class Loader(Passes):
    """Mini-batches of sampled neighbourhoods with their rows, within the graph's memory budget.

    `docs/loaders.md` has the details of every argument.

    Args:
        graph: a `Graph`, the path of a store, or a PyG `Data` or `HeteroData`.
        fanout: how many incoming edges each node takes at each hop, or -1 for all. A list, or a
            dict of lists by relation.
        nodes: seed nodes: ids, a mask, a split's name, `(type, any of those)`, or a dict by type.
            By default all nodes.
        edges: seed links in place of nodes: pairs `[2, E]`, edge ids, a mask, a split's name, a
            relation, `(relation, any of those)`, or a dict by relation.
        batch_size: how many seeds a batch has.
        sampler: gives an epoch's positions among the seeds, in order.
        batch_sampler: gives the positions of each batch.
        seed: with the epoch and a batch's index, decides everything random in it.
        plan: `"direct"` or `"sweep"`, in place of the planner's choice.
        epochs: how many epochs will be run, if known. It helps the planner.
        shard: divide each epoch among the ranks of a job. With `"even"` all take equally many
            steps, and with `"exact"` each seed is seen once. See `docs/distributed.md`.
        rank, world_size: by default those of `torch.distributed`.
        device: deliver torch tensors there, copied while the consumer has the batch before.
        dtype: convert `x` and `edge_attr` on the device, or the fields that a dict names.
        device_memory: keep so many bytes of the hottest rows on the device.
        **sampling: any of the following.
        shuffle: take the seeds in a new order in each epoch.
        drop_last: leave out a short last batch.
        columns: the names of the columns to load, or a dict of those by node type and relation. By
            default all.
        replace: draw neighbours with replacement.
        disjoint: give each seed a subgraph of its own.
        subgraph_type: `"directional"` for the sampled edges, `"bidirectional"` for their reverses
            too, or `"induced"` for all edges among the sampled nodes.
        layers: in each hop, sample again for every node so far, as DGL does.
        shared_fanout: a node takes the fan-out from all its relations together.
        weight_attr: an edge column to draw in proportion to.
        time_attr: a column of times. Each seed then sees only what is no later than itself.
        temporal_strategy: `"uniform"`, or `"last"` for the newest edges.
        strict_time: a seed sees only what is earlier than itself.
        time_window: a seed sees only what is at most this much older.
        input_time, edge_label_time: a time for each seed node, or each seed link.
        edge_label: a label for each seed link: an array, or a column's name.
        neg_sampling: add random pairs: `"binary"`, `"triplet"`, or `(mode, amount)`.
        filter_negatives: take no real link as a negative.
        exclude_targets: hide a batch's own links from its message passing.
        aligned: row i of each relation among the seeds is one event, and goes in one batch.
        held_out: the edge splits to hide. By default "val" and "test", or for test links "test".
        fold: `"mean"`, `"sum"` or `"max"`: reduce the last hop to one row for each node and
            relation. `docs/folding.md` says which models allow that.

    Example:
        >>> graph = graphspool.open("papers.gs", memory="1GiB")
        >>> for batch in graphspool.Loader(graph, [10, 10], nodes="train", batch_size=1):
        ...     print(batch.n_id, batch.y[: batch.batch_size])
        [0 3 2] [0]
        [1 0 3] [1]
    """

    #: The first release's pickles lack it.
    _seed_ids: Mapping[str | None, Any] = {}
    #: The relations whose edges are followed within an epoch. See `Request`.
    _shared_edges: Mapping[Owner, Any] = {}

    def __init__(
        self,
        graph: Any,
        fanout: Any,
        *,
        nodes: Any = None,
        edges: Any = None,
        batch_size: int = 1024,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        seed: int | None = None,
        plan: str | None = None,
        epochs: int | None = None,
        shard: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = None,
        dtype: Any = None,
        device_memory: Size | None = None,
        **sampling: Any,
    ) -> None:
        super().__init__(
            seed, Sharding(shard, rank, world_size), sender_of(device, dtype, device_memory)
        )
        known = list(Sampling.__dataclass_fields__)[2:]
        for name in set(sampling) - set(known):
            raise unknown("argument", name, [*(Loader.__init__.__kwdefaults__ or ()), *known])
        check_samplers(sampler, batch_sampler)
        if batch_sampler is not None:
            batch_size = getattr(batch_sampler, "batch_size", batch_size)
            if sampler is not None or sampling.get("drop_last"):
                raise InputError("batch_sampler excludes sampler and drop_last. Give only it.")
        if not (sampler is None and batch_sampler is None) and sampling.get("shuffle"):
            raise InputError("a sampler decides the order. Leave shuffle out.")
        self.graph: Graph = as_graph(graph)
        self._options = Sampling(fanout, batch_size, **sampling)
        self._sets = self._find_seeds(nodes, edges)
        self._settle_owners()
        # PyG reads a tensor of node ids at every batch, and copies any other seeds at once.
        is_followed = all(isinstance(seeds.of, str) for seeds in self._sets)
        self._seed_ids = _id_tensors(nodes) if is_followed else {}
        self._watch_seeds()
        self._sampler, self._batch_sampler = sampler, batch_sampler
        self._hints, self._calls = Hints.of(plan, epochs), 0
        self._bind()
        self._request.warn_of_dead_ends()
        announce_scratch(self._graph.store.settings.scratch)
        self._engine()

    @property
    def _graph(self) -> InnerGraph:
        return inner_graph(self.graph)

    def _find_seeds(self, nodes: Any, edges: Any) -> list[Seeds]:
        if edges is None:
            return node_seeds(self._graph, nodes, "nodes")
        if nodes is not None:
            raise InputError("give nodes= or edges= as the seeds, not both.")
        return link_seeds(self._graph, edges, "edges")

    def _settle_owners(self) -> None:
        """Weights are the edges'. Seeds that are given no times must have the column of times."""
        options = self._options
        is_timed = options.input_time is not None or options.edge_label_time is not None
        named = [(options.weight_attr, EDGE), (options.edge_label, EDGE)]
        roles: list[tuple[Any, Owner]] = [
            (options.time_attr, of.of) for of in self._sets if not is_timed
        ]
        owners = {name: owner for name, owner in [*roles, *named] if isinstance(name, str)}
        if (graph := self._graph.with_owners(owners)) is not self._graph:
            self.graph = Graph(graph)

    def _watch_seeds(self) -> None:
        self._seed_watches = {
            name: Watch(LiveArray.of(ids, "the seeds")) for name, ids in self._seed_ids.items()
        }

    def _bind(self) -> None:
        bound_to = self._graph.refresh()
        self._request = Request(self._graph, self._sets, self._options, self._shared_edges)
        self._layout, self._bound_to = self._request.layout, bound_to
        self._identified: Identity | None = None
        self._opened: PerProcess[_core.Loader] = PerProcess()
        self._takers: PerProcess[list[tuple[str, str, Cutter]]] = PerProcess()
        self._taken: Counter[str] = Counter()
        places: dict[Any, int] = {seeds.of: at for at, seeds in enumerate(self._sets)}
        for name, ids in self._seed_ids.items():
            if (live := LiveArray.of(ids, "the seeds")).nbytes > SMALL_BYTES:
                self._request.probes.append(partial(probe_seeds, live, f"s{places.get(name, 0)}"))

    def _follow(self, between_passes: bool = False, by_content: bool = False) -> None:
        """Make the request again if the user has changed what it was made from."""
        changed = [name for name, of in self._seed_watches.items() if of.has_changed(by_content)]
        for name in changed:
            ids = self._seed_ids[name]
            (found,) = self._find_seeds(ids if name is None else (name, ids), None)
            self._sets = [found if of.of == found.of else of for of in self._sets]
        if changed:
            self._watch_seeds()
        watches = (of for of, within in self._request.watches if within or between_passes)
        if (
            self._graph.refresh(by_content) is not self._bound_to
            or changed
            or any(watch.has_changed(by_content) for watch in watches)
        ):
            # If the new request is refused, the old one must not serve in its place.
            self._bound_to = False
            self._bind()

    def _engine(self) -> _core.Loader:
        return self._opened.get(
            lambda: self._request.open(self._hints.for_engine(self._tier_bytes))
        )

    def _identity(self) -> Identity:
        self._follow()
        self._identified = self._identified or of_request(self._request)
        return self._identified

    def __iter__(self) -> Iterator[Any]:
        self._follow(between_passes=True, by_content=True)
        yield from super().__iter__()

    def _run(self, which: Pass, count: int, at: Position | None = None) -> Iterator[Any]:
        """What was prepared ahead of a change is dropped, and the pass goes on from its step."""
        seeds, step, tries = self._request.count, which.first_step, 0
        while count:
            request = self._request
            if request.count != seeds:
                raise InputError(
                    f"the {seeds} seeds became {request.count} within an epoch. Resize them only "
                    "between epochs."
                )
            batches: Any = super()._run(replace(which, first_step=step), count, at)
            try:
                with closing(batches):
                    while count and self._request is request:
                        yield next(batches)
                        count, step, tries = count - 1, step + 1, 0
                        if count:
                            self._follow()
            except StaleError as stale:
                if (tries := tries + 1) == _MOST_TRIES:
                    raise InputError(
                        f"{stale}: changed each time that a batch was sampled. Write to it only "
                        "between batches."
                    ) from None
                self._catch_up(stale)

    def _catch_up(self, stale: StaleError) -> None:
        if isinstance(stale, StaleEdgesError):
            graph, present = self._graph, self._graph.present()
            owners: list[Owner] = [*graph.node_types, *graph.relations]
            if not all(present.has(of) and present.count(of) == graph.count(of) for of in owners):
                raise InputError(
                    "edge_index was written to, and the nodes or edges have changed in number. "
                    "Make a new loader."
                ) from None
            self.graph = Graph(present)
        self._follow(by_content=True)

    def _assemble(self, raw: list[Raw]) -> Batch:
        batch, layout = super()._assemble(raw), self._layout
        takers, probes = self._takers.get(self._find_takers), self._request.probes
        if not (takers or probes):
            return batch
        ids = {key: data for key, _, _, data in raw}
        for key, rows, take in takers:
            group, field = key.split("/", 1)
            chosen, fields = ids[rows].view(np.int64), fields_of(batch, layout.owner_of(group))
            if field == "edge_label" and group[0] == "s" and layout.negatives:
                shift = layout.seeds[int(group[1:])].shift_labels
                take = partial(_take_with_negatives, take, len(fields[field]), shift)
            make = partial(take, chosen)
            if self._options.fold and group[0] != "s":
                members = Members.of(ids, group, self._options.fold)
                make = partial(members.fold, take, f"column {field!r}")
            # A sender assembles a batch ahead, on a thread that must not read the user's memory.
            fields[field] = make() if self._sender is None else Pending(make)
        if probes:
            # They wait for the consumer as rows do, behind a field that every batch has.
            fields = fields_of(batch, layout.seeds[0].of)
            own = fields["input_id"]
            probed = partial(
                probe_all, probes, ids, own.take if isinstance(own, Pending) else lambda: own
            )
            fields["input_id"] = probed() if self._sender is None else Pending(probed)
        return batch

    def _find_takers(self) -> list[tuple[str, str, Cutter]]:
        """For each field that Python fills: its key, that of its ids, and what gives its rows."""
        engine, request = self._graph.store.engine, self._request
        if not request.taken:
            return request.cuts
        copier = _core.Copier(engine.threads, engine.memory_bytes)
        taken = []
        for of in request.taken:
            array: Any = of.column.source
            take: Cutter = partial(_take, array, copier, self._taken)
            if of.key.endswith("/edge_label"):
                take = partial(_take_labels, array, take)
            taken.append((of.key, of.rows, take))
        return [*taken, *request.cuts]

    def stats(self) -> dict[str, Any]:
        self._follow()
        found = super().stats()
        if self._taken["rows"]:
            found["rows"] += self._taken["rows"]
            found["hit_rate"] = 1 - found["misses"] / found["rows"]
        return found

    stats.__doc__ = Passes.stats.__doc__

    def _own_sampler(self) -> Any:
        own = self._batch_sampler if self._sampler is None else self._sampler
        return range(self._request.count) if own is None else own

    def __getstate__(self) -> dict[str, Any]:
        self._follow(by_content=True)
        return {**self.__dict__, "_request": None, "_bound_to": None, "_seed_watches": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(state["_hints"], dict):  # as the first release pickled them
            self._hints = Hints(**state["_hints"])
        self._watch_seeds()
        self._bind()

    def _batches(self) -> int:
        if self._batch_sampler is not None:
            return len(self._batch_sampler)  # type: ignore[arg-type]
        count = self._request.count if self._sampler is None else len(self._sampler)  # type: ignore[arg-type]
        return self._batches_of(count)

    def _batches_of(self, seeds: int) -> int:
        size = int(self._options.batch_size)
        return seeds // size if self._options.drop_last else -(-seeds // size)

    def _positions(self, values: Any) -> np.ndarray:
        return positions_of(values, self._request.count)

    def _order(self, epoch: int) -> tuple[None, Custom | None]:
        if self._batch_sampler is not None:
            batches = [self._positions(batch) for batch in self._batch_sampler]
            ends = np.cumsum([len(batch) for batch in batches], dtype=np.int64)
            return None, (np.concatenate([np.empty(0, np.int64), *batches]), ends)
        if self._sampler is None:
            return None, None
        positions = self._positions(self._sampler)
        ends = np.arange(1, self._batches_of(len(positions)) + 1) * int(self._options.batch_size)
        return None, (positions, np.minimum(ends, len(positions)))

    def __call__(self, positions: Any) -> Any:
        """One freshly sampled batch, apart from any epoch.

        Args:
            positions: which seeds to take, by their places among the loader's.

        Example:
            >>> loader = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> loader([3]).n_id
            array([3, 2])
        """
        self._follow(between_passes=True)
        chosen = self._positions(positions)
        self._calls += 1
        order = ([CALLED_FROM + self._calls], (chosen, np.array([len(chosen)])))
        return next(self._run(self._pass(0, order, _OF_A_CALL), 1))

    def check_fold(self, forward: Callable[[Any], Any]) -> float:
        """Compare a model's outputs on one batch, plain and folded. The loader stays as it is.

        Args:
            forward: gives the seeds' outputs for a batch, without dropout.

        Returns:
            The largest difference. If rounding cannot explain it, an error says what may.

        Example:
            >>> def forward(batch):  # the sum of the seed's neighbours
            ...     sources, destinations = batch.edge_index
            ...     return batch.x[sources[destinations == 0]].sum(0)
            >>> graphspool.Loader("papers.gs", [2], nodes=[0], fold="sum").check_fold(forward)
            0.0
        """
        self._follow(between_passes=True)
        options, count = self._options, self._request.count
        if options.fold is None:
            raise InputError("this loader does not fold. Give it fold='mean', 'sum' or 'max'.")
        if not count:
            raise InputError("check_fold needs a batch, and there are no seeds. Give some.")
        size = min(int(options.batch_size), count)
        while True:
            try:
                plain = self._twin(None, size)
                break
            except BudgetError:
                # A budget that holds folded batches need not hold a plain one.
                if not (size := size // 2):
                    raise
        positions = np.arange(size) * count // size

        def batch(twin: Loader) -> Any:
            twin._calls = 0
            return twin(positions)

        batches = partial(batch, plain), partial(batch, self._twin(options.fold, size))
        folded = (of for of in self._request.lookups if of.rows.startswith("fold/"))
        dtypes = [dtype_name(of.column.dtype, of.key) for of in folded]
        return compare(forward, batches, options.fold, dtypes, options.layers)

    def _twin(self, fold: str | None, batch_size: int) -> "Loader":
        """A loader of the same samples, with statistics of its own."""
        twin = object.__new__(type(self))
        options = replace(self._options, fold=fold, batch_size=batch_size, drop_last=False)
        sender = self._sender and self._sender.without_tiers()
        vars(twin).update(vars(self), _options=options, _tier_bytes=0, _sender=sender)
        twin._watch_seeds()
        twin._bind()
        twin._engine()
        return twin

    def explain(self) -> str:
        """The plan, the split of the budget, and the predicted time for an epoch.

        It prepares what the first pass would, such as the hot rows.

        Example:
            >>> print(graphspool.Loader("papers.gs", [2]).explain())
            plan: direct: every row is in memory
            memory budget: ...
        """
        self._follow()
        which = self._pass(self._next.epoch, shard=self._sharding.shard())
        found = json.loads(self._engine().explain(which.for_engine()))
        return explain(found, {of.key: of.column.label for of in self._request.lookups})

    def spool(
        self,
        path: PathLike,
        epochs: int = 1,
        *,
        topology_only: bool = False,
        world_size: int = 1,
        max_size: Size | None = None,
    ) -> None:
        """Write epochs 0 to `epochs - 1` to a new spool, or resume an interrupted one.

        Resuming needs the same `seed`, budget and `max_size`; otherwise the spool starts afresh.

        Args:
            path: a new folder.
            epochs: how many to write.
            topology_only: keep only the subgraphs. A replay then takes its rows from the store.
            world_size: lay the batches out in a folder for each of so many ranks.
            max_size: make the spool fit this, by sharing rows among batches, which slows a replay.
                By default it shrinks only if the free space would not hold it.

        Example:
            >>> graphspool.Loader("papers.gs", [2], seed=0).spool("papers.spool", epochs=3)
            >>> graphspool.Spool("papers.spool").epochs
            3
        """
        self._follow(between_passes=True, by_content=True)
        epochs = whole_number(epochs, "epochs", 1, 2**31)
        # What can be told before any order is drawn. The engine has the exact count.
        own = self._batch_sampler if self._sampler is None else self._sampler
        batches = self._batches() if own is None or hasattr(own, "__len__") else 0
        if epochs * max(batches, 1) > MAX_SPOOL_EXTENTS:
            raise InputError(
                f"{path}: {epochs:,} epochs of {batches:,} batches are too many for one spool, "
                f"whose limit is {MAX_SPOOL_EXTENTS:,} batches. Spool fewer epochs."
            )
        orders = [self._order(epoch) for epoch in range(epochs)]
        counts = {self._batches() if custom is None else len(custom[1]) for _, custom in orders}
        if len(counts) > 1:
            raise InputError(f"a spool's epochs are equally long, but these have {counts} batches.")
        if whole_number(world_size, "world_size", 1) > max(1, *counts):
            raise InputError(
                f"{path}: an epoch has {max(counts)} batches, too few for {world_size} ranks. "
                "Lower the batch size or the world size."
            )
        layout = replace(self._layout, store=self._store_needed() if topology_only else None)
        options = {
            "path": str(absolute(path)),
            "epochs": epochs,
            "parts": int(world_size),
            "topology_only": bool(topology_only),
            "max_bytes": None if max_size is None else parse_size(max_size, "max_size"),
            "layout": layout.as_json(),
        }
        if lost := list(dict.fromkeys(key.split("/", 1)[1] for key, _, _ in self._request.cuts)):
            warn(f"{lost} are not arrays of numbers in memory, so the spool leaves them out.")
        if self._tier_bytes or self._request.taken:
            # Their files last as long as these do.
            lookups = frozen(self._request)
            engine = self._request.open(self._hints.for_engine(0), lookups)
        else:
            engine = self._engine()
        passes = [self._pass(epoch, order).for_engine() for epoch, order in enumerate(orders)]
        engine.spool(passes, json.dumps(options))

    def _store_needed(self) -> NeededStore | None:
        lookups = []
        for of in self._request.lookups:
            source = of.column.source
            if isinstance(source, ArrayEntry):
                lookups.append(StoredLookup(of.key, of.rows, of.space, source))
            elif of.space is not None or not isinstance(source, np.ndarray | LiveArray):
                raise InputError(
                    f"{of.column.label}: is in no store, so a replay could not fetch it. Import "
                    "the graph, or spool without topology_only."
                )
        store = self._graph.store
        return NeededStore(str(store.path), store.manifest.id, tuple(lookups)) if lookups else None
