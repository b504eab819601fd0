"""Copies to a device. On CUDA they go through pinned memory on a stream of their own."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch

from .._base import dtype_name

#: One buffer is filled while the other is on its way, so a batch of any size pins twice this.
BUFFER_BYTES = 8 << 20
ALIGN_BYTES = 256


@dataclass
class Sent:
    size_bytes: int = 0
    #: On CUDA, passes when the work has been done.
    event: Any = None


@cache
def _side_stream(device: torch.device) -> Any:
    """One for all passes, since torch's allocator reuses memory only within a stream."""
    return torch.cuda.Stream(device)


class Staging:
    """For one thread at a time. `send` returns once its array may be reused."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = _side_stream(device) if device.type == "cuda" else None
        with self._on_stream():
            pinned = self._stream is not None
            self._buffers = [
                torch.empty(BUFFER_BYTES, dtype=torch.uint8, device="cpu", pin_memory=pinned)
                for _ in range(2)
            ]
        #: The first buffer is being filled. This passes when the second is free again.
        self._emptied: Any = None
        self._handed: Any = None
        self._used_bytes, self._sent = 0, Sent()

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        # A new thread starts on GPU 0, whichever the process chose.
        device = nullcontext() if self._stream is None else torch.cuda.device(self.device)
        stream = nullcontext() if self._stream is None else torch.cuda.stream(self._stream)
        # A tier that is loaded during an evaluation serves training too.
        with device, stream, torch.inference_mode(False):
            yield

    def _mark(self) -> Any:
        return None if self._stream is None else self._stream.record_event()

    @contextmanager
    def sending(self) -> Iterator[Sent]:
        """Device work within it is queued on the side stream."""
        self._sent = Sent()
        with self._on_stream():
            yield self._sent
            self._sent.event = self._mark()

    def _reserve(self, size_bytes: int) -> torch.Tensor:
        if self._used_bytes + size_bytes > BUFFER_BYTES:
            emptied, self._emptied = self._emptied, self._mark()
            if emptied is not None:
                emptied.synchronize()
            self._buffers.reverse()
            self._used_bytes = 0
        start = self._used_bytes
        self._used_bytes += -(-size_bytes // ALIGN_BYTES) * ALIGN_BYTES
        return self._buffers[0][start : start + size_bytes]

    def send(self, array: np.ndarray) -> torch.Tensor:
        dtype = getattr(torch, dtype_name(array.dtype, "a batch"))
        tensor = torch.empty(array.shape, dtype=dtype, device=self.device)
        if array.size:
            source = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            target = tensor.view(-1).view(torch.uint8)
            for part, to in zip(
                source.split(BUFFER_BYTES), target.split(BUFFER_BYTES), strict=True
            ):
                to.copy_(
                    self._reserve(len(part)).copy_(part), non_blocking=self._stream is not None
                )
        self._sent.size_bytes += array.nbytes
        return tensor

    def hand_over(self, tensors: list[torch.Tensor], event: Any) -> None:
        """Make the caller's stream wait for `tensors`, and keep their memory while it uses them."""
        if event is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(event)
            for tensor in tensors:
                tensor.record_stream(stream)
            # A loop that never waits for the GPU would queue up batches without limit.
            earlier, self._handed = self._handed, stream.record_event()
            if earlier is not None:
                earlier.synchronize()

    def finish(self) -> None:
        if self._stream is not None:
            self._stream.synchronize()
