"""The settings of an engine."""

import json
import numbers
from dataclasses import asdict, dataclass
from typing import Any

from .. import _core
from .._base import (
    BudgetError,
    InputError,
    PathLike,
    Size,
    absolute,
    memory_remedy,
    one_of,
    parse_size,
    slurm,
    whole_number,
)
from .scratch import default_scratch

#: Where a `ulimit` cuts the budget to less, even threads' stacks and small lists may not fit.
_LEAST_CAPPED_BYTES = 20 << 20


@dataclass(frozen=True)
class Settings:
    memory_bytes: int | None
    scratch: str
    scratch_bytes: int | None
    threads: int | None
    io: str
    hot_fraction: float | None
    #: The rest are for tests and benchmarks.
    slow_disk: dict[str, Any] | None
    paged_topology: bool | None
    system_root: str | None

    @classmethod
    def of(
        cls,
        memory: Size | None = None,
        scratch: PathLike | None = None,
        scratch_size: Size | None = None,
        threads: int | None = None,
        io: str = "auto",
        hot_fraction: float | None = None,
        slow_disk: dict[str, Any] | None = None,
        paged_topology: bool | None = None,
        system_root: str | None = None,
    ) -> "Settings":
        share = 0 if hot_fraction is None else hot_fraction
        if not (isinstance(share, numbers.Real) and 0 <= float(share) <= 1):
            raise InputError(f"hot_fraction must lie from 0 to 1, not {hot_fraction!r}.")
        return cls(
            None if memory is None else parse_size(memory),
            str(absolute(default_scratch() if scratch is None else scratch, "scratch")),
            None if scratch_size is None else parse_size(scratch_size, "scratch_size"),
            None if threads is None else whole_number(threads, "threads", 1, 1024),
            one_of(io, "io", ["auto", "pread", "buffered"]),
            None if hot_fraction is None else float(hot_fraction),
            slow_disk,
            paged_topology,
            system_root,
        )

    def engine(self) -> _core.Engine:
        engine = _core.Engine(json.dumps(asdict(self) | {"host_cores": slurm.host_cores()}))
        wanted = _LEAST_CAPPED_BYTES if self.memory_bytes is None else self.memory_bytes
        if engine.memory_bytes < min(wanted, _LEAST_CAPPED_BYTES):
            raise BudgetError(f"there is too little memory left to work in. {memory_remedy()}")
        return engine
