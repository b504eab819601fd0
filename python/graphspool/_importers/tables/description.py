"""The TOML file or the dict that describes a graph's tables. `docs/tables.md` lists its keys."""

import dataclasses
import datetime
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._arrays import describe
from ..._base import EDGE, NODE, InputError, is_storable, unknown, wrong_form
from ..pyg_data import source_of
from ..spec import Source
from .decoding import decoded
from .schema import (
    ANY_NAME,
    UNKNOWN_CHOICES,
    Condition,
    EdgeRelation,
    EdgeTable,
    Fields,
    Files,
    Frame,
    NodeTable,
    PathDate,
    RandomSplit,
    Reading,
    Ref,
    Schema,
    Split,
    SplitFile,
    TableSource,
    TimeSplit,
    is_table,
)

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_REQUIRED: Any = object()
_KINDS = {str: "text in quotes", int: "a whole number", float: "a number", bool: "true or false",
          list: "a list", dict: "a table", datetime.date: "a date"}  # fmt: skip


class _Section:
    """Hands out a table's values by type, and refuses the keys that nobody asked for."""

    def __init__(self, values: Any, where: str) -> None:
        if not isinstance(values, Mapping):
            raise InputError(f"{where}: must be a table of keys, not {values!r:.80}. Correct it.")
        self.values = {key: _as_in_toml(of) for key, of in values.items() if of is not None}
        self.where = where
        self.known: list[str] = []

    def get(self, key: str, kinds: tuple[type, ...], default: Any = None) -> Any:
        self.known.append(key)
        if key not in self.values:
            if default is _REQUIRED:
                there = ", ".join(self.values) or "no keys"
                raise InputError(f"{self.where}: `{key}` is missing (it has {there}). Add it.")
            return default
        return self.check(key, self.values[key], kinds)

    def check(self, key: str, value: Any, kinds: tuple[type, ...]) -> Any:
        if object in kinds:
            return value
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise InputError(f"{self.where}: `{key}` is {value!r:.80}. It must be {wanted}.")
        return value

    def ref(self, key: str, default: Ref | None = None) -> Any:
        return self.get(key, (str, int), default)

    def refs(self, key: str) -> list[Ref]:
        return [self.check(key, ref, (str, int)) for ref in self.many(key, [])]

    def many(self, key: str, default: Any) -> list[Any]:
        """A list, or one value that stands for a list of it."""
        value = self.get(key, (object,), default)
        return value if isinstance(value, list) else [value]

    def close(self) -> None:
        for key in self.values.keys() - set(self.known):
            raise InputError(f"{self.where}: {unknown('key', key, self.known)}")


