"""CSV, TSV, Parquet and tables in memory, read through Arrow."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..._base import InputError, unknown
from ..spec import Context, GraphSpec
from ..work import with_arrow_loaded
from .schema import UNKNOWN_CHOICES, Frame, Reading, is_table

__all__ = ["OPTIONS", "is_table", "read"]

_READING = [field.name for field in dataclasses.fields(Reading)]
OPTIONS = ["src", "dst", "time", "columns", "relation_column", "bipartite", "unknown", *_READING]


def read(source: Any, context: Context, options: dict[str, Any]) -> GraphSpec:
    """A description, in TOML or as a dict; or else a lone edge table, by its path or in memory."""
    source = Frame(source, f"the {type(source).__name__}") if is_table(source) else source
    where = "the description" if isinstance(source, Mapping) else source
    try:
        context = with_arrow_loaded(context)
        from .assemble import assemble
        from .bulk import bulk_schema, is_bulk
        from .description import read_toml, schema_of
        from .lone import Roles, lone_schema
        from .reader import Table
    except ModuleNotFoundError as error:
        remedy = "Run: pip install 'graphspool[tables]'"
        raise InputError(f"{where}: reading tables needs {error.name}. {remedy}") from None
    is_toml = isinstance(source, Path) and source.suffix.lower() == ".toml"
    if is_toml or isinstance(source, Mapping):
        for name in options:
            raise InputError(f"{where}: put `{name}` in it, beside its table.")
        values, folder = (read_toml(source), source.parent) if is_toml else (source, Path.cwd())
        return assemble(schema_of(values, str(where), folder), context, [])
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
