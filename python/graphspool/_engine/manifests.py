"""A store's manifest, which the engine has checked. `docs/formats.md` describes its fields."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .. import _core
from .._base import DamagedError, RelationName

Json = dict[str, Any]


@dataclass(frozen=True)
class Extent:
    offset: int
    bytes: int
    crc32c: str

    def as_json(self) -> Json:
        return {"offset": self.offset, "bytes": self.bytes, "crc32c": self.crc32c}


@dataclass(frozen=True)
class CodecEntry:
    bits: int
    offsets: str = field(repr=False)
    scales: str = field(repr=False)


@dataclass(frozen=True)
class ArrayEntry:
    """An array is equal to itself after its store's upgrade."""

    dtype: str
    shape: tuple[int, ...]
    #: Relative to the store, or absolute for a user's own file.
    path: str
    file_bytes: int
    modified_ns: int
    extents: tuple[Extent, ...]
    #: Where the checksums of single rows are, if it has them. Only the engine looks inside.
    units: object = field(default=None, compare=False, repr=False)
    #: If it is quantised. `dtype` and `shape` are then those that readers get.
    codec: CodecEntry | None = None

    @property
    def stored_bytes(self) -> int:
        return sum(extent.bytes for extent in self.extents)

    @classmethod
    def parse(cls, of: Json) -> "ArrayEntry":
        file, extents = of["file"], tuple(Extent(**extent) for extent in of["extents"])
        place = (file["path"], file["bytes"], file["modified_ns"])
        codec = CodecEntry(**of["codec"]) if "codec" in of else None
        return cls(of["dtype"], tuple(of["shape"]), *place, extents, of.get("units"), codec)

    def as_json(self) -> Json:
        return {
            "dtype": self.dtype,
            "shape": self.shape,
            "file": {"path": self.path, "bytes": self.file_bytes, "modified_ns": self.modified_ns},
            "extents": [extent.as_json() for extent in self.extents],
            **({} if self.units is None else {"units": self.units}),
            **({} if self.codec is None else {"codec": asdict(self.codec)}),
        }


Arrays = Mapping[str, ArrayEntry]


@dataclass(frozen=True)
class OwnerEntry:
    """What node types and relations have in common."""

    #: Of nodes, or of edge ids.
    count: int
    columns: Arrays
    splits: Arrays
    #: By column: what each class number, or each place in a row, stands for.
    value_names: Mapping[str, list[str]]
    #: By column: how `derive` made it, as users are shown it.
    derivations: Mapping[str, Json]


@dataclass(frozen=True)
class NodeEntry(OwnerEntry):
    name: str
    extras: Arrays
    #: "int64", "uint64" or "str", if the nodes have original ids.
    id_kind: str | None


@dataclass(frozen=True)
class RelationEntry(OwnerEntry):
    name: RelationName
    symmetric: bool
    #: The number of the relation whose rows, columns and splits this one shares.
    reverse_of: int | None
    offsets: ArrayEntry
    sources: ArrayEntry
    edge_ids: ArrayEntry | None
    ends: ArrayEntry | None

    def topology(self) -> list[ArrayEntry]:
        return [of for of in (self.offsets, self.sources, self.edge_ids, self.ends) if of]


class FramePart(NamedTuple):
    """A column that holds part of a `TensorFrame`."""

    column: str
    #: "dense", "embedding", "nested" or "target".
    kind: str
    #: Of the frame's own columns in it.
    names: list[str]
    #: Of embeddings: where each starts in a row, and where the last ends.
    starts: list[int]


@dataclass(frozen=True)
class Step:
    """A column that was added to a store after its import."""

    #: A node type, or `SRC___RELATION___DST`.
    of: str
    name: str
    #: `None` for an array of the user's.
    record: Json | None


