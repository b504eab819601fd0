"""What every loader does with its epochs: iterating, sharding and counting."""

import json
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _core
from ._batch import Batch, Raw, assemble
from ._engine import one_of, whole_number

#: Positions among the seeds, and where each batch ends.
Custom = tuple[np.ndarray, np.ndarray]
Pass = tuple[str, Custom | None]

ALONE = {"rank": 0, "world": 1, "even": False, "local_rank": 0, "local_ranks": 1}


def hints_of(plan: str | None, epochs: int | None) -> dict[str, Any]:
    return {
        "plan": one_of(plan, "plan", [None, "direct", "sweep"]),
        "epochs": None if epochs is None else whole_number(epochs, "epochs", 1, 2**31),
    }


class Passes(ABC):
    """Each pass is the next epoch. A batch is a function of the seed, the epoch and its index."""

    _layout: dict[str, Any]

    def __init__(self, seed: int | None) -> None:
        drawn = secrets.randbits(63) if seed is None else seed
        self.seed = whole_number(drawn, "seed", -(2**63), 2**64 - 1) % 2**64
        self._next_epoch = 0

    @abstractmethod
    def _engine(self) -> _core.Loader:
        """The engine's loader for this process."""

    @abstractmethod
    def _batches(self) -> int:
        """The number in an epoch, over all ranks."""

    def _order(self, epoch: int) -> tuple[list[int] | None, Custom | None]:
        """The batches of `epoch`, if they are not all of the usual ones in order."""
        return None, None

    def _deliver(self, batch: Batch) -> Any:
        return batch

    def __len__(self) -> int:
        return self._batches()

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch."""
        self._next_epoch = whole_number(epoch, "epoch", 0, 2**31)

    def _pass(
        self,
        epoch: int,
        order: tuple[list[int] | None, Custom | None] = (None, None),
        shard: dict[str, Any] = ALONE,
        first_step: int = 0,
    ) -> Pass:
        which = {"seed": self.seed, "epoch": epoch, "first_step": first_step, "shard": shard}
        return json.dumps({**which, "indices": order[0]}), order[1]

    def __iter__(self) -> Iterator[Any]:
        # Nothing happens before the first `next()`, since Lightning sets the epoch after `iter()`.
        epoch = self._next_epoch
        self._next_epoch += 1
        order = self._order(epoch)
        count = self._batches() if order[1] is None else len(order[1][1])
        if count:
            yield from self._run(self._pass(epoch, order), count)

    def _run(self, which: Pass, count: int) -> Iterator[Any]:
        running = self._engine().start(which)

        def take(is_last: bool) -> Any:
            raw: list[Raw] | None = running.next()
            assert raw is not None, "the engine and the loader agree on an epoch's length"
            if is_last:
                # A consumer that stops at `len()` must not leave the pipeline waiting.
                running.close()
            return self._deliver(assemble(self._layout, raw))

        try:
            for step in range(count):
                # No name here holds the batch, or its buffers could not be reused.
                yield take(step + 1 == count)
        finally:
            running.close()

    def stats(self) -> dict[str, Any]:
        """Totals over the batches delivered so far.

        `hit_rate` is the share of rows that were in memory. `wait_s` is the time that the consumer
        waited, and `wait_by_stage_s` splits it by what the awaited batch was doing.
        """
        found = json.loads(self._engine().stats())
        waits, rows = found.pop("wait"), found["rows"]
        rate = 1 - found["misses"] / rows if rows else 1.0
        return {**found, "hit_rate": rate, "wait_s": sum(waits.values()), "wait_by_stage_s": waits}
