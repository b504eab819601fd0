"""The boundary with Rust: an engine's settings, and its formats as frozen dataclasses."""

from .layouts import Layout, NeededStore, SeedLayout, Space, SpoolSummary, StoredLookup
from .manifests import (
    ArrayEntry,
    FramePart,
    Manifest,
    NodeEntry,
    OwnerEntry,
    RelationEntry,
    Step,
    damaged,
    is_spool,
    is_store,
)
from .per_process import PerProcess
from .scratch import announce_scratch
from .settings import Settings
from .tenancy import chunks, lasting_memory, working_memory

__all__ = [
    "ArrayEntry",
    "FramePart",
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
    "Step",
    "StoredLookup",
    "announce_scratch",
    "chunks",
    "damaged",
    "is_spool",
    "is_store",
    "lasting_memory",
    "working_memory",
]
