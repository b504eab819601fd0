"""The TOML file that describes a graph's tables. `docs/importing.md` lists its keys."""

import dataclasses
import datetime
import sys
from pathlib import Path
from typing import Any

from ..._base import EDGE, NODE, InputError, unknown
from .decoding import decoded
from .schema import (
    ANY_NAME,
    UNKNOWN_CHOICES,
    EdgeRelation,
    EdgeTable,
    Fields,
    NodeTable,
    RandomSplit,
    Reading,
    Ref,
    Schema,
    Split,
    SplitFile,
    TimeSplit,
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
        if not isinstance(values, dict):
            raise InputError(f"{where}: must be a table of keys, not {values!r}. Correct it.")
        self.values, self.where = values, where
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
        if not isinstance(value, kinds) or (isinstance(value, bool) and bool not in kinds):
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise InputError(f"{self.where}: `{key}` is {value!r}. It must be {wanted}.")
        return value

    def ref(self, key: str, default: Ref | None = None) -> Any:
        return self.get(key, (str, int), default)

    def refs(self, key: str) -> list[Ref]:
        value = self.get(key, (list, str, int), [])
        values = value if isinstance(value, list) else [value]
        return [self.check(key, ref, (str, int)) for ref in values]

    def close(self) -> None:
        for key in self.values.keys() - set(self.known):
            raise InputError(f"{self.where}: {unknown('key', key, self.known)}")


def read_schema(path: Path) -> Schema:
    try:
        top = _Section(tomllib.loads(decoded(path)), str(path))
    except tomllib.TOMLDecodeError as error:
        hint = " In paths, write / for \\." if "\\" in str(error) or "hex" in str(error) else ""
        raise InputError(f"{path}: not valid TOML: {error}. Correct it.{hint}") from None
    root = _path(path.parent, top.get("root", (str,), "."))
    reading = _reading(top, Reading())
    nodes, edges = top.get("nodes", (dict,), {}), top.get("edges", (list, dict), _REQUIRED)
    top.close()
    edges = edges if isinstance(edges, list) else [edges]
    if not edges:
        raise InputError(f"{path}: `edges` is empty. Add an [[edges]] table.")
    plain_nodes = isinstance(nodes.get("file"), str)
    keys = _Section(edges[0], f"{path}, [[edges]]").values
    typed = len(edges) > 1 or "relation" in keys
    typed = typed or bool(nodes and not plain_nodes)
    if typed and plain_nodes:
        raise InputError(f"{path}: the edges have types, so write [nodes.TYPE] for [nodes].")

    schema = Schema(typed or "relation_column" in keys, [], [])
    for name, values in ({NODE: nodes} if plain_nodes else nodes).items():
        section = _Section(values, f"{path}, [nodes{'.' + name if typed else ''}]")
        file = _path(root, section.get("file", (str,), _REQUIRED))
        key, fields = section.ref("id"), _fields(section, root, of_nodes=True)
        schema.nodes.append(NodeTable(name, file, _reading(section, reading), key, fields))
        section.close()
    groups: dict[Path, list[_Section]] = {}
    for number, values in enumerate(edges, 1):
        section = _Section(values, f"{path}, [[edges]] number {number}")
        groups.setdefault(_path(root, section.get("file", (str,), _REQUIRED)), []).append(section)
    schema.edges = [_edges(file, group, root, reading, typed) for file, group in groups.items()]

    names = [relation.name for table in schema.edges for relation in table.relations]
    for repeated in (name for name in names if names.count(name) > 1 and name[1] != ANY_NAME):
        raise InputError(f"{path}: relation {repeated} is there twice. Name its files by one glob.")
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


def _edges(file: Path, group: list[_Section], root: Path, base: Reading, typed: bool) -> EdgeTable:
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


def _fields(section: _Section, root: Path, of_nodes: bool) -> Fields:
    fields = Fields(
        features=section.refs("features"),
        categories=section.refs("categories"),
        separator=section.get("separator", (str,)) or None,
        label=section.ref("label"),
        time=section.ref("time"),
        columns=section.refs("columns"),
        split=section.get("split", (str, int, dict)),
        fill=section.get("fill", (int, float)),
    )
    if isinstance(fields.split, dict):
        fields.split = _split(_Section(fields.split, f"{section.where}, split"), root, of_nodes)
    if isinstance(fields.split, TimeSplit) and fields.time is None:
        raise InputError(f"{section.where}: a split by time needs `time`. Name its column.")
    return fields


def _split(section: _Section, root: Path, of_nodes: bool) -> Split:
    split: Split
    if of_nodes and "file" in section.values:
        file = _path(root, section.get("file", (str,)))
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
