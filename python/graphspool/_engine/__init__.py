"""The boundary with Rust: an engine's settings, and its formats as frozen dataclasses."""

from .layouts import Layout, NeededStore, SeedLayout, Space, SpoolSummary, StoredLookup
from .manifests import ArrayEntry, Manifest, NodeEntry, OwnerEntry, RelationEntry, damaged, is_spool
from .per_process import PerProcess
from .settings import Settings
from .tenancy import chunks, lasting_memory, working_memory

__all__ = [
    "ArrayEntry",
    "Layout",
    "Manifest",
    "NeededStore",
    "NodeEntry",
    "OwnerEntry",
    "PerProcess",
    "RelationEntry",
    "SeedLayout",
    "Settings",
    "Space",
    "SpoolSummary",
    "StoredLookup",
    "chunks",
    "damaged",
    "is_spool",
    "lasting_memory",
    "working_memory",
]
