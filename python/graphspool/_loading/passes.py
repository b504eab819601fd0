"""What every loader does with its epochs: iterating, sharding, resuming and counting."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base import InputError, Size, warn, whole_number
from .._engine import Layout
from .batch import Batch, Raw, assemble
from .identity import Identity, difference, digest
from .ranks import Shard, Sharding, alone, job

if TYPE_CHECKING:
    from .device import Sender

#: Positions among the seeds, and where each batch ends.
Custom = tuple[np.ndarray, np.ndarray]

#: The version of the states that are written, and those that are read.
STATE_VERSION = 1
STATE_VERSIONS_READ = range(1, STATE_VERSION + 1)


@dataclass(frozen=True)
class Pass:
    """Which batches the engine is to make."""

    seed: int
    epoch: int
    first_step: int
    shard: Shard
    #: The batches' indices, if they are not the usual ones in order.
    indices: list[int] | None
    custom: Custom | None

    def for_engine(self) -> tuple[str, Custom | None]:
        which = {"seed": self.seed, "epoch": self.epoch, "first_step": self.first_step}
        return json.dumps(
            {**which, "shard": vars(self.shard), "indices": self.indices}
        ), self.custom


def sender_of(device: Any, dtype: Any, device_memory: Size | None) -> "Sender | None":
    if device is None and dtype is None and device_memory is None:
        return None
    try:
        from .device import Sender
    except ImportError as error:
        raise InputError(f"device= and dtype= need torch: {error}. Install it.") from None
    return Sender(device, dtype, device_memory)


@dataclass
class Position:
    """How far this rank has come in an epoch."""

    epoch: int
    step: int = 0
    #: A digest of the batches, where a sampler gave them.
    order: str | None = None
    #: The world size that `step` was counted under.
    world: int | None = None


def _check_version(version: Any) -> None:
    if whole_number(version, "the state's version", 0) not in STATE_VERSIONS_READ:
        read = " to ".join(map(str, sorted({STATE_VERSIONS_READ[0], STATE_VERSIONS_READ[-1]})))
        remedy = (
            "Upgrade graphspool" if version > STATE_VERSION else "Use the release that saved it"
        )
        raise InputError(
            f"the state has version {version}, and this release reads version {read}. {remedy}."
        )


def _check_fit(saved: Mapping[str, Any], present: Mapping[str, Any]) -> None:
    if found := difference(saved, present):
        name, then, now = found
        raise InputError(
            f"the state does not fit this loader: {name} was {then} when it was saved, and is "
            f"{now} now. Make the loader as it was, or start an epoch afresh with set_epoch()."
        )


class EpochSetter:
    """Stands as `loader.sampler`, where Lightning and DDP scripts call `set_epoch`."""

    def __init__(self, loader: "Passes", own: Any) -> None:
        self._loader, self._own = loader, own

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
        for own in (self._own, getattr(self._own, "sampler", None)):
            if hasattr(own, "set_epoch"):
                own.set_epoch(epoch)  # type: ignore[union-attr]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._own)

    def __len__(self) -> int:
        return len(self._own)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._own, name)


class Passes(ABC):
    """Each pass is the next epoch. A batch is a function of the seed, the epoch and its index."""

    _layout: Layout
    #: Lightning reads it from whatever has a `sampler`, which stands for both here.
    batch_sampler = None

    def __init__(self, seed: int | None, sharding: Sharding, sender: "Sender | None") -> None:
        self._sender, self._tier_bytes = sender, sender.tier_bytes if sender else 0
        #: A seed that the user did not give yields to rank 0's, and to a loaded state's.
        self._seed_is_drawn, self._seed_is_loaded = seed is None, False
        drawn = self._draw_seed() if seed is None else seed
        self.seed = whole_number(drawn, "seed", -(2**63), 2**64 - 1) % 2**64
        self._sharding, self._warned = sharding, False
        #: Where the next pass starts, and where the latest one stands if it is unfinished.
        self._next = Position(0)
        self._unfinished: Position | None = None

    def _draw_seed(self) -> int:
        return secrets.randbits(63)

    @abstractmethod
    def _identity(self) -> Identity:
        """What must be equal between ranks, and between a saved state and this loader."""

    @abstractmethod
    def _own_sampler(self) -> Any:
        """The user's sampler, or the range that stands for one."""

    @abstractmethod
    def _engine(self) -> _core.Loader:
        """The engine's loader for this process."""

    @abstractmethod
    def _batches(self) -> int:
        """The number in an epoch, over all ranks."""

    def _order(self, epoch: int) -> tuple[list[int] | None, Custom | None]:
        """The batches of `epoch`, if they are not all of the usual ones in order."""
        return None, None

    def _assemble(self, raw: list[Raw]) -> Batch:
        return assemble(self._layout, raw)

    def _deliver(self, batch: Batch) -> Any:
        return batch

    def __len__(self) -> int:
        """The steps of this rank in a whole epoch, also when a pass resumes within one."""
        return self._sharding.steps(self._batches())

    @property
    def sampler(self) -> Any:
        """Has `set_epoch`, as a DataLoader's `DistributedSampler` does."""
        return EpochSetter(self, self._own_sampler())

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A state that was loaded for it stays in force.

        Args:
            epoch: its number, from 0.

        Example:
            >>> loader = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> loader.set_epoch(5)
            >>> loader.state_dict()["epoch"]
            5
        """
        if whole_number(epoch, "epoch", 0, 2**31) != self._next.epoch:
            self._next = Position(int(epoch))
        self._unfinished = None

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch that was delivered. One rank's state serves them all.

        Example:
            >>> loader = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> batch = next(iter(loader))
            >>> state = loader.state_dict()
            >>> state["epoch"], state["step"]
            (0, 1)
        """
        at = self._unfinished or self._next
        return {
            "version": STATE_VERSION,
            "seed": self.seed,
            "epoch": at.epoch,
            "step": at.step,
            "order": at.order,
            "world_size": at.world or self._sharding.place().world,
            "request": dict(self._identity()),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from `state`, with the rest of its epoch.

        Args:
            state: what `state_dict()` returned, for a loader with the same arguments.

        Example:
            >>> loader = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> first = next(iter(loader))
            >>> resumed = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [int(batch.n_id[0]) for batch in resumed]
            [1, 2, 3]
        """
        own = self.state_dict()
        if not (isinstance(state, Mapping) and "version" in state):
            raise InputError("this is not a loader's state. Give what state_dict() returned.")
        _check_version(state["version"])
        if lacking := [name for name in own if name not in state]:
            raise InputError(f"the state lacks {lacking}. Give all that state_dict() returned.")
        if not isinstance(state["request"], Mapping):
            raise InputError("the state's request is no dict. Give what state_dict() returned.")
        seed = whole_number(state["seed"], "the state's seed", 0, 2**64 - 1)
        epoch = whole_number(state["epoch"], "the state's epoch", 0, 2**31)
        step = whole_number(state["step"], "the state's step", 0)
        world = whole_number(state["world_size"], "the state's world_size", 1)
        _check_fit(state["request"], own["request"])
        _check_fit({"seed": seed}, {"seed": seed if self._seed_is_drawn else self.seed})
        # Until the process group exists the world is not known, so the pass checks it again.
        now = self._sharding.place().world
        if step and (now > 1 or self._sharding.given or not self._sharding.mode):
            _check_fit({"world_size": world}, {"world_size": now})
        self.seed, self._seed_is_loaded, self._unfinished = seed, True, None
        self._next = Position(epoch, step, state["order"], world if step else None)

    def _pass(
        self,
        epoch: int,
        order: tuple[list[int] | None, Custom | None] = (None, None),
        shard: Shard | None = None,
        first_step: int = 0,
    ) -> Pass:
        return Pass(self.seed, epoch, first_step, shard or alone(), *order)

    def __iter__(self) -> Iterator[Any]:
        # Nothing happens before the first `next()`, since Lightning sets the epoch after `iter()`.
        start = self._next
        order = self._order(start.epoch)
        batches = self._batches() if order[1] is None else len(order[1][1])
        listed = None if order[1] is None else digest(order[1])
        at = Position(start.epoch, start.step, listed, self._sharding.place().world)
        if start.step:
            names = ("world_size", "the checksum of the sampler's order")
            saved, present = (
                dict(zip(names, (of.world, of.order), strict=True)) for of in (start, at)
            )
            _check_fit(saved, present)
        if self._join_ranks(at, batches) and order[1] is None:
            order = self._order(at.epoch)
        self._next, self._unfinished = Position(at.epoch + 1), at
        steps = self._sharding.steps(batches)
        try:
            if at.step < steps:
                which = self._pass(at.epoch, order, self._sharding.shard(), at.step)
                yield from self._run(which, steps - at.step, at)
        finally:
            if at.step >= steps and self._unfinished is at:
                self._unfinished = None

    def _needs_seed(self) -> bool:
        """Whether the batches depend on the seed."""
        return True

    def _join_ranks(self, at: Position, batches: int) -> bool:
        """Make sure that all ranks are dividing the same epoch. Returns if the seed changed."""
        sharding, seed = self._sharding, self.seed
        if sharding.can_meet():
            self._meet(at, batches)
        elif sharding.place().world > 1 and self._seed_is_drawn and not self._seed_is_loaded:
            if self._needs_seed():
                raise InputError(
                    "the ranks need the same seed, and there is no process group to share one. "
                    "Give seed=, or call torch.distributed.init_process_group() before iterating."
                )
        elif not (sharding.mode or sharding.given or self._warned) and job().world > 1:
            self._warned = True
            if not hasattr(self._own_sampler(), "num_replicas"):
                warn(
                    f"this loader is not sharded, so each of the {job().world} ranks goes through "
                    "all the seeds that it was given. Give shard='even' for training or "
                    "shard='exact' for evaluation. If you split the seeds yourself, say so with "
                    "rank=0, world_size=1."
                )
        return self.seed != seed

    def _meet(self, at: Position, batches: int) -> None:
        mode = self._sharding.mode
        same = {
            **self._identity(),
            "shard": mode,
            "epoch": at.epoch,
            # An exact shard may end a step before the others.
            "step": at.step if mode == "even" else None,
            "the checksum of the sampler's order": at.order,
        }
        own = {"same": same, "seed": self.seed, "drawn": self._seed_is_drawn}
        meeting = self._sharding.meet(own, batches)
        for rank, theirs in enumerate(meeting.heard):
            first = meeting.heard[0]
            seed = first["seed"] if theirs["drawn"] else theirs["seed"]
            pair = {**first["same"], "seed": first["seed"]}, {**theirs["same"], "seed": seed}
            if found := difference(*pair):
                meeting.part()
                raise InputError(
                    f"the ranks' loaders differ: {found[0]} is {found[1]} on rank 0 and {found[2]} "
                    f"on rank {rank}. With shard=, give every rank the same request and all the "
                    "seeds, and the loader divides them."
                )
        if meeting.heard:
            self.seed = meeting.heard[0]["seed"]

    def _run(self, which: Pass, count: int, at: Position | None = None) -> Iterator[Any]:
        engine = self._engine()
        running = engine.start(which.for_engine())

        def receive() -> list[Raw]:
            raw: list[Raw] | None = running.next()
            assert raw is not None, "the engine and the loader agree on an epoch's length"
            return raw

        batches: Generator[Batch, None, None]
        if self._sender is None:
            batches = (self._assemble(receive()) for _ in range(count))
        else:
            stages = (receive, self._assemble, running.close)
            batches = self._sender.send_all(engine, self._layout, *stages, count)

        def take(is_last: bool) -> Any:
            batch = next(batches)
            if is_last:
                # A consumer that stops at `len()` must not leave the pipeline waiting.
                batches.close()
                running.close()
            batch = self._deliver(batch)
            if at is not None:
                at.step += 1
            return batch

        try:
            for step in range(count):
                # No name here holds the batch, or its buffers could not be reused.
                yield take(step + 1 == count)
        finally:
            batches.close()
            running.close()

    def stats(self) -> dict[str, Any]:
        """Totals over the batches delivered so far.

        `hit_rate` is the share of rows that were in memory. `wait_s` is the time that the consumer
        waited, and `wait_by_stage_s` splits it by what the awaited batch was doing.

        With `device=`, `device_rows` came from the tier and `sent_bytes` were copied. The stages
        are then what the sending thread waited for, a batch ahead of the consumer.

        Example:
            >>> loader = graphspool.Loader("papers.gs", [2], batch_size=1, seed=0)
            >>> batches = list(loader)
            >>> loader.stats()["batches"]
            4
        """
        found = json.loads(self._engine().stats())
        waits = found.pop("wait")
        found["wait_s"] = sum(waits.values())
        if sender := self._sender:
            found.update({name: sender.totals[name] for name in ("device_rows", "sent_bytes")})
            found["rows"] += found["device_rows"]
            found["wait_s"] = waits["prepare"] + sender.wait_s
        rows = found["rows"]
        rate = 1 - found["misses"] / rows if rows else 1.0
        return {**found, "hit_rate": rate, "wait_by_stage_s": waits}
