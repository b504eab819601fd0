"""Telling that a layer's work is that of an earlier call.

That is known for the columns of a store, and for layers that consist of torch's, PyG's and our own
classes. The user's own code could read anything.
"""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ..._arrays import Rows, bytes_of
from ..._engine import ArrayEntry
from ..._graph import Column, Hiding, InnerColumn, inner_column

_PACKAGES = ("torch", "torch_geometric", "graphspool")
#: Attributes of modules that do not change what `layerwise` computes.
_IGNORED = {"training", "inspector", "_hook", "_cached_edge_index", "_cached_x", "_cached_h"}


class _UnknownError(Exception):
    pass


def identity_of(*values: Any) -> str | None:
    """A digest of them, or None if they do not show all that they stand for."""
    versions = [getattr(sys.modules.get(name), "__version__", None) for name in _PACKAGES]
    digest = hashlib.sha256()
    try:
        for part in _parts([versions, torch.get_default_dtype(), *values], {}):
            data = bytes_of(part).data if isinstance(part, np.ndarray) else repr(part).encode()
            digest.update(len(data).to_bytes(8, "little"))
            digest.update(data)
    except _UnknownError:
        return None
    return digest.hexdigest()


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] in _PACKAGES


def _parts(value: Any, seen: dict[int, int]) -> Iterator[Any]:
    """`seen` numbers the objects that have been described."""
    yield type(value).__qualname__
    if isinstance(value, int | float | str | np.dtype | torch.dtype | torch.device | None):
        yield value
    elif isinstance(value, Mapping | list | tuple | set):
        yield len(value)
        items = sorted(value, key=repr) if isinstance(value, set) else value
        for item in value.items() if isinstance(value, Mapping) else items:
            yield from _parts(item, seen)
    elif type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided:
        yield value.dtype, tuple(value.shape)
        yield value.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    elif isinstance(value, Hiding):
        yield value.of, value.by, value.rows.dtype
        # Chunks differ with the budget, and checksums of them would too.
        digest = hashlib.sha256()
        for chunk in value.rows.chunks():
            digest.update(bytes_of(np.ascontiguousarray(chunk)).data)
        yield digest.hexdigest()
    elif isinstance(value, Column | InnerColumn):
        column = inner_column(value) if isinstance(value, Column) else value
        if not isinstance(column.source, ArrayEntry):
            raise _UnknownError
        yield column.store.manifest.id, json.dumps(column.source.as_json())
    elif inspect.ismethod(value) and id(value.__self__) in seen:
        yield seen[id(value.__self__)], value.__name__
    elif inspect.isroutine(value) and _is_ours(value) and "<" not in value.__qualname__:
        if inspect.ismethod(value) or getattr(value, "__closure__", None):
            raise _UnknownError
        yield value.__module__, value.__qualname__
    elif id(value) in seen:
        yield seen[id(value)]
    elif _shows_itself(value):
        seen[id(value)] = len(seen)
        yield type(value).__module__
        yield from _parts({k: of for k, of in vars(value).items() if k not in _IGNORED}, seen)
    else:
        raise _UnknownError


def _shows_itself(value: Any) -> bool:
    """Whether its attributes are all that there is to it."""
    is_own = type(value).__module__.startswith("graphspool.") and hasattr(value, "__dict__")
    is_own &= not isinstance(value, Rows)
    return is_own or (isinstance(value, torch.nn.Module) and _is_ours(type(value)))
