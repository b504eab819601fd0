"""The files of Neo4j's and Neptune's bulk loaders, whose headers say what each column is."""

import dataclasses
import re
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ..._base import NODE, InputError, unknown
from ..spec import Context
from .arranged import Arrangement
from .lone import Roles, numeric_columns
from .reader import Table
from .schema import (
    ANY_NAME,
    BULK_KEY,
    EdgeRelation,
    EdgeTable,
    Fields,
    Files,
    NodeTable,
    Place,
    Reading,
    Schema,
)

_FIELD = re.compile(r"(.*?)(?::(\w+)(?:\((.*?)\))?(?:\[\]|\{.*\})*)?")
#: Neo4j's system columns, by Neptune's names.
_SYSTEM = {"ID": "~id", "START_ID": "~from", "END_ID": "~to", "TYPE": "~label", "LABEL": "~label"}


@dataclass
class _Header:
    #: Where each system column and each property is.
    columns: dict[str, int] = field(default_factory=dict)
    #: The node type of each column of ids.
    spaces: dict[str, str] = field(default_factory=dict)
    #: The properties that are declared to be text.
    texts: set[str] = field(default_factory=set)


def is_bulk(table: Table, roles: Roles) -> bool:
    """Not if the user has given the columns other roles."""
    given = (roles.src, roles.dst, roles.relation_column, roles.bipartite)
    return given == (None,) * 4 and any(map(BULK_KEY.fullmatch, table.names))


def _parse(path: Path, names: list[str]) -> _Header:
    header = _Header()
    for at, text in enumerate(names):
        found = _FIELD.fullmatch(text)
        name, kind, space = found.groups("") if found else (text, "", "")
        name = _SYSTEM.get(kind.upper(), name)
        if name in ("~id", "~from", "~to"):
            if name in header.spaces:
                raise InputError(f"{path}: an id has several columns. Join them into one.")
            header.spaces[name] = space or NODE
        if name and kind.upper() != "IGNORE":
            header.columns.setdefault(name, at)
        if kind.lower() in ("string", "char"):
            header.texts.add(name)
    if header.spaces.keys() - {"~id"} not in (set(), {"~from", "~to"}) or not header.spaces:
        raise InputError(
            f"{path}: its header names neither :ID, nor :START_ID and :END_ID (in Neptune's files, "
            "~id, or ~from and ~to). Put a header at the top of every file."
        )
    return header


def _arranged(
    headers: dict[Path, _Header], names: list[str], is_edges: bool, path: Path
) -> Arrangement:
    """The same columns for every file of a table. One that a file lacks is empty."""
    own = headers[path].columns
    return [(name, own.get(name, "to" if is_edges and name == "~label" else "")) for name in names]


def bulk_schema(
    paths: list[Path], reading: Reading, roles: Roles, context: Context
) -> tuple[Schema, list[Table]]:
    """Each id space is a node type, and each type of relationship a relation."""
    reading = dataclasses.replace(reading, header=True, comments=False, decimal=".", verbatim=True)
    headers = {path: _parse(path, Table(path, reading, [], context).names) for path in paths}
    groups: dict[tuple[str, ...], list[Path]] = {}
    for path, header in headers.items():
        keys = ["~from", "~to"] if "~from" in header.spaces else ["~id"]
        groups.setdefault(tuple(header.spaces[key] for key in keys), []).append(path)
    if all(len(spaces) == 1 for spaces in groups):
        raise InputError(f"{paths[0]}: holds nodes. Import the folder that also has the edges.")
    known = dict.fromkeys(name for of in headers.values() for name in of.columns)
    for name in (ref for ref in roles.refs() if ref not in known):
        raise unknown("property", name, [name for name in known if name[0] != "~"])

    schema, tables = Schema(any(set(spaces) != {NODE} for spaces in groups), [], []), []
    for spaces, files in groups.items():
        is_edges, own = len(spaces) == 2, [headers[path] for path in files]
        names = list(dict.fromkeys(name for header in own for name in header.columns))
        source = Files(tuple(files)) if len(files) > 1 else files[0]
        table = Table(source, reading, [], context, partial(_arranged, headers, names, is_edges))
        tables.append(table)
        texts = {name for header in own for name in header.texts}
        fields = _fields(table, roles, texts)
        if is_edges:
            named = "~label" if "~label" in names else None
            triple = (spaces[0], ANY_NAME if named else "to", spaces[1])
            relation = EdgeRelation(triple, "~from", "~to", fields, False, named)
            schema.edges.append(EdgeTable(source, reading, roles.unknown, [relation]))
            schema.typed |= named is not None
        else:
            fields.columns += ["~label"] * ("~label" in names)
            schema.nodes.append(NodeTable(spaces[0], source, reading, "~id", fields))
    return schema, tables


def _fields(table: Table, roles: Roles, texts: set[str]) -> Fields:
    time = roles.time if roles.time in table.names else None
    free = [at for at, name in enumerate(table.names) if name[0] != "~" and name != time]
    fields = Fields(time=time, separator=";")
    if roles.columns is not None:
        fields.columns = [Place(at + 1) for at in free if table.names[at] in roles.columns]
        return fields
    fields.columns = numeric_columns(table, [at for at in free if table.names[at] not in texts])
    if texts:
        table.note(f"left out {', '.join(map(repr, sorted(texts)))}: text (see --columns)")
    return fields
