"""The modules under which the first release's pickles name its classes."""

import importlib
import sys
from types import ModuleType
from typing import Any

_ERRORS = "Error InputError OutOfRangeError BudgetError StorageError ExistsError MissingError"
#: For each, the module that has them now, and their names.
_MOVED = {
    "_array": ("_arrays.array", "Array"),
    "_batch": ("_loading.batch", "Batch Block"),
    "_data_graph": ("_importers.opening", "DataGraph"),
    "_device": ("_loading.device", "Sender"),
    "_dgl": ("_torch.dgl", "DataLoader"),
    "_errors": ("_base.errors", f"{_ERRORS} DamagedError"),
    "_explain": ("_loading.explain", "Text"),
    "_lightning": ("_training.datamodule", "DataModule _FirstEpoch"),
    "_loader": ("_loading.loader", "Loader"),
    "_npy": ("_arrays.npy", "FileArray"),
    "_options": ("_loading.options", "Sampling Negatives"),
    "_passes": ("_loading.passes", "Position EpochSetter"),
    "_ranks": ("_loading.ranks", "Place Sharding"),
    "_seeds": ("_loading.seeds", "Seeds"),
    "_spool": ("_loading.spool", "Spool"),
    "_store": ("_graph", "Column Store"),
}
#: A pickle calls it with a Data and settings, for a `Graph`.
_RENAMED = {"DataGraph": "open_source"}


class _Moved(ModuleType):
    """Imports a class only when a pickle asks for it, since some need torch or DGL."""

    def __getattr__(self, name: str) -> Any:
        module, names = _MOVED[self.__name__.partition(".")[2]]
        if name not in names.split():
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"graphspool.{module}"), _RENAMED.get(name, name))


sys.modules.update({f"graphspool.{old}": _Moved(f"graphspool.{old}") for old in _MOVED})