@dataclass(frozen=True)
class Manifest:
    id: str
    typed: bool
    nodes: tuple[NodeEntry, ...]
    relations: tuple[RelationEntry, ...]
    #: Pairs of relations of which each lists the other's edges, flipped, in order.
    same_rows: tuple[tuple[tuple[str, ...], ...], ...]
    #: Oldest first, with the columns that have been replaced since.
    history: tuple[Step, ...] = ()
    #: By node type or `SRC___RELATION___DST`, and then by name.
    frames: Mapping[str, Mapping[str, list[FramePart]]] = field(default_factory=dict)

    @classmethod
    def of(cls, graph: _core.Graph) -> "Manifest":
        return cls.parse(json.loads(graph.manifest()))

    @classmethod
    def parse(cls, found: Json) -> "Manifest":
        attributes, types = found["attributes"], [of["name"] for of in found["nodes"]]

        def common(of: Json, count: int, key: str) -> tuple[Any, ...]:
            recorded = (attributes.get(name, {}).get(key, {}) for name in ("names", "derived"))
            return (count, _arrays(of["columns"]), _arrays(of["splits"]), *recorded)

        def nodes(of: Json) -> NodeEntry:
            name, kinds = of["name"], attributes.get("original_ids", {})
            own: Any = (name, _arrays(of["extras"]), kinds.get(name))
            return NodeEntry(*common(of, of["count"], name), *own)

        def relation(of: Json) -> RelationEntry:
            name = (types[of["src"]], of["name"], types[of["dst"]])
            topology = (of[part] for part in ("offsets", "sources", "edge_ids", "ends"))
            arrays = (array and ArrayEntry.parse(array) for array in topology)
            own: Any = (name, of["symmetric"], of["reverse_of"], *arrays)
            return RelationEntry(*common(of, of["rows"], "___".join(name)), *own)

        kinds = tuple(map(nodes, found["nodes"]))
        relations = tuple(map(relation, found["relations"]))
        owners: dict[str, OwnerEntry] = {of.name: of for of in kinds}
        owners |= {"___".join(of.name): of for of in relations}
        steps = [
            Step(of["of"], of["name"], of.get("record")) for of in attributes.get("history", [])
        ]
        return cls(
            found["id"],
            found["typed"],
            kinds,
            relations,
            tuple(tuple(map(tuple, pair)) for pair in attributes.get("same_rows", [])),
            tuple(steps or _steps_by_age(owners)),
            {
                owner: {key: [FramePart(*part) for part in parts] for key, parts in frames.items()}
                for owner, frames in attributes.get("frames", {}).items()
            },
        )

    def has_file(self, path: str) -> bool:
        groups = [
            group for of in (*self.nodes, *self.relations) for group in (of.columns, of.splits)
        ]
        groups += [of.extras for of in self.nodes]
        arrays = [array for group in groups for array in group.values()]
        topology = [array for of in self.relations for array in of.topology()]
        return any(array.path == path for array in (*arrays, *topology))


def _arrays(found: Json) -> Arrays:
    return {name: ArrayEntry.parse(array) for name, array in found.items()}


def _steps_by_age(owners: Mapping[str, OwnerEntry]) -> list[Step]:
    """The first release kept no history, but each file has the time when it was published."""
    aged = []
    for key, of in owners.items():
        for name in of.derivations.keys() & of.columns.keys():
            record: Any = of.derivations[name]
            depth = 0
            while isinstance(record, dict):
                aged.append(((of.columns[name].modified_ns, key, name, depth), record))
                record, depth = record.get("earlier"), depth - 1
    return [Step(at[1], at[2], record) for at, record in sorted(aged, key=lambda of: of[0])]


def is_spool(folder: Path) -> bool:
    return _has_format(folder, b'"graphspool-spool"')


def is_store(folder: Path) -> bool:
    return _has_format(folder, b'"graphspool-store"')


def _has_format(folder: Path, name: bytes) -> bool:
    """By the start of its manifest, which may be damaged further on."""
    try:
        with (folder / "manifest.json").open("rb") as file:
            return name in file.read(40)
    except OSError:
        return False


def damaged(folder: Path, cause: str) -> DamagedError:
    return DamagedError(
        f"{folder / 'manifest.json'}: malformed: {cause}. Restore it from a copy, or make it again."
    )
