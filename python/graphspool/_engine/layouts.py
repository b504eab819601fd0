"""How a batch's arrays are named and grouped. A spool keeps that, and the engine checks it."""

import json
from dataclasses import asdict, dataclass, replace

from .. import _core
from .._base import Owner, RelationName
from .manifests import ArrayEntry, Json


@dataclass(frozen=True)
class Space:
    """What some ids count."""

    #: "nodes" or "edges".
    kind: str
    #: Of the node type, or of the relation that owns the edges.
    number: int

    def as_json(self) -> Json:
        return {self.kind: self.number}


@dataclass(frozen=True)
class SeedLayout:
    of: Owner
    ids_as_input: bool
    time_dtype: str | None
    shift_labels: bool


@dataclass(frozen=True)
class StoredLookup:
    """A field of each batch: the rows of `array` that the sampled array `rows` names."""

    key: str
    rows: str
    space: Space | None
    array: ArrayEntry

    @classmethod
    def parse(cls, of: Json) -> "StoredLookup":
        space = of["space"] and Space(*next(iter(of["space"].items())))
        return cls(of["key"], of["rows"], space, ArrayEntry.parse(of["array"]))

    def as_json(self) -> Json:
        # A spool names an array alike before and after its store's upgrade.
        array, space = replace(self.array, units=None), self.space and self.space.as_json()
        return {"key": self.key, "rows": self.rows, "space": space, "array": array.as_json()}


@dataclass(frozen=True)
class NeededStore:
    """Where a replay finds the rows that a topology-only spool leaves out."""

    path: str
    id: str
    lookups: tuple[StoredLookup, ...]

    @classmethod
    def parse(cls, of: Json) -> "NeededStore":
        return cls(of["path"], of["id"], tuple(map(StoredLookup.parse, of["lookups"])))

    def as_json(self) -> Json:
        return {"path": self.path, "id": self.id, "lookups": [of.as_json() for of in self.lookups]}


@dataclass(frozen=True)
class Layout:
    typed: bool
    nodes: tuple[str, ...]
    relations: tuple[RelationName, ...]
    layers: bool
    #: "binary" or "triplet".
    negatives: str | None
    #: The numbers of the relations whose edges have no ids.
    without_e_id: tuple[int, ...]
    seeds: tuple[SeedLayout, ...]
    store: NeededStore | None = None

    @classmethod
    def parse(cls, found: Json) -> "Layout":
        def seeds(of: Json) -> SeedLayout:
            return SeedLayout(**of if isinstance(of["of"], str) else {**of, "of": tuple(of["of"])})

        return cls(
            found["typed"],
            tuple(found["nodes"]),
            tuple(map(tuple, found["relations"])),
            found["layers"],
            found["negatives"],
            tuple(found["without_e_id"]),
            tuple(map(seeds, found["seeds"])),
            found["store"] and NeededStore.parse(found["store"]),
        )

    def as_json(self) -> Json:
        return {**asdict(replace(self, store=None)), "store": self.store and self.store.as_json()}

    def owner_of(self, group: str) -> Owner:
        """Whose fields the engine's arrays of a group are: "n0", "e0" or "s0"."""
        at = int(group[1:])
        if group[0] == "s":
            return self.seeds[at].of
        return self.nodes[at] if group[0] == "n" else self.relations[at]


@dataclass(frozen=True)
class SpoolSummary:
    """A spool's manifest without its arrays."""

    id: str
    epochs: int
    #: In each epoch.
    batches: int
    layout: Layout
    #: The world size that it was written for.
    parts: int
    bytes: int
    hot_bytes: int

    @classmethod
    def of(cls, spool: _core.Spool) -> "SpoolSummary":
        return cls.parse(json.loads(spool.summary()))

    @classmethod
    def parse(cls, found: Json) -> "SpoolSummary":
        return cls(**{**found, "layout": Layout.parse(found["layout"])})
