"""The ids that nodes had in their tables, and the way between those and node numbers."""

from typing import Any

import numpy as np

from ._dtypes import to_numpy
from ._errors import InputError, OutOfRangeError
from ._store import Store

#: A node type's extras: its ids in UTF-8, where each starts, and the nodes sorted by their ids'
#: lengths and then bytes.
TEXT, OFFSETS, ORDER = "original_id_text", "original_id_offsets", "original_id_order"
#: The manifest's attribute that gives each node type's kind of id: "int64", "uint64" or "str".
KIND = "original_ids"
_CHUNK = 1 << 14


class OriginalIds:
    def __init__(self, store: Store, nodes: dict[str, Any]) -> None:
        """`nodes` is a node type's entry in the manifest."""
        if TEXT not in nodes["extras"]:
            raise InputError(
                f"{store.path}: has no original ids, since it was not imported from tables. "
                "Its node ids are the positions in its source."
            )

        def mapped(name: str, dtype: Any) -> np.ndarray:
            # Opening it as a table finds a file that was cut short or changed.
            store.table(nodes["extras"][name], name)
            path = store.path / nodes["extras"][name]["file"]["path"]
            return np.asarray(np.memmap(path, dtype, "r")) if nodes["count"] else np.empty(0, dtype)

        self.text, self.order = mapped(TEXT, np.uint8), mapped(ORDER, np.uint32)
        self.offsets = mapped(OFFSETS, np.int64)
        self.kind: str = store.manifest["attributes"][KIND][nodes["name"]]

    def _bytes(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        starts = self.offsets[nodes]
        lengths = self.offsets[nodes + 1] - starts
        places = np.arange(lengths.max(initial=1))
        cells = self.text.take(starts[:, None] + places, mode="clip") * (places < lengths[:, None])
        return cells.view(f"S{len(places)}")[:, 0], lengths

    def originals(self, ids: Any) -> np.ndarray:
        nodes = _as_nodes(ids, len(self.order))
        flat = nodes.ravel()
        parts = [self._bytes(flat[at : at + _CHUNK])[0] for at in range(0, len(flat), _CHUNK)]
        found = np.concatenate(parts or [np.empty(0, "S1")]).reshape(nodes.shape)
        return (
            np.char.decode(found, "utf-8").astype(str)
            if self.kind == "str"
            else found.astype(self.kind)
        )

    def nodes(self, ids: Any, missing: int | None) -> np.ndarray:
        originals = _as_text(ids)
        flat, found = originals.ravel(), np.full(originals.size, -1)
        for at in range(0, len(flat) if len(self.order) else 0, _CHUNK):
            found[at : at + _CHUNK] = self._search(np.char.encode(flat[at : at + _CHUNK], "utf-8"))
        if missing is None and (found < 0).any():
            raise OutOfRangeError(
                f"no node has the id {str(flat[found.argmin()])!r}. Pass missing=-1 to allow that."
            )
        return np.where(found < 0, missing or 0, found).reshape(originals.shape)

    def _search(self, wanted: np.ndarray) -> np.ndarray:
        wanted_lengths, last = np.char.str_len(wanted), len(self.order) - 1
        low, high = np.zeros(len(wanted), np.int64), np.full(len(wanted), last)
        for _ in range(last.bit_length()):
            middle = (low + high) // 2
            ids, lengths = self._bytes(self.order[middle].astype(np.int64))
            is_less = np.where(lengths == wanted_lengths, ids < wanted, lengths < wanted_lengths)
            low, high = (
                np.where(is_less, np.minimum(middle + 1, high), low),
                np.where(is_less, high, middle),
            )
        nodes = self.order[low].astype(np.int64)
        return np.where(self._bytes(nodes)[0] == wanted, nodes, -1)


def _as_nodes(ids: Any, count: int) -> np.ndarray:
    nodes = to_numpy(ids)
    if nodes.size and nodes.dtype.kind not in "iu":
        raise InputError(f"node ids are integers, and these are {nodes.dtype}.")
    if nodes.size and not (nodes.min() >= 0 and nodes.max() < count):
        bad = nodes.min() if nodes.min() < 0 else nodes.max()
        raise OutOfRangeError(f"node {bad} is out of range: there are {count}.")
    return nodes.astype(np.int64)


def _as_text(originals: Any) -> np.ndarray:
    # A list goes through Python objects, since numpy would make floats of 2**63 beside -1.
    values = (
        np.array(originals, object) if isinstance(originals, list | tuple) else to_numpy(originals)
    )
    if values.dtype.kind == "f" and values.size:
        raise InputError("original ids are integers or strings. Floats may have been rounded.")
    return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
