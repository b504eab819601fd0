"""Sets of nodes that take a bit for each node of their type."""

from functools import cached_property

import numpy as np

from .._base import OutOfRangeError

_ONES = np.array([bin(byte).count("1") for byte in range(256)], np.uint8)
#: How many ids are worked on at a time.
_STEP = 1 << 20


def _ones(words: np.ndarray) -> np.ndarray:
    return _ONES[words.view(np.uint8)].reshape(-1, 8).sum(1, dtype=np.uint8)


class NodeSet:
    """Some of `count` nodes."""

    def __init__(self, words: np.ndarray, count: int) -> None:
        self.words, self.count = words, count

    @classmethod
    def of(cls, ids: np.ndarray, count: int) -> "NodeSet":
        """`ids` may be in any order, and repeat."""
        words = np.zeros(-(-count // 64), np.uint64)
        for start in range(0, len(ids), _STEP):
            some = np.asarray(ids[start : start + _STEP], np.int64)
            if not 0 <= some.min() <= some.max() < count:
                raise OutOfRangeError(f"a node id is out of range: there are {count} nodes.")
            np.bitwise_or.at(words, some >> 6, np.uint64(1) << (some & 63).astype(np.uint64))
        return cls(words, count)

    @cached_property
    def _before(self) -> np.ndarray:
        """How many members come before each word, and before the end."""
        return np.cumsum(np.concatenate([np.zeros(1, np.uint8), _ones(self.words)]), dtype=np.int64)

    def __len__(self) -> int:
        return int(self._before[-1])

    def __or__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self.words | other.words, self.count)

    def __and__(self, other: "NodeSet") -> "NodeSet":
        return NodeSet(self.words & other.words, self.count)

    def ids(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """The members at these places, ascending."""
        stop = len(self) if stop is None else min(stop, len(self))
        first = int(np.searchsorted(self._before, start, "right")) - 1
        end, parts = int(np.searchsorted(self._before, stop)), [np.empty(0, np.int64)]
        for at in range(first, end, _STEP // 64):
            words = self.words[at : min(at + _STEP // 64, end)]
            bits = np.unpackbits(words.view(np.uint8), bitorder="little")
            parts.append(64 * at + np.flatnonzero(bits))
        skipped = int(self._before[first])
        return np.concatenate(parts)[start - skipped : stop - skipped]

    def places(self, ids: np.ndarray) -> np.ndarray:
        """The place of each id among the members, or -1."""
        ids = np.asarray(ids, np.int64)
        words, bits = self.words[ids >> 6], np.uint64(1) << (ids & 63).astype(np.uint64)
        places = self._before[ids >> 6] + _ones(words & (bits - np.uint64(1)))
        return np.where(words & bits, places, -1)
