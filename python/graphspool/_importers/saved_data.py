"""A PyG `Data` or `HeteroData` that `torch.save` wrote."""

import pickle
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

from .._base import DamagedError, InputError, check_room, check_safe_to_load
from . import pyg_data
from .pickles import refusal
from .spec import Context, GraphSpec


def read(path: Path, context: Context) -> GraphSpec:
    """The tensors are mapped, and the pickle may name only PyG's containers and frames."""
    check_room("torch")
    try:
        import torch
        from torch_geometric.data import Data, HeteroData, data, storage
    except ModuleNotFoundError as error:
        raise InputError(
            f"{path}: needs {error.name}. Run: pip install 'graphspool[pyg]'"
        ) from None
    check_safe_to_load(path)

    allowed: list[Any] = [Data, HeteroData, data.DataEdgeAttr, data.DataTensorAttr]
    allowed += [
        storage.BaseStorage,
        storage.GlobalStorage,
        storage.NodeStorage,
        storage.EdgeStorage,
    ]
    if frames := sys.modules.get("torch_frame"):  # PyG imports it, if it is installed.
        allowed += [frames.TensorFrame, frames.stype]
        allowed += [frames.data.MultiEmbeddingTensor, frames.data.MultiNestedTensor]
    # torch takes all of these off its list afterwards, also those that were on it before.
    allowed = [kind for kind in allowed if kind not in torch.serialization.get_safe_globals()]
    try:
        with torch.serialization.safe_globals(allowed):
            saved = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        raise refusal(path, named[1] if named else "something other than PyG's classes") from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = " ".join(str(error).split())[:200]
        raise DamagedError(f"{path}: not a readable .pt file ({cause}). Save it again.") from None

    # A data set's processed file holds the graph, the slices of several graphs, and its class.
    if isinstance(saved, tuple) and len(saved) in (2, 3):
        if saved[1] is not None:
            raise InputError(f"{path}: holds several graphs, and a store holds one. Import one.")
        is_dict = isinstance(saved[0], dict) and saved[-1] in (Data, HeteroData)
        saved = saved[-1].from_dict(saved[0]) if is_dict else saved[0]
    if not isinstance(saved, Data | HeteroData):
        raise InputError(f"{path}: holds a {type(saved).__name__}. Save a PyG Data or HeteroData.")
    return pyg_data.read(saved, context)
