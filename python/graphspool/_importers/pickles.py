"""Reads the numbers and arrays in a `.pt` file, without torch and without running its code.

Every name in the pickle resolves to one of the stand-ins below, which only gather bytes.
"""

import math
import pickle
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._arrays import FileArray
from .._base import BFLOAT16, BudgetError, DamagedError, Error, InputError, MissingError, show_size
from .archives import extract
from .spec import Context, Source

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    "Bool": "?", "Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8",
    "Half": "<f2", "Float": "<f4", "Double": "<f8", "BFloat16": BFLOAT16,
}  # fmt: skip
#: Pickles hold an array's bytes as text, which is read, decoded and encoded again.
_COPIES = 3


class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(str(code))
        if self.dtype.kind not in "biufU":
            raise ValueError(f"an array of {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array:
    def __init__(self, *_: object) -> None:
        self.value = np.empty(0)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.value = _from_buffer(data, dtype, shape, "F" if fortran else "C")


class _Tensor:
    def __init__(self, storage: Any, offset: int, shape: Any, strides: Any, *_: object) -> None:
        self.dtype, self.key = storage
        self.offset, self.shape, self.strides = int(offset), tuple(shape), tuple(strides)

    def view(self, storage: Source) -> Source:
        size = self.dtype.itemsize
        if isinstance(storage, FileArray):
            for fortran, order in ((False, -1), (True, 1)):
                lengths = self.shape[::order]
                dense = tuple(math.prod(lengths[:at]) for at in range(len(lengths)))
                end = (self.offset + math.prod(lengths)) * size
                if lengths and self.strides[::order] == dense and end <= storage.nbytes:
                    start = storage.offset + self.offset * size
                    return FileArray(storage.path, start, self.dtype, self.shape, fortran)
            storage = np.fromfile(storage.path, np.uint8, storage.nbytes, offset=storage.offset)
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.dtype, np.asarray(storage), self.offset * size, strides)


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any) -> np.ndarray:
    return np.frombuffer(data, dtype.dtype).reshape(shape, order=order)


_ALLOWED: dict[str, Any] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "__builtin__.bytes": lambda: b"",
    "builtins.bytes": lambda: b"",
    "collections.OrderedDict": OrderedDict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": lambda dtype, data: _from_buffer(data, dtype, (), "C").item(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "torch._utils._rebuild_tensor_v2": _Tensor,
    **{f"torch.{name}Storage": np.dtype(code) for name, code in _STORAGES.items()},  # type: ignore[call-overload]
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self.path = path
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        key = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if key not in _ALLOWED:
            raise refusal(self.path, f"{module}.{name}")
        return _ALLOWED[key]

    def persistent_load(self, saved: Any) -> tuple[np.dtype, str]:
        _, dtype, key, *_ = saved
        self.dtypes[key] = dtype
        return dtype, key


def refusal(path: Path, name: str) -> InputError:
    return InputError(
        f"{path}: loading it would call {name}, and graphspool runs no code from a pickle. "
        "If you trust the file, load it yourself and save only numbers, arrays and tensors."
    )


def load(path: Path, context: Context) -> Any:
    """The dicts, lists, numbers and arrays that `torch.save` wrote."""
    if not path.is_file():
        raise MissingError(f"{path}: not found. Download or unpack the data set again.")
    try:
        root, storages = (_load_zip if zipfile.is_zipfile(path) else _load_legacy)(path, context)
        return _resolve(root, storages)
    except (Error, OSError):
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DamagedError(
            f"{path}: not a readable .pt file ({str(error)[:200]}). Download or save it again."
        ) from None


def _check_size(path: Path, size: int, context: Context) -> None:
    if size * _COPIES > context.memory_bytes:
        raise BudgetError(
            f"{path}: a pickle can only be read whole, and this one needs about "
            f"{show_size(size * _COPIES)}. Raise --memory."
        )


def _load_zip(path: Path, context: Context) -> tuple[Any, dict[str, Source]]:
    with zipfile.ZipFile(path) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        _check_size(path, members["data.pkl"].file_size, context)
        with archive.open(members["data.pkl"]) as file:
            reader = _Unpickler(file, path)
            root = reader.load()
        storages: dict[str, Source] = {}
        for key in reader.dtypes:
            info = members[f"data/{key}"]
            copy = extract(archive, info, context)
            storages[key] = FileArray(copy, 0, np.dtype(np.uint8), (info.file_size,))
    return root, storages


def _load_legacy(path: Path, context: Context) -> tuple[Any, dict[str, Source]]:
    """Before torch 1.6: three pickles of preamble, the object, its storages' keys, their bytes."""
    _check_size(path, path.stat().st_size, context)
    with path.open("rb") as file:
        if _Unpickler(file, path).load() != _LEGACY_MAGIC:
            raise ValueError("torch.save did not write it")
        for _ in range(2):
            _Unpickler(file, path).load()
        reader = _Unpickler(file, path)
        root = reader.load()
        storages: dict[str, Source] = {}
        for key in _Unpickler(file, path).load():
            size = int.from_bytes(file.read(8), "little") * reader.dtypes[key].itemsize
            storages[key] = np.frombuffer(file.read(size), np.uint8)
    return root, storages


def _resolve(value: Any, storages: dict[str, Source]) -> Any:
    if isinstance(value, dict):
        return {key: _resolve(item, storages) for key, item in value.items()}
    if isinstance(value, list | tuple) and value and not isinstance(value[0], str | int | float):
        return [_resolve(item, storages) for item in value]
    if isinstance(value, _Tensor):
        return value.view(storages[value.key])
    return value.value if isinstance(value, _Array) else value
