"""Checking a `GraphSpec`, and having the engine write it as a store."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core
from .._arrays import Array, FileArray, LiveArray, bytes_of, is_plain
from .._base import (
    BudgetError,
    Error,
    InputError,
    PathLike,
    RelationName,
    Size,
    absolute,
    check_row,
    dtype_name,
    explained,
    free_name,
    is_reserved,
    memory_remedy,
    show_size,
    storage_error,
)
from .._engine import Settings
from .spec import Context, GraphSpec, NodeSpec, RelationSpec, Source

LEAST_BYTES = 32 << 20


def write(
    read: Callable[[Context], GraphSpec],
    store: PathLike,
    *,
    undirected: bool = False,
    copy: bool = True,
    memory: Size | None = None,
) -> list[str]:
    """Claim the name `store`, call `read`, and build what it returns. Returns the notes."""
    engine = Settings.of(memory).engine()
    if engine.memory_bytes < LEAST_BYTES:
        given, least = show_size(engine.memory_bytes), f"{LEAST_BYTES >> 20}MiB"
        remedy = f"Give at least {least}. {memory_remedy()}".strip()
        raise BudgetError(f"a memory budget of {given} is too small to import. {remedy}")
    staging = _core.Import(absolute(store))
    try:
        with explained(store):
            work = staging.folder / "work"
            work.mkdir()
            spec = read(Context(work, engine.memory_bytes, engine))
            _rename_reserved(spec)
            # Under `ulimit -v`, the libraries that the reader loaded have taken their share.
            engine = Settings.of(memory).engine()
            recipe = _Recipe(spec, work, copy)
            described = {
                "typed": spec.typed,
                "nodes": [recipe.node_type(name) for name in spec.nodes],
                "relations": [recipe.relation(name, undirected) for name in spec.relations],
                "attributes": spec.attributes,
                "memory_bytes": engine.memory_bytes,
                "threads": engine.threads,
            }
            staging.build(engine, json.dumps(described), recipe.arrays)
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise storage_error(error.filename or store, "import it", error) from None
    finally:
        staging.close()
    return spec.notes


def write_nodes(store: Path, node_type: str, columns: dict[str, Source], memory_bytes: int) -> None:
    """A store of rows alone, with no edges."""
    spec = GraphSpec(True, {node_type: NodeSpec(None, columns)}, {})
    write(lambda _: spec, store, memory=max(memory_bytes, LEAST_BYTES))


def _rename_reserved(spec: GraphSpec) -> None:
    owners: list[tuple[Any, Any]] = [*spec.nodes.items(), *spec.relations.items()]
    for owner, of in owners:
        of_nodes = isinstance(owner, str)
        for name in [name for name in of.columns if is_reserved(name, of_nodes, spec.typed)]:
            new = free_name(name, of.columns)
            of.columns = {new if key == name else key: rows for key, rows in of.columns.items()}
            names = spec.attributes.get("names", {}).get(owner if of_nodes else "___".join(owner))
            if names and name in names:
                names[new] = names.pop(name)
            whose = f" of {owner!r}" if spec.typed else ""
            spec.notes.append(f"renamed {name}{whose} to {new}: batches have their own {name}")


class _Recipe:
    def __init__(self, spec: GraphSpec, work: Path, copy: bool) -> None:
        self.spec, self.work, self.copy = spec, work, copy
        self.arrays: list[Callable[[int, int], np.ndarray]] = []
        self.type_numbers = {name: at for at, name in enumerate(spec.nodes)}
        self.paired = {tuple(of) for pair in spec.attributes.get("same_rows", []) for of in pair}

    def label(self, source: Source, name: str) -> str:
        """The path, unless that is one which an importer made up."""
        is_known = isinstance(source, FileArray) and source.path.parent != self.work
        return str(source.path) if isinstance(source, FileArray) and is_known else name

    def node_type(self, name: str) -> dict[str, Any]:
        nodes = self.spec.nodes[name]
        of = f" of {name!r}" if self.spec.typed else ""
        count, witness = nodes.count, ""
        if count is None and nodes.columns:
            # The length that most columns have; on a tie, that of the features.
            names = sorted(nodes.columns, key=lambda column: column != "x")
            count = Counter(nodes.columns[column].shape[0] for column in names).most_common(1)[0][0]
            first = next(column for column in names if nodes.columns[column].shape[0] == count)
            witness = f", going by {self.label(nodes.columns[first], first)}"
        return {
            "name": name,
            "count": count,
            "columns": self.columns(nodes.columns, count, f"nodes{of}{witness}", of),
            "splits": self.splits(nodes.splits, count, of),
            "extras": {key: self.input(array, key + of) for key, array in nodes.extras.items()},
        }

    def relation(self, name: RelationName, undirected: bool) -> dict[str, Any]:
        relation, (src, middle, dst) = self.spec.relations[name], name
        of = f" of {name!r}" if self.spec.typed else ""
        ends = self.ends(relation, f"edge_index{of}")
        both_ways = undirected or relation.undirected
        twins = {(dst, f"rev_{middle}", src), (dst, middle.removeprefix("rev_"), src)} - {name}
        if middle == middle.removeprefix("rev_"):
            twins.discard((dst, middle, src))
        if both_ways and (name in self.paired or any(of in self.spec.relations for of in twins)):
            self.spec.notes.append(f"{name!r} has its reverse already")
            both_ways = False
        return {
            "src": self.type_numbers[src],
            "name": middle,
            "dst": self.type_numbers[dst],
            "ends": ends,
            "symmetric": both_ways and src == dst,
            "keeps_repeats": relation.keeps_repeats and not undirected,
            "reverse": f"rev_{middle}" if both_ways and src != dst else None,
            "columns": self.columns(relation.columns, ends["shape"][0], f"edges{of}", of),
            "splits": self.splits(relation.splits, ends["shape"][0], of),
        }

    def ends(self, relation: RelationSpec, name: str) -> dict[str, Any]:
        edges = relation.edge_index
        if edges.shape == (0,):
            edges = np.empty((2, 0), np.int64)
        if len(edges.shape) != 2 or 2 not in edges.shape or edges.dtype == bool:
            raise InputError(
                f"{self.label(edges, name)}: is {edges.dtype} of shape {edges.shape}, but edges "
                "are numbers of shape [2, E] or [E, 2]."
            )
        return self.input(edges.T if edges.shape[0] == 2 else edges, name)

    def columns(
        self, columns: dict[str, Source], count: int | None, counted: str, of: str
    ) -> dict[str, Any]:
        for name, column in columns.items():
            if column.shape[:1] != (count,):
                raise InputError(
                    f"{self.label(column, name + of)}: has shape {column.shape}, but there are "
                    f"{count} {counted}. A column's length must be one row for each; fix it or "
                    "remove it."
                )
            check_row(self.label(column, name + of), column.shape, column.dtype.itemsize)
        return {name: self.input(of_, name + of, not self.copy) for name, of_ in columns.items()}

    def splits(self, splits: dict[str, Source], count: int | None, of: str) -> dict[str, Any]:
        described = {}
        for name, ids in splits.items():
            label = self.label(ids, f"split {name}{of}")
            lengths = [length for length in ids.shape if length != 1] or [1]
            if len(lengths) > 1 or (ids.dtype == bool and count not in (None, lengths[0])):
                raise InputError(
                    f"{label}: is {ids.dtype} of shape {ids.shape}, but a split is a list of ids, "
                    f"or a mask of length {count}."
                )
            if ids.dtype == bool:
                if isinstance(ids, FileArray):
                    ids = Array(ids.path, bool, offset=ids.offset, shape=ids.shape)[:]
                ids = np.flatnonzero(ids)
                lengths = [len(ids)]
            described[name] = {**self.input(ids, label), "shape": lengths, "fortran": False}
        return described

    def input(self, source: Source, name: str, refer: bool = False) -> dict[str, Any]:
        label = self.label(source, name)
        described = engine_input(source, label, self.arrays)
        if refer and isinstance(source, FileArray) and not source.path.is_relative_to(self.work):
            described["refer"] = is_plain(source)
            if not is_plain(source):
                self.spec.notes.append(f"copied {label}: it is big-endian or in Fortran order")
        return described


def engine_input(
    source: Source, label: str, arrays: list[Callable[[int, int], np.ndarray]]
) -> dict[str, Any]:
    """How the engine finds an array that it is to copy. One in memory joins `arrays`."""
    location: dict[str, Any]
    if isinstance(source, FileArray):
        location = {"file": {"path": str(source.path.resolve()), "offset": source.offset}}
        fortran = source.fortran
    else:
        fortran, location = False, {"memory": len(arrays)}
        if isinstance(source, LiveArray):
            arrays.append(source.span)
        else:
            fortran = source.flags.f_contiguous and not source.flags.c_contiguous
            flat = bytes_of(np.ascontiguousarray(source.T if fortran else source))
            arrays.append(lambda offset, count: flat[offset : offset + count])
    return {
        "label": label,
        "location": location,
        "dtype": dtype_name(source.dtype, label),
        "shape": source.shape,
        "fortran": fortran,
        "big_endian": not source.dtype.isnative,
        "refer": False,
    }
