"""What every importer produces: a graph as arrays, not yet checked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._arrays import FileArray, LiveArray
from .._base import RelationName
from .._core import Engine
from .._graph import InnerGraph

Source = FileArray | np.ndarray | LiveArray


@dataclass
class NodeSpec:
    #: By default the length of the columns or, with none, the largest id plus one.
    count: int | None = None
    columns: dict[str, Source] = field(default_factory=dict)
    #: Node ids, of any numeric type.
    splits: dict[str, Source] = field(default_factory=dict)
    #: Arrays of any length, stored and verified, that no loader reads.
    extras: dict[str, Source] = field(default_factory=dict)


@dataclass
class RelationSpec:
    #: `[2, E]` or `[E, 2]`, of any numeric type. `[2, 2]` is taken as `[2, E]`.
    edge_index: Source
    columns: dict[str, Source] = field(default_factory=dict)
    #: Rows of `edge_index`.
    splits: dict[str, Source] = field(default_factory=dict)
    #: Add the other direction, whatever `--undirected` says.
    undirected: bool = False
    #: Whether repeats then stay edges of their own. `--undirected` merges them all the same.
    keeps_repeats: bool = False


@dataclass
class GraphSpec:
    typed: bool
    nodes: dict[str, NodeSpec]
    relations: dict[RelationName, RelationSpec]
    #: JSON values, kept in the manifest.
    attributes: dict[str, Any] = field(default_factory=dict)
    #: Lines for the summary: what was inferred, dropped or left out.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Context:
    """What an importer may use while it reads."""

    #: An empty folder on the store's disk, removed when the import ends or is next tried.
    #: Arrays in it are always copied into the store, even with `--no-copy`.
    work: Path
    memory_bytes: int
    engine: Engine
    #: The store whose node, class and category numbers are to be kept.
    like: InnerGraph | None = None
