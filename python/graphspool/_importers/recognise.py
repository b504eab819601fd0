"""Telling what a path holds, and handing it to its reader."""

import itertools
import os
from pathlib import Path
from typing import Any

from .._base import InputError, MissingError
from . import folder, graphbolt, igb, mag240m, npz, ogb, saved_data, tables
from .archives import is_archive, unpack
from .spec import Context, GraphSpec
from .tables.finding import published_table, tables_under

_LAYOUTS = (mag240m, igb, graphbolt, ogb)
#: How far below the given folder a data set is looked for, and in how many folders of a level.
_DEPTH, _BREADTH = 3, 1000


def read(path: Path, context: Context, options: dict[str, Any]) -> GraphSpec:
    """`options` are for a lone table."""
    if is_archive(path):
        return read(_only_child(unpack(path, context)), context, options)
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        if path.name != "metadata.yaml":
            raise InputError(f"{path}: GraphBolt's description is named metadata.yaml. Rename it.")
        path = path.parent
    if not path.exists() and not set("*?[") & set(str(path)):
        raise MissingError(f"{path}: not found. Check the path.")
    if (path / "graph.toml").is_file():
        path /= "graph.toml"

    spec = None
    if path.is_file() and path.suffix.lower() in (".pt", ".pth"):
        refuse_options(path, options)
        spec = saved_data.read(path, context)
    elif path.is_file() and path.suffix.lower() == ".npz":
        refuse_options(path, options)
        spec = npz.read(path, context)
    elif path.is_dir():
        spec = _read_folder(path, context, options)
    return spec or tables.read(path, context, options)


def refuse_options(path: object, options: dict[str, Any]) -> None:
    for name in options:
        raise InputError(f"{path}: not a table, so {name} does not apply. Leave it out.")


def _only_child(path: Path) -> Path:
    children = list(path.iterdir())
    is_wrapper = len(children) == 1 and not is_archive(children[0]) and children[0].name != "raw"
    return _only_child(children[0]) if is_wrapper and children[0].is_dir() else path


def _read_folder(path: Path, context: Context, options: dict[str, Any]) -> GraphSpec | None:
    """`None` for a folder of tables."""
    inner = path.name in ("raw", "processed") and _layout_of(path.parent)
    is_arrays = any(child.name.lower() == "edge_index.npy" for child in path.iterdir())
    if not (inner or _layout_of(path)) and (is_arrays or next(path.glob("*___*/*.npy"), None)):
        refuse_options(path, options)
        return folder.read(path)
    if found := [path.parent] if inner else _find_sets(path):
        if len(found) > 1:
            names = ", ".join(str(each.relative_to(path)) for each in found)
            raise InputError(f"{path}: holds several data sets: {names}. Name one of them.")
        refuse_options(path, options)
        layout = _layout_of(found[0])
        spec = layout.read(found[0], context)
        spec.notes.insert(0, f"read {found[0].name} in the layout of {layout.NAME}")
        return spec
    if (path / "manifest.json").is_file() and next(path.glob("*.bin"), None):
        raise InputError(f"{path}: is graphspool's own already. Open it with graphspool.open.")
    if next(tables_under(path), None):
        return None
    if table := published_table(path):
        return tables.read(table, context, options)
    archives = [child for child in path.iterdir() if is_archive(child)]
    if len(archives) == 1:
        return read(archives[0], context, options)
    raise InputError(
        f"{path}: no graph here. The folder must hold {folder.LAYOUT}; or a data set of OGB, "
        "GraphBolt or IGB; or CSV, TSV or Parquet tables."
    )


def _layout_of(path: Path) -> Any:
    return next((layout for layout in _LAYOUTS if layout.matches(path)), None)


def _find_sets(root: Path) -> list[Path]:
    """Those nearest to `root`."""
    level = [root]
    for _ in range(_DEPTH + 1):
        if found := [path for path in level if _layout_of(path)]:
            return sorted(found)
        below = (child for path in level for child in path.glob("[!.]*/") if child.is_dir())
        level = list(itertools.islice(filter(_is_readable, below), _BREADTH))
    return []


def _is_readable(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK)
