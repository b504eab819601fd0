"""Checks of what one batch was sampled from, against the user's arrays as they are now.

A write through numpy leaves no stamp, and a large array takes too long to read for every batch.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from .._arrays import LiveArray, bytes_of, read_rows
from .._base import to_numbers
from .._graph import InnerColumn
from .folding import Members

#: The bytes of the engine's arrays of a batch, by their keys.
Arrays = Mapping[str, np.ndarray]
#: Raises `StaleError` if the batch was sampled from values that have changed since.
Probe = Callable[[Arrays], None]


class StaleError(Exception):
    """Its message says what has changed. The loader catches it, and samples the batch again."""


class StaleEdgesError(StaleError):
    """The graph's own copy of the edges is out of date."""


def probe_all(probes: Iterable[Probe], arrays: Arrays, result: Callable[[], object]) -> object:
    for probe in probes:
        probe(arrays)
    return result()


def probe_seeds(seeds: LiveArray, group: str, arrays: Arrays) -> None:
    present = to_numbers(seeds.read(arrays[f"{group}/input_id"].view(np.int64)))
    if (present.reshape(-1) != arrays[f"{group}/rows"].view(np.int64)).any():
        raise StaleError("the seeds")


def probe_copy(column: InnerColumn, key: str, arrays: Arrays) -> None:
    """Compare the engine's copy of `column`, at the ids that `key` names."""
    ids = arrays[key].view(np.int64)
    present = column[ids]
    copied = read_rows(column.table(), ids, np.empty_like(present))
    if not np.array_equal(bytes_of(present), bytes_of(copied)):
        raise StaleError(column.label)


def probe_sources(sources: LiveArray, keys: tuple[str, str], rows: int, arrays: Arrays) -> None:
    """`keys` are the groups of a relation and of its sources.

    A source may be in the first `rows` rows of `edge_index`: both, where edges are turned round.
    """
    edges, nodes = keys
    local = arrays[f"{edges}/edge_index"].view(np.int64).reshape(2, -1)[:rows]
    present = to_numbers(sources.read(arrays[f"{edges}/e_id"].view(np.int64)))
    if not (arrays[f"{nodes}/n_id"].view(np.int64)[local] == present).any(0).all():
        raise StaleEdgesError("edge_index")


def probe_folded_sources(
    sources: LiveArray, keys: tuple[str, str], reduction: str, arrays: Arrays
) -> None:
    """As `probe_sources`. One relation's stand-ins, and so their members, lie together."""
    edges, nodes = (Members.of(arrays, group, reduction) for group in keys)
    local = arrays[f"{keys[0]}/edge_index"].view(np.int64).reshape(2, -1)[0]
    before = local[edges.kept] - nodes.kept if len(edges.sizes) else 0
    members = nodes.ids[nodes.kept + nodes.sizes[:before].sum() :][: edges.sizes.sum()]
    sampled = np.concatenate([nodes.ids[local[: edges.kept]], members])
    if (sampled != to_numbers(sources.read(edges.ids))).any():
        raise StaleEdgesError("edge_index")
