"""`device=`: batches as torch tensors, sent ahead while the model works on the one before."""

import copy
import json
import math
import time
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _core
from .._base import (
    BudgetError,
    InputError,
    Size,
    bar,
    dtype_name,
    is_storable,
    named_dtype,
    parse_size,
    spelling,
    unknown,
    warn,
)
from .._engine import Layout
from .batch import Batch, Fields, Pending, Raw, fields_of, take_pending
from .staging import Staging

#: What a single `dtype=` converts.
FEATURES = ("x", "edge_attr", "edge_label_attr")
#: Groups of the engine's arrays that describe a tiered field. See `loader/tier.rs`.
TIER_GROUPS = ("slots/", "places/", "rest/")
TIER_CHUNK_BYTES = 16 << 20

#: Loaders that want the same rows on the same device share them.
_TIERS: "weakref.WeakValueDictionary[Any, torch.Tensor]" = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Tier:
    """The hottest rows of one column, as the engine describes them."""

    #: The same wherever the rows are.
    name: str
    #: The fields that take rows from it.
    keys: list[str]
    dtype: str
    shape: list[int]


def _dtype(value: Any) -> torch.dtype:
    found = getattr(torch, spelling(value), None)
    if not isinstance(found, torch.dtype):
        raise InputError(
            f"dtype must be a type such as torch.float32, or a dict of them, not {value!r}."
        )
    return found


