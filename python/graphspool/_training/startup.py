"""What both commands do first."""

from __future__ import annotations

import gc
import importlib
import logging
import os
import sys
import warnings

from .._base import Error, check_room, explained

#: Advice to the author of a training script, who here is not the user.
_NOT_FOR_USERS = (
    "`torch.jit.script` is deprecated",
    "`isinstance\\(treespec, LeafSpec\\)` is deprecated",
    "The number of training batches",
    "GPU available but not used",
    "The `srun` command is available",
    "Total length of `list` across ranks is zero",
)


def load_frameworks(lightning: bool = True) -> None:
    """Import them, which takes seconds, or say what to install."""
    if "torch_geometric" not in sys.modules and os.environ.get("LOCAL_RANK", "0") == "0":
        print("Loading PyTorch...", file=sys.stderr)
    # torch's idle threads would otherwise spin on the cores that sample the next batches.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    for message in _NOT_FOR_USERS:
        warnings.filterwarnings("ignore", message)
    names = ["torch", "torch_geometric", *["lightning", "matplotlib"] * lightning]
    check_room(*names)
    # Imports make little garbage, and looking for it takes a quarter of their time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for name in names:
            with explained(f"loading {name}", ""):
                importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Error(f"this needs {error.name}: pip install 'graphspool[train]'") from None
    finally:
        if was_collecting:
            gc.enable()
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
