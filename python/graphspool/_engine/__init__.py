"""The boundary with Rust: an engine's settings, and its formats as frozen dataclasses."""

from .manifests import check_layout, check_store, damaged, without_units
from .per_process import PerProcess
from .settings import Settings

__all__ = ["PerProcess", "Settings", "check_layout", "check_store", "damaged", "without_units"]