def _words(rows: torch.Tensor) -> torch.Tensor:
    """The same memory as the widest integers that divide a row. Every dtype is indexed so."""
    width = math.prod(rows.shape[1:]) * rows.element_size()
    words = (torch.int64, torch.int32, torch.int16, torch.uint8)
    word = next(of for of in words if width % of.itemsize == 0)
    return rows.view(-1).view(torch.uint8).view(word).view(len(rows), width // word.itemsize)


class Sender:
    """A loader's `device`, `dtype` and `device_memory`."""

    def __init__(self, device: Any, dtype: Any, device_memory: Size | None) -> None:
        if device is None and device_memory is not None:
            raise InputError("device_memory needs a device. Give device= too.")
        try:
            self._device = torch.device("cpu" if device is None else device)
        except (RuntimeError, TypeError) as error:
            raise InputError(f"device={device!r} is not a torch device: {error}") from None
        if self._device.type == "cuda" and (self._device.index or 0) >= torch.cuda.device_count():
            raise InputError(
                f"device={device!r}, but torch sees {torch.cuda.device_count()} GPUs. Check the "
                "driver and torch's build, or give device='cpu'."
            )
        self._named = isinstance(dtype, Mapping)
        given = dtype if self._named else {} if dtype is None else dict.fromkeys(FEATURES, dtype)
        self._dtypes = {name: _dtype(value) for name, value in given.items()}
        self.tier_bytes = 0 if device_memory is None else parse_size(device_memory, "device_memory")
        self._tiers: dict[Any, torch.Tensor] = {}
        self.totals: Counter[str] = Counter()
        self.wait_s = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_tiers": {}, "totals": Counter(), "wait_s": 0.0}

    def without_tiers(self) -> "Sender":
        twin = copy.copy(self)
        twin.tier_bytes = 0
        return twin

    def device(self) -> torch.device:
        """Found at each use, since a rank may choose its GPU after making its loaders."""
        if self._device.type == "cuda" and self._device.index is None:
            return torch.device("cuda", torch.cuda.current_device())
        return self._device

    def send_all(
        self,
        engine: _core.Loader,
        layout: Layout,
        receive: Callable[[], list[Raw]],
        prepare: Callable[[list[Raw]], Batch],
        stop: Callable[[], None],
        count: int,
    ) -> Generator[Batch, None, None]:
        """A thread sends each batch while the consumer has the last. `stop` ends `receive`."""
        staging = Staging(self.device())
        tiers = self._load_tiers(engine, staging)

        def send() -> tuple[Batch, list[torch.Tensor], Any, Counter[str]]:
            raw, counts = receive(), Counter[str]()
            lists = {of[0]: of[3].view(np.int64) for of in raw if of[0].startswith(TIER_GROUPS)}
            batch = prepare([of for of in raw if of[0] not in lists])
            groups: list[Fields] = [*batch.nodes.values(), *batch.edges.values()]
            with staging.sending() as sent:
                for fields in groups:
                    for name, value in fields.items():
                        if isinstance(value, np.ndarray):
                            fields[name] = staging.send(value)
                for key, tier in tiers.items():
                    group, name = key.split("/", 1)
                    fields, slots = fields_of(batch, layout.owner_of(group)), lists[f"slots/{key}"]
                    counts["device_rows"] += len(slots) - len(fields[name])
                    fields[name] = _join(tier, fields[name], slots, lists[f"places/{key}"], staging)
                if not any(isinstance(of, Pending) for own in groups for of in own.values()):
                    self._convert(groups)
            counts["sent_bytes"] = sent.size_bytes
            tensors = [of for fields in groups for of in fields.values() if torch.is_tensor(of)]
            return batch, tensors, sent.event, counts

        thread = ThreadPoolExecutor(1, "gs-send")
        coming = thread.submit(send)

        def take(is_last: bool) -> Batch:
            nonlocal coming
            started = time.perf_counter()
            batch, tensors, event, counts = coming.result()
            self.wait_s += time.perf_counter() - started
            # The sending thread is idle until the next submit, so `staging` is free.
            if places := take_pending(batch):
                with staging.sending() as sent:
                    for fields, name in places:
                        if isinstance(rows := fields[name], np.ndarray) and is_storable(rows.dtype):
                            tensors.append(staging.send(rows))
                            fields[name] = tensors[-1]
                counts["sent_bytes"] += sent.size_bytes
                event = sent.event
            self.totals.update(counts)
            if not is_last:
                coming = thread.submit(send)
            staging.hand_over(tensors, event)
            if places:
                # On the consumer's stream, where tensors with a graph were made.
                for fields, name in places:
                    if torch.is_tensor(fields[name]):
                        fields[name] = fields[name].to(staging.device)
                self._convert([*batch.nodes.values(), *batch.edges.values()])
            return batch

        try:
            for step in range(count):
                yield take(step + 1 == count)
        finally:
            stop()
            thread.shutdown()
            staging.finish()

    def _convert(self, groups: list[Fields]) -> None:
        known = {name: 0 for of in groups for name, value in of.items() if torch.is_tensor(value)}
        missing = [name for name in self._dtypes if name not in known]
        if self._named and missing:
            raise unknown("field in dtype", missing[0], known)
        if self._dtypes and len(missing) == len(self._dtypes):
            raise InputError(
                f"one dtype converts {FEATURES}, and the batches have none of them. Name the "
                f"fields, as in dtype={{'feat': torch.float32}}. There are: {list(known)}."
            )
        for fields in groups:
            for name in self._dtypes.keys() & fields.keys():
                fields[name] = fields[name].to(self._dtypes[name])

    def _load_tiers(self, engine: _core.Loader, staging: Staging) -> dict[str, torch.Tensor]:
        """The tier of each field that has one."""
        described = [Tier(**of) for of in json.loads(engine.tiers())] if self.tier_bytes else []
        held, by_key = {}, {}
        if self.tier_bytes and not described:
            warn(
                "device_memory has no effect: it holds rows of columns that are in files and "
                "wider than 8 bytes, and no such row fits. Import the graph, or give it more."
            )
        for at, of in enumerate(described):
            name = (of.name, staging.device)
            if (rows := _TIERS.get(name)) is None:
                rows = _TIERS[name] = _read_tier(engine, at, of, staging)
            held[name] = rows
            by_key.update(dict.fromkeys(of.keys, rows))
        self._tiers = held
        return by_key


def _read_tier(engine: _core.Loader, at: int, of: Tier, staging: Staging) -> torch.Tensor:
    (count, *shape), dtype = of.shape, named_dtype(of.dtype)
    width = math.prod(shape) * dtype.itemsize
    chunk = np.empty((min(count, max(1, TIER_CHUNK_BYTES // width)), *shape), dtype)
    with staging.sending(), bar("sending the hottest rows", count * width, "B") as shown:
        try:
            kind = getattr(torch, dtype_name(dtype, "a tier"))
            rows = torch.empty((count, *shape), dtype=kind, device=staging.device)
        except torch.cuda.OutOfMemoryError:
            raise BudgetError(
                f"{staging.device}: has no room for {count * width:,} bytes of hot rows. Lower "
                "device_memory."
            ) from None
        start = 0
        for _ in range(0, count, len(chunk)):
            slots, start = engine.read_tier(at, start, chunk.reshape(-1).view(np.uint8))
            part = _words(staging.send(chunk[: len(slots)]))
            _words(rows).index_copy_(0, staging.send(slots.view(np.int64)), part)
            shown.update(len(slots) * width)
    # Other loaders will read it from their own streams.
    staging.finish()
    return rows


def _join(
    tier: torch.Tensor, rest: torch.Tensor, slots: np.ndarray, places: np.ndarray, staging: Staging
) -> torch.Tensor:
    """Every size is known on the host, so nothing here waits for the device."""
    if len(places) == len(slots):
        return rest
    rows = tier.new_empty((len(slots), *tier.shape[1:]))
    torch.index_select(_words(tier), 0, staging.send(slots), out=_words(rows))
    if len(places):
        _words(rows).index_copy_(0, staging.send(places), _words(rest))
    return rows