def _as_in_toml(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_as_in_toml, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return dict(value) if isinstance(value, Mapping) else value


class _Sources:
    """Makes tables and arrays of what a description names."""

    def __init__(self, root: Path) -> None:
        self.root = root
        #: A table in memory is the same wherever it is given.
        self.frames: dict[int, Frame] = {}

    def table(self, section: _Section) -> TableSource:
        given = section.many("file", _REQUIRED)
        if len(given) == 1 and is_table(given[0]):
            name = f"the {type(given[0]).__name__} of {section.where.partition(', ')[2]}"
            return self.frames.setdefault(id(given[0]), Frame(given[0], name))
        if not (given and all(isinstance(path, str) for path in given)):
            remedy = (
                "Give a path, a list of paths or, in Python, a table of pandas, polars or Arrow"
            )
            raise wrong_form(f"{section.where}: `file`", section.values["file"], remedy)
        paths = tuple(_path(self.root, path) for path in given)
        return Files(paths) if len(paths) > 1 else paths[0]

    def array(self, value: Any, where: str) -> Source:
        is_path = isinstance(value, str)
        array = describe(_path(self.root, value)) if is_path else source_of(value, "features")
        if array is None or not (array.shape and is_storable(array.dtype)):
            remedy = "Give names of columns, and .npy files or arrays of numbers"
            raise wrong_form(f"{where}: `features`", value, remedy)
        return array


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return dict(tomllib.loads(decoded(path)))
    except tomllib.TOMLDecodeError as error:
        hint = " In paths, write / for \\." if "\\" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{path}: not valid TOML: {error}. Correct it.{hint}") from None


def schema_of(description: Any, path: str, folder: Path) -> Schema:
    """`path` names it in messages, and its paths start at `folder`."""
    top = _Section(description, path)
    root = _Sources(_path(folder, top.get("root", (str,), ".")))
    reading = _reading(top, Reading())
    nodes, edges = top.get("nodes", (dict,), {}), top.get("edges", (list, dict), _REQUIRED)
    top.close()
    edges = edges if isinstance(edges, list) else [edges]
    if not edges:
        raise InputError(f"{path}: `edges` is empty. Add an [[edges]] table.")
    plain_nodes = not isinstance(nodes.get("file", {}), Mapping)
    keys = _Section(edges[0], f"{path}, [[edges]]").values
    typed = len(edges) > 1 or "relation" in keys
    typed = typed or bool(nodes and not plain_nodes)
    if typed and plain_nodes:
        raise InputError(f"{path}: the edges have types, so write [nodes.TYPE] for [nodes].")

    schema = Schema(typed or "relation_column" in keys, [], [])
    for name, values in ({NODE: nodes} if plain_nodes else nodes).items():
        section = _Section(values, f"{path}, [nodes{'.' + name if typed else ''}]")
        file, where = root.table(section), _where(section)
        key, fields = section.ref("id"), _fields(section, root, of_nodes=True)
        schema.nodes.append(NodeTable(name, file, _reading(section, reading), key, fields, where))
        section.close()
    groups: dict[tuple[TableSource, tuple[Condition, ...]], list[_Section]] = {}
    for number, values in enumerate(edges, 1):
        section = _Section(values, f"{path}, [[edges]] number {number}")
        groups.setdefault((root.table(section), _where(section)), []).append(section)
    for (file, where), group in groups.items():
        schema.edges.append(_edges(file, group, root, reading, typed))
        schema.edges[-1].where = where

    names = [relation.name for table in schema.edges for relation in table.relations]
    for repeated in (name for name in names if names.count(name) > 1 and name[1] != ANY_NAME):
        raise InputError(f"{path}: relation {repeated} is there twice. Give `file` a list.")
    ends = dict.fromkeys(end for name in names for end in name[::2])
    for table in schema.nodes:
        if table.name not in ends:
            raise InputError(
                f"{path}: no relation has the node type {table.name!r}. They have: "
                f"{', '.join(ends)}. Check the spelling."
            )
    return schema


def _path(root: Path, text: str) -> Path:
    return root / Path(text.replace("\\", "/")).expanduser()


def _reading(section: _Section, defaults: Reading) -> Reading:
    flags = ("header", "comments", "verbatim", "adjacency")
    values = {
        name: section.get(name, (bool,) if name in flags else (str,), default)
        for name, default in dataclasses.asdict(defaults).items()
    }
    try:
        return Reading(**values)
    except InputError as error:
        raise InputError(f"{section.where}: {error}") from None


def _where(section: _Section) -> tuple[Condition, ...]:
    conditions, kinds = [], (str, int, float, bool, datetime.date)
    for column, given in section.get("where", (dict,), {}).items():
        is_table_of_tests = isinstance(given, Mapping)
        tests = _Section(given if is_table_of_tests else {"in": given}, f"{section.where}, where")
        found = {test: tests.many(test, []) for test in ("in", "not", "min", "max", "below")}
        tests.close()
        for test in tests.values or ["in"]:
            is_bound = test not in ("in", "not")
            values = tuple(tests.check(column, of, kinds[is_bound:]) for of in found[test])
            if len({isinstance(of, str) for of in values}) != 1 or (is_bound and len(values) > 1):
                raise InputError(
                    f"{tests.where}: `{column}` is {given!r:.80}. Give a value, a list of one kind "
                    "of value, or a table such as { min = 4 }."
                )
            conditions.append(Condition(column, test, values))
    return tuple(sorted(conditions, key=repr))


def _edges(
    file: TableSource, group: list[_Section], root: _Sources, base: Reading, typed: bool
) -> EdgeTable:
    """Relations from one file share its rows, and so its options."""
    shared = ["unknown", *dataclasses.asdict(base)]
    common = _Section({}, group[0].where)
    relations = []
    for section in group:
        section.known += shared
        for key in section.values.keys() & shared:
            if common.values.setdefault(key, section.values[key]) != section.values[key]:
                raise InputError(
                    f"{section.where}: `{key}` differs for the same file. Give it once."
                )
        named_by = section.ref("relation_column")
        untyped = EDGE if named_by is None else (NODE, ANY_NAME, NODE)
        name = tuple(section.get("relation", (list,), _REQUIRED if typed else untyped))
        if len(name) != 3 or not all(isinstance(part, str) and part for part in name):
            raise InputError(f'{section.where}: write relation = ["SOURCE", "NAME", "TARGET"].')
        if named_by is not None and name[1] != ANY_NAME:
            raise InputError(f'{section.where}: its column names the relations, so write "*" here.')
        ends, fields = (section.ref("src"), section.ref("dst")), _fields(section, root, False)
        undirected = section.get("undirected", (bool,), False)
        relations.append(EdgeRelation(name, *ends, fields, undirected, named_by))
        section.close()
    policy = common.get("unknown", (str,), "error")
    if policy not in UNKNOWN_CHOICES:
        raise InputError(f"{common.where}: `unknown` is {policy!r}. Choose from {UNKNOWN_CHOICES}.")
    return EdgeTable(file, _reading(common, base), policy, relations)


def _is_array(feature: Any) -> bool:
    return feature.endswith(".npy") if isinstance(feature, str) else hasattr(feature, "shape")


def _fields(section: _Section, root: _Sources, of_nodes: bool) -> Fields:
    features, labels = section.many("features", []), section.refs("label")
    is_pattern = isinstance(section.values.get("label"), list) and set("*?") & set(str(labels))
    is_single = len(labels) == 1 and not is_pattern
    time = section.get("time", (str, int, dict))
    if isinstance(time, dict):
        inner = _Section(time, f"{section.where}, time")
        time = PathDate(inner.get("file_name", (str,), _REQUIRED))
        inner.close()
        if "%" not in time:
            raise InputError(
                f'{inner.where}: `file_name` is a format, such as "%Y-%m-%d". Give one.'
            )
    fields = Fields(
        features=[
            section.check("features", of, (str, int)) for of in features if not _is_array(of)
        ],
        arrays=[root.array(of, section.where) for of in features if _is_array(of)],
        categories=section.refs("categories"),
        separator=section.get("separator", (str,)) or None,
        label=labels[0] if is_single else None,
        labels=[] if is_single else labels,
        time=time,
        columns=section.refs("columns"),
        split=section.get("split", (str, int, dict)),
        fill=section.get("fill", (int, float)),
    )
    if isinstance(fields.split, dict):
        fields.split = _split(_Section(fields.split, f"{section.where}, split"), root, of_nodes)
    if isinstance(fields.split, TimeSplit) and fields.time is None:
        raise InputError(f"{section.where}: a split by time needs `time`. Name its column.")
    return fields


def _split(section: _Section, root: _Sources, of_nodes: bool) -> Split:
    split: Split
    if of_nodes and "file" in section.values:
        file = root.table(section)
        split = SplitFile(file, section.ref("id"), section.ref("column", "split"))
        section.close()
        return split
    by = section.get("by", (str,), _REQUIRED)
    if by not in ("time", "random"):
        raise InputError(f'{section.where}: `by` is {by!r}. Write "time" or "random".')
    kinds = (int, float, datetime.date) if by == "time" else (int, float)
    given = {name: section.get(name, kinds) for name in ("val", "test")}
    parts = {name: value for name, value in given.items() if value is not None}
    split = TimeSplit(parts) if by == "time" else RandomSplit(parts, section.get("seed", (int,), 0))
    section.close()
    if not parts:
        raise InputError(f"{section.where}: give `val`, `test` or both.")
    if isinstance(split, RandomSplit) and not (
        all(share >= 0 for share in parts.values()) and sum(parts.values()) <= 1 and split.seed >= 0
    ):
        raise InputError(
            f"{section.where}: `val` and `test` are shares that add up to 1 at most, and `seed` "
            "is not negative. Correct them."
        )
    return split
