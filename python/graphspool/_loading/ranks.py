"""Which rank this process is, and the meeting of a job's ranks at the start of a sharded pass."""

import itertools
import json
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .._base import Error, InputError, bar, one_of, slurm, whole_number
from .._engine import PerProcess
from .attempts import Attempt

#: A rank that leaves with an error first gives the others this long to find it too.
PARTING_S = 5.0

_attempt: PerProcess[Attempt] = PerProcess()
_numbers = itertools.count()
#: The ranks that meetings have found on this host, by world size.
_neighbours: dict[int, set[int]] = {}


@dataclass(frozen=True)
class Place:
    rank: int
    world: int


@dataclass(frozen=True)
class Shard:
    """A rank's part of a pass and of its host's budget, as the engine is told them."""

    rank: int
    world: int
    even: bool
    local_rank: int
    local_ranks: int


def _group() -> Any:
    """`torch.distributed`, if its default group exists."""
    dist = sys.modules.get("torch.distributed")
    return dist if dist is not None and dist.is_available() and dist.is_initialized() else None


def close_group() -> None:
    """Lightning leaves gloo's threads running, and one that outlives Python aborts the process."""
    if dist := _group():
        dist.destroy_process_group()


def _variable(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def job() -> Place:
    """This process in its job. Without a group, only a launcher that tells every rank counts:
    Lightning's first process learns nothing before its group exists."""
    if dist := _group():
        return Place(dist.get_rank(), dist.get_world_size())
    rank, world = _variable("RANK"), _variable("WORLD_SIZE")
    return Place(0, 1) if rank is None or world is None or rank >= world else Place(rank, world)


def local_ranks() -> int:
    """How many of the job's processes share this host, and so its budget and cores."""
    if told := _variable("LOCAL_WORLD_SIZE"):
        return told
    world = job().world
    if world == 1:
        return 1
    if (step := slurm.step()) and step.tasks == world:
        return step.local_tasks
    if world in _neighbours:
        return len(_neighbours[world])
    torch = sys.modules.get("torch")
    gpus = torch.cuda.device_count() if torch is not None and torch.cuda.is_initialized() else 0
    return min(world, gpus or world)


def _local_rank(place: Place, ranks: int) -> int:
    """Where hosts have unequal numbers of ranks, only the launcher knows it."""
    told = None
    if _variable("LOCAL_WORLD_SIZE"):
        told = _variable("LOCAL_RANK")
    elif (step := slurm.step()) and step.tasks == place.world:
        told = step.local_rank
    if told is not None and place == job() and told < ranks and told <= place.rank:
        return told
    return place.rank % ranks


def alone() -> Shard:
    """The engine's shard for a pass that is this process's own, in a budget that is the host's."""
    return Shard(0, 1, False, 0, local_ranks())


class Sharding:
    """A loader's `shard`, `rank` and `world_size`. What is not given is found at each use, since
    loaders are often made before the process group."""

    def __init__(self, shard: str | None, rank: int | None, world_size: int | None) -> None:
        self.mode: str | None = one_of(shard, "shard", [None, "even", "exact"])
        self.given: Place | None = None
        if (rank is None) != (world_size is None):
            raise InputError("give both rank= and world_size=, or neither.")
        if world_size is not None:
            world = whole_number(world_size, "world_size", 1, 2**31)
            self.given = Place(whole_number(rank, "rank", 0, world - 1), world)
            if self.mode is None and world > 1:
                raise InputError("rank= and world_size= need shard='even' or shard='exact'.")
        self._enrol()

    def _enrol(self) -> None:
        """Ranks know each other's loaders by the order in which they were made."""
        shared = self.mode is not None and self.given != Place(0, 1)
        self._number, self._meetings = next(_numbers) if shared else None, 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._enrol()

    def place(self) -> Place:
        return self.given or (job() if self.mode else Place(0, 1))

    def steps(self, batches: int) -> int:
        """How many of an epoch's `batches` this rank takes."""
        place = self.place()
        before = 0 if self.mode == "even" else place.rank
        return max(0, -(-(batches - before) // place.world))

    def shard(self) -> Shard:
        place, ranks = self.place(), local_ranks()
        return Shard(place.rank, place.world, self.mode == "even", _local_rank(place, ranks), ranks)

    def can_meet(self) -> bool:
        return self.place().world > 1 and _group() is not None and self.place() == job()

    def meet(self, own: dict[str, Any], batches: int) -> "Meeting":
        """Tell the other ranks about this pass, and hear from each one that has a batch in it.

        It goes through the group's store and is no collective: those cannot be given up on, and
        Lightning does not iterate on a rank without batches.
        """
        place = self.place()
        self._meetings += 1
        awaited = place.world if self.mode == "even" else min(place.world, batches)
        meeting = Meeting(f"{self._number}/{self._meetings}", place)
        try:
            meeting.attend(own, sorted({0, *range(awaited)}) if self.steps(batches) else [])
        except RuntimeError as error:
            raise Error(f"rank {place.rank} lost touch with the other ranks: {error}") from None
        return meeting


class Meeting:
    def __init__(self, name: str, place: Place) -> None:
        self._name, self._place = name, place
        self._store = _group().distributed_c10d._get_default_store()
        #: What each rank said, in the order of the ranks.
        self.heard: list[dict[str, Any]] = []

    def attend(self, own: dict[str, Any], awaited: list[int]) -> None:
        host = [socket.gethostname(), os.environ.get("NODE_RANK")]
        attempt, store, own_rank = _attempt.get(Attempt), self._store, self._place.rank
        if not attempt.ask(store, own_rank):
            if not awaited:  # it has no batch, so no one waits for it either
                return
            self._wait([0], lambda _: attempt.ask(store, own_rank))
        self._name = f"graphspool/{attempt.name}/{self._name}"
        store.set(f"{self._name}/{own_rank}", json.dumps([host, own]))
        keys = {rank: f"{self._name}/{rank}" for rank in awaited}

        def has_come(rank: int) -> bool:
            attempt.answer(store, rank)
            return store.check([keys[rank]])

        self._wait(awaited, has_come)
        attempt.informed.update(awaited)
        said = [json.loads(self._store.get(key)) for key in keys.values()]
        self.heard = [theirs for _, theirs in said]
        if here := {rank for rank, (where, _) in enumerate(said) if where == host}:
            _neighbours.setdefault(self._place.world, set()).update(here)

    def _wait(self, ranks: list[int], has_come: Callable[[int], bool]) -> None:
        limit_s, started = self._store.timeout / timedelta(seconds=1), time.monotonic()
        with bar("waiting for the other ranks", total := len(ranks), "ranks") as shown:
            while ranks := [rank for rank in ranks if not has_come(rank)]:
                waited_s = time.monotonic() - started
                if waited_s > limit_s:
                    raise Error(
                        f"rank {self._place.rank} waited {waited_s:.0f} s for ranks {ranks} "
                        "to start this pass. Every rank must make the same sharded loaders in the "
                        "same order, and start each of their passes. For work on one rank, give "
                        "its loader rank=0, world_size=1."
                    )
                shown.update(total - len(ranks) - shown.n)
                time.sleep(min(0.1, 0.001 + waited_s / 10))

    def part(self) -> None:
        """Wait briefly for the others to have heard too, since the store may end with us."""
        deadline = time.monotonic() + PARTING_S
        with suppress(RuntimeError):
            parted = self._store.add(f"{self._name}/parted", 1)
            while parted < len(self.heard) and time.monotonic() < deadline:
                time.sleep(0.01)
                parted = self._store.add(f"{self._name}/parted", 0)
