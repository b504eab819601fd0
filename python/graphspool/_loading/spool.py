"""`Spool`: replaying batches that were written ahead."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _core
from .._base import (
    BudgetError,
    DamagedError,
    InputError,
    MissingError,
    OutOfRangeError,
    Owner,
    PathLike,
    Size,
    absolute,
    free_name,
    is_reserved,
    wrong_form,
)
from .._engine import (
    ArrayEntry,
    PerProcess,
    Settings,
    Space,
    SpoolSummary,
    StoredLookup,
    announce_scratch,
    damaged,
)
from .._graph import Graph, InnerColumn, InnerGraph, inner_graph
from .._importers import open_source
from .batch import Batch, Raw
from .identity import Identity
from .passes import Passes, sender_of
from .ranks import Sharding
from .request import Hints, Lookup


class Spool(Passes):
    """The batches of a spool, as `Loader` gave them.

    Each pass replays the next spooled epoch, and after the last it starts again. `spool[i]` is
    batch `i`, counting on through the epochs.

    Args:
        path: the folder that `loader.spool` or `graphspool spool` wrote.
        memory: the budget. With less than the spool was written under, a replay is slower.
        shuffle: take each epoch's batches in a new order. What is in a batch stays the same.
        seed: decides that order.
        scratch, scratch_size: as for `graphspool.open`.
        graph: for a topology-only spool, its store, if that has moved or is already open.
        plan: for a topology-only spool, as for `Loader`.
        shard, rank, world_size: as for `Loader`. Under the world size that the spool was written
            for, a rank reads only its own folder.
        device, dtype, device_memory: as for `Loader`.

    Example:
        >>> graphspool.Loader("papers.gs", [2], batch_size=2).spool("papers.spool", epochs=3)
        >>> [batch.n_id.tolist() for batch in graphspool.Spool("papers.spool")]
        [[0, 1, 3], [2, 3, 1]]
    """

    def __init__(
        self,
        path: PathLike,
        memory: Size | None = None,
        *,
        shuffle: bool = False,
        seed: int | None = None,
        scratch: PathLike | None = None,
        scratch_size: Size | None = None,
        graph: Graph | PathLike | None = None,
        plan: str | None = None,
        shard: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        device: Any = None,
        dtype: Any = None,
        device_memory: Size | None = None,
    ) -> None:
        super().__init__(
            seed, Sharding(shard, rank, world_size), sender_of(device, dtype, device_memory)
        )
        self._path, self._settings = absolute(path), Settings.of(memory, scratch, scratch_size)
        self._shuffle, self._hints = shuffle, Hints.of(plan, None)
        self._summary = SpoolSummary.of(_core.Spool(self._settings.engine(), self._path))
        self._layout = self._summary.layout
        #: How many epochs were spooled.
        self.epochs: int = self._summary.epochs
        self._graph = self._find_store(graph)
        used = self._settings if self._graph is None else inner_graph(self._graph).store.settings
        announce_scratch(used.scratch)
        self._opened: PerProcess[_core.Loader] = PerProcess()
        try:
            self._engine()
        except BudgetError as error:
            raise BudgetError(f"{self._path}: {error}") from None

    def _find_store(self, graph: Graph | PathLike | None) -> Graph | None:
        needed = self._layout.store
        if needed is None:
            if graph is not None or self._hints.plan is not None:
                raise InputError(f"{self._path}: holds its own rows. Leave graph= and plan= out.")
            return None
        if isinstance(graph, Graph) and self._settings != Settings.of():
            raise InputError(
                "an open graph has its own budget and scratch. Leave memory=, scratch= and "
                "scratch_size= out."
            )
        try:
            if not isinstance(graph, Graph):
                graph = open_source(needed.path if graph is None else graph, self._settings)
        except MissingError as error:
            raise MissingError(
                f"{self._path}: holds only subgraphs, and needs its store: {error} If it has "
                "moved, give its place as graph=."
            ) from None
        if (store := inner_graph(graph).store).manifest.id != needed.id:
            raise InputError(
                f"{self._path}: was sampled from another store than {store.path}. Give that "
                "one as graph=, or write the spool again."
            )
        self._check_lookups(inner_graph(graph), needed.lookups)
        return graph

    def _check_lookups(self, graph: InnerGraph, lookups: Sequence[StoredLookup]) -> None:
        """Each must fill a group's field from a column that the group's ids can index."""
        spaces: dict[str, Space | None] = {}
        arrays: set[tuple[Space | None, ArrayEntry]] = set()
        owners: list[Owner] = [*graph.node_types, *graph.relations]
        for owner in owners:
            letter, space = "n" if isinstance(owner, str) else "e", graph.space(owner)
            group = f"{letter}{graph.number(owner)}"
            for ids in (f"{group}/{letter}_id", f"fold/{group}/rows", f"fold/{group}/kept"):
                spaces[ids] = space
            columns = graph.entry(owner).columns.values()
            arrays.update((by, array) for array in columns for by in (space, None))
        for at, seeds in enumerate(self._layout.seeds):
            spaces[f"s{at}/input_id"] = None
            if graph.has(seeds.of):
                spaces[f"s{at}/rows"] = graph.space(seeds.of)
        for of in lookups:
            is_in_group = of.key.startswith(f"{of.rows.removeprefix('fold/').partition('/')[0]}/")
            if not (of.rows in spaces and is_in_group and of.space == spaces[of.rows]):
                raise damaged(self._path, f"the lookup of {of.key!r} does not fit the store")
            if (of.space, of.array) not in arrays:
                raise DamagedError(
                    f"{self._path}: the column behind {of.key!r} is not in {graph.store.path}, "
                    "or was replaced since. Write the spool again."
                )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(state["_summary"], dict):  # as the first release pickled it
            self._summary, self._hints = (
                SpoolSummary.parse(state["_summary"]),
                Hints(**state["_hints"]),
            )
            self._layout = self._summary.layout

    def _assemble(self, raw: list[Raw]) -> Batch:
        try:
            return super()._assemble(raw)
        except (LookupError, TypeError, ValueError) as error:
            raise damaged(self._path, f"a record does not fit the layout ({error!r})") from None

    def _same_spool(self) -> _core.Spool:
        """After a fork or a pickle it is opened again by its path, where another may be by now."""
        spool = _core.Spool(self._settings.engine(), self._path)
        if SpoolSummary.of(spool).id != self._summary.id:
            raise DamagedError(f"{self._path}: replaced since it was opened. Open it again.")
        return spool

    def _open(self) -> _core.Loader:
        if self._graph is None or (needed := self._layout.store) is None:
            return _core.Loader.replaying(self._same_spool(), self._tier_bytes)
        store, keys = inner_graph(self._graph).store, {of.key for of in needed.lookups}
        lookups = [
            Lookup(
                self._free(of.key, keys), of.rows, of.space, InnerColumn(store, of.array, of.key)
            )
            for of in needed.lookups
        ]
        fields = [lookup.for_engine() for lookup in lookups]
        hints = self._hints.for_engine(self._tier_bytes)
        try:
            return _core.Loader.refilling(store.core, self._path, fields, hints)
        finally:
            # The engine opens the path itself, and another spool may also be why it failed.
            self._same_spool()

    def _free(self, key: str, keys: set[str]) -> str:
        """Spools of the first release may look a column up under the name of a batch's field."""
        group, name = key.split("/", 1)
        if group[0] == "s" or not is_reserved(name, group[0] == "n", self._layout.typed):
            return key
        return free_name(key, keys)

    def _engine(self) -> _core.Loader:
        return self._opened.get(self._open)

    def _identity(self) -> Identity:
        return {"the spool's id": self._summary.id, "shuffle": bool(self._shuffle)}

    def _own_sampler(self) -> range:
        return range(self._batches())

    def _needs_seed(self) -> bool:
        return bool(self._shuffle)

    def _batches(self) -> int:
        return self._summary.batches

    def _order(self, epoch: int) -> tuple[list[int] | None, None]:
        if not self._shuffle:
            return None, None
        # Raw bits, since numpy does not promise that its shuffles stay the same.
        keys = np.random.PCG64([self.seed, epoch]).random_raw(self._batches())
        order, parts = np.arange(self._batches()), self._summary.parts
        # Each rank's batches stay among themselves, since a host may have only its own.
        for part in range(parts):
            order[part::parts] = order[part::parts][np.argsort(keys[part::parts], kind="stable")]
        return order.tolist(), None

    def __getitem__(self, index: int) -> Any:
        if not hasattr(index, "__index__"):
            raise wrong_form("a spool's index", index, "Give one batch's number, as in spool[0]")
        total, index = self.epochs * self._batches(), operator.index(index)
        if not -total <= index < total:
            raise OutOfRangeError(f"{self._path}: batch {index} is out of range: it has {total}.")
        epoch, index = divmod(index % total, self._batches())
        return next(self._run(self._pass(epoch, ([index], None)), 1))
