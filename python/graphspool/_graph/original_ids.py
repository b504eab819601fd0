"""The ids that nodes had in their tables, and the way between those and node numbers."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._arrays import read_rows
from .._base import InputError, OutOfRangeError, is_tensor, to_numpy, wrong_form
from .._engine import NodeEntry
from .store import Store

#: A node type's extras: its ids in UTF-8, where each starts, and the nodes sorted by their ids'
#: lengths and then bytes.
TEXT, OFFSETS, ORDER = "original_id_text", "original_id_offsets", "original_id_order"
#: The manifest's attribute that gives each node type's kind of id: "int64", "uint64" or "str".
KIND = "original_ids"
#: The most ids, and about the most bytes of them, that are worked on at once.
_CHUNK, _CHUNK_BYTES = 1 << 14, 1 << 18
#: Reading this much in order costs about as much as one scattered read.
_READ_BYTES = 8 << 10
_NO_FLOATS = "original ids are integers or strings. Floats may have been rounded: give integers."


class OriginalIds:
    def __init__(self, store: Store, nodes: NodeEntry) -> None:
        if nodes.id_kind is None:
            raise InputError(
                f"{store.path}: has no original ids, since it was not imported from tables. "
                "Its node ids are the positions in its source."
            )

        self._core, self._count = store.core, nodes.count
        self._arrays = {name: nodes.extras[name] for name in (TEXT, OFFSETS, ORDER)}
        self._tables = {name: store.table(of, name) for name, of in self._arrays.items()}
        self._held: list[object] = []
        for table in self._tables.values():
            self._core.add_checksums(table)
        self.kind = nodes.id_kind

    def _expect(self, reads: int, *names: str) -> None:
        """Hold these arrays in memory, if that is cheaper than so many reads of each and fits."""
        size = sum(self._arrays[name].file_bytes for name in names)
        if size <= min(reads * len(names) * _READ_BYTES, self._core.engine.memory_bytes // 2):
            self._held += [self._core.hold(self._tables[name]) for name in names]

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        found = read_rows(self._tables[name], rows, np.empty(len(rows), self._arrays[name].dtype))
        return found if name == TEXT else found.astype(np.int64)

    def _places(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the id of each starts in the text, and its length."""
        starts, stops = self._read(OFFSETS, np.concatenate([nodes, nodes + 1])).reshape(2, -1)
        return starts, stops - starts

    def _texts(self, nodes: np.ndarray) -> Iterator[list[str]]:
        for at in range(0, len(nodes), _CHUNK):
            starts, lengths = self._places(nodes[at : at + _CHUNK])
            for part in _parts(lengths):
                text = self._read(TEXT, _positions(starts[part], lengths[part])).tobytes()
                ends = [0, *lengths[part].cumsum().tolist()]
                yield [text[start:stop].decode() for start, stop in pairwise(ends)]

    def originals(self, ids: Any) -> np.ndarray:
        nodes = _as_nodes(ids, self._count)
        flat, dtype = nodes.ravel(), self.kind
        self._expect(len(flat), TEXT, OFFSETS)
        if dtype == "str" and self._is_padding_costly(flat):
            dtype = "object"
        parts = [np.array(texts, dtype) for texts in self._texts(flat)]
        return np.concatenate(parts or [np.empty(0, dtype)]).reshape(nodes.shape)

    def _is_padding_costly(self, nodes: np.ndarray) -> bool:
        """numpy pads every string to the longest, at four bytes a character."""
        longest = total = 0
        for at in range(0, len(nodes), _CHUNK):
            lengths = self._places(nodes[at : at + _CHUNK])[1]
            longest, total = max(longest, int(lengths.max())), total + int(lengths.sum())
        as_objects = 64 * len(nodes) + total
        return 4 * longest * len(nodes) > max(self._core.engine.memory_bytes // 4, 4 * as_objects)

    def nodes(self, ids: Any, missing: int | None) -> np.ndarray:
        originals = _as_originals(ids)
        flat, found = originals.ravel(), np.full(originals.size, -1)
        self._expect(len(flat) * self._count.bit_length(), TEXT, OFFSETS, ORDER)
        for at in range(0, len(flat) if self._count else 0, _CHUNK):
            wanted = list(map(_encoded, flat[at : at + _CHUNK].tolist()))
            lengths = np.fromiter(map(len, wanted), np.int64)
            for part in _parts(lengths):
                text = np.frombuffer(b"".join(wanted[part]), np.uint8)
                found[at:][part] = self._search(text, lengths[part])
        if missing is None and (found < 0).any():
            unknown = _encoded(flat[found.argmin()]).decode(errors="replace")
            raise OutOfRangeError(f"no node has the id {unknown!r}. Pass missing=-1 to allow that.")
        return np.where(found < 0, missing or 0, found).reshape(originals.shape)

    def _search(self, text: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The nodes of the ids that lie end to end in `text`, or -1."""
        low, high = np.zeros(len(lengths), np.int64), np.full(len(lengths), self._count - 1)
        for _ in range((self._count - 1).bit_length()):
            middle = (low + high) // 2
            is_less = self._compare(self._read(ORDER, middle), text, lengths) < 0
            low, high = (
                np.where(is_less, np.minimum(middle + 1, high), low),
                np.where(is_less, high, middle),
            )
        nodes = self._read(ORDER, low)
        return np.where(self._compare(nodes, text, lengths) == 0, nodes, -1)

    def _compare(self, nodes: np.ndarray, text: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Below, at or above zero as each node's id sorts before, with or after the wanted one."""
        starts, own_lengths = self._places(nodes)
        order = own_lengths - lengths
        tied = np.flatnonzero(order == 0)
        own = self._read(TEXT, _positions(starts[tied], lengths[tied]))
        wanted = text[_positions((lengths.cumsum() - lengths)[tied], lengths[tied])]
        unequal = np.flatnonzero(own != wanted)
        whose, first = np.unique(np.repeat(tied, lengths[tied])[unequal], return_index=True)
        order[whose] = own[unequal[first]].astype(np.int64) - wanted[unequal[first]]
        return order


def _parts(lengths: np.ndarray) -> list[slice]:
    """Stretches of ids that have about `_CHUNK_BYTES` each."""
    cuts = np.flatnonzero(np.diff(lengths.cumsum() // _CHUNK_BYTES)) + 1
    return [slice(start, stop) for start, stop in pairwise([0, *cuts, len(lengths)])]


def _positions(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Those of every byte of these stretches, one stretch after the other."""
    return np.repeat(starts - (lengths.cumsum() - lengths), lengths) + np.arange(lengths.sum())


def _encoded(original: Any) -> bytes:
    if isinstance(original, bytes):
        return original
    if not isinstance(original, str | int):
        if (is_tensor(original) or isinstance(original, np.ndarray)) and original.ndim == 0:
            return _encoded(original.item())
        # NaN is how a table says that a cell has no id.
        if isinstance(original, float | np.floating) and not np.isnan(original):
            raise InputError(_NO_FLOATS)
        if isinstance(original, Iterable):
            raise wrong_form("an original id", original, "Give one list of integers or strings")
    return str(original).encode(errors="surrogatepass")


def _as_nodes(ids: Any, count: int) -> np.ndarray:
    nodes = to_numpy(ids)
    if nodes.size and nodes.dtype.kind not in "iu":
        raise InputError(f"node ids are integers, and these are {nodes.dtype}.")
    if nodes.size and not (nodes.min() >= 0 and nodes.max() < count):
        bad = nodes.min() if nodes.min() < 0 else nodes.max()
        raise OutOfRangeError(f"node {bad} is out of range: there are {count}.")
    return nodes.astype(np.int64)


def _as_originals(originals: Any) -> np.ndarray:
    if isinstance(originals, Iterable) and not (
        isinstance(originals, str | bytes) or hasattr(originals, "__array__")
    ):
        # It goes through Python objects, since numpy would make floats of 2**63 beside -1.
        return np.array(list(originals), object)
    values = to_numpy(originals)
    if values.dtype.kind == "f" and values.size:
        raise InputError(_NO_FLOATS)
    return values
