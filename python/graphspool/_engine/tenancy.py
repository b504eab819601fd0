"""Memory from the budget, for the jobs that numpy or torch does."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from .. import _core

#: Work this small is not worth a change to what other tenants hold.
_LEAST_BYTES = 256 << 10
#: With less, chunks are so small that handling them takes most of the time.
_LEAST_LASTING_BYTES = 4 << 20
#: Larger chunks are no faster.
_MOST_CHUNK_ROWS = 1 << 20


@contextmanager
def working_memory(engine: _core.Engine, least_bytes: int, useful_bytes: int) -> Iterator[int]:
    """How many bytes the block may use. Other tenants get them back at its end."""
    with closing(engine.tenant(least_bytes, useful_bytes)) as tenant:
        yield tenant.bytes


@contextmanager
def lasting_memory(engine: _core.Engine, useful_bytes: int) -> Iterator[int]:
    """The same for a pass over the whole graph, which leaves room for the loaders that are open."""
    least_bytes = min(_LEAST_LASTING_BYTES, engine.memory_bytes // 8, useful_bytes)
    with closing(engine.lasting_tenant(least_bytes, useful_bytes)) as tenant:
        yield tenant.bytes


def chunks(engine: _core.Engine, count: int, row_bytes: int) -> Iterator[slice]:
    """Cuts `count` rows, of which each takes `row_bytes` while it is worked on, to fit the budget.

    The memory is held until the iterator ends or is dropped. So use it in a `for` statement: a
    traceback would keep the iterator of a comprehension, and a notebook keeps the traceback.
    """
    if count * row_bytes <= _LEAST_BYTES:
        yield from [slice(0, count)] if count else []
        return
    # The other half is for the engine's readers, and for what the allocator keeps.
    useful_bytes = min(min(count, _MOST_CHUNK_ROWS) * row_bytes, engine.memory_bytes // 2)
    # It is never refused, so that a state can be saved under any budget that a pass runs in.
    with working_memory(engine, 0, useful_bytes) as size:
        step = max(1, max(size, _LEAST_BYTES) // row_bytes)
        for start in range(0, count, step):
            yield slice(start, min(start + step, count))
