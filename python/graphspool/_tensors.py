"""From numpy, or a file, to torch."""

from pathlib import Path

import numpy as np
import torch

from ._dtypes import is_bfloat16
from ._errors import InputError


def to_tensor(rows: np.ndarray) -> torch.Tensor:
    """The same memory."""
    if is_bfloat16(rows.dtype):
        return torch.from_numpy(rows.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(rows)


def check_safe_to_load(path: Path) -> None:
    """Before torch 2.6, a crafted file runs code in spite of `weights_only` (CVE-2025-32434)."""
    # torch compares its version as a version, not as text.
    if torch.__version__ < "2.6":
        raise InputError(f"{path}: loading it safely needs torch 2.6 or later. Upgrade torch.")
