"""CSV, TSV and Parquet, read through Arrow."""

import dataclasses
from pathlib import Path
from typing import Any

from ..._base import InputError, unknown
from ..spec import Context, GraphSpec
from ..work import with_arrow_loaded
from .schema import UNKNOWN_CHOICES, Reading

_READING = [field.name for field in dataclasses.fields(Reading)]
OPTIONS = ["src", "dst", "time", "columns", "relation_column", "bipartite", "unknown", *_READING]


def read(source: Path, context: Context, options: dict[str, Any]) -> GraphSpec:
    """A TOML description, or else a lone edge table: a file, a folder of files or a glob."""
    try:
        context = with_arrow_loaded(context)
        from .assemble import assemble
        from .bulk import bulk_schema, is_bulk
        from .lone import Roles, lone_schema
        from .reader import Table
        from .toml import read_schema
    except ModuleNotFoundError as error:
        remedy = "Run: pip install 'graphspool[tables]'"
        raise InputError(f"{source}: reading tables needs {error.name}. {remedy}") from None
    if source.suffix.lower() == ".toml":
        if options:
            raise InputError(
                f"{source}: put `{next(iter(options))}` in the file, beside its table."
            )
        return assemble(read_schema(source), context, [])
    if options.get("unknown", "error") not in UNKNOWN_CHOICES:
        raise unknown("choice for unknown:", options["unknown"], UNKNOWN_CHOICES)
    reading = Reading(**{name: options[name] for name in _READING if name in options})
    others = {name: value for name, value in options.items() if name not in _READING}
    if isinstance(others.get("columns"), str | int):
        others["columns"] = [others["columns"]]
    roles = Roles(**others)
    table = Table(source, reading, roles.refs(), context)
    if is_bulk(table, roles):
        schema, tables = bulk_schema(list(table.paths), reading, roles, context)
        return assemble(schema, context, tables)
    return assemble(lone_schema(table, roles), context, [table])
