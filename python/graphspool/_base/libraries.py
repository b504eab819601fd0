"""Checks before a large library is trusted: under `ulimit -v` or `-d` it crashes as it loads."""

import importlib.util
import subprocess
import sys
from pathlib import Path

from .errors import BudgetError, InputError
from .exhaustion import memory_limit, memory_remedy

#: No library needs this much, so a job with such a limit is spared the wait for a trial.
_AMPLE_BYTES = 16 << 30
#: For their threads' stacks, what they load later, and the least budget.
_SPARE_BYTES = 160 << 20
_PATIENCE_S = 600


def check_room(*modules: str) -> None:
    """Refuse if a new process under this one's limit cannot load `modules` with room to spare."""
    limit = memory_limit()
    if limit is None or limit.bytes >= _AMPLE_BYTES:
        return
    installed = [name for name in modules if importlib.util.find_spec(name.split(".")[0])]
    if all(name in sys.modules for name in installed):
        return
    spare = f"mmap.mmap(-1, {_SPARE_BYTES}, mmap.MAP_PRIVATE)"
    trial = [sys.executable, "-c", f"import graphspool, mmap, {', '.join(installed)}; {spare}"]
    try:
        subprocess.run(trial, capture_output=True, check=True, timeout=_PATIENCE_S)
    except subprocess.SubprocessError:
        name = installed[0].split(".")[0]
        raise BudgetError(f"there is too little memory to load {name}. {memory_remedy()}") from None


def check_safe_to_load(path: Path) -> None:
    """Before torch 2.6, a crafted file runs code in spite of `weights_only` (CVE-2025-32434)."""
    # torch compares its version as a version, not as text.
    if sys.modules["torch"].__version__ < "2.6":
        raise InputError(f"{path}: loading it safely needs torch 2.6 or later. Upgrade torch.")
