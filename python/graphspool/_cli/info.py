"""`graphspool info`."""

import argparse
from pathlib import Path
from typing import Any

from .. import _core
from .._base import Owner, show_size
from .._engine import Settings, SpoolSummary, is_spool
from .._graph import InnerGraph, inner_graph
from .._importers import open
from .common import add_json, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("info", help="describe a store or a spool")
    parser.add_argument("path", metavar="PATH", type=Path)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    report(args, *(describe_spool if is_spool(args.path) else describe_store)(args.path))


def _describe(graph: InnerGraph, owner: Owner, lines: list[str]) -> dict[str, Any]:
    columns, splits = {}, {}
    for name, array in graph.entry(owner).columns.items():
        external = array.path if Path(array.path).is_absolute() else None
        bits = array.codec and array.codec.bits
        facts = {"dtype": array.dtype, "shape": list(array.shape), "file": external}
        columns[name] = {**facts, "bits": bits, "bytes": array.stored_bytes}
        size = show_size(array.stored_bytes) + (f" in {bits} bits" if bits else "")
        where = f", in {external}" if external else ""
        lines.append(f"  column {name}: {array.dtype} {list(array.shape)}, {size}{where}")
    for name in graph.splits(owner):
        splits[name] = graph.split_size(name, owner)
        lines.append(f"  split {name}: {splits[name]:,}")
    return {"columns": columns, "splits": splits}


def describe_store(path: Path) -> tuple[dict[str, Any], str]:
    graph = inner_graph(open(path))
    lines, nodes, relations = [f"store {path}"], [], []
    for name in graph.node_types:
        count = graph.count(name)
        lines.append(f"{name + ': ' if graph.typed else ''}{count:,} nodes")
        nodes.append({"name": name, "count": count, **_describe(graph, name, lines)})
    for relation, entry in zip(graph.relations, graph.store.manifest.relations, strict=True):
        count, title = graph.count(relation), f"({', '.join(relation)}): "
        ways = ", each in both directions" if entry.edge_ids else ", counting both directions"
        ways = ways if entry.symmetric else ""
        lines.append(f"{title if graph.typed else ''}{count:,} edges{ways}")
        facts = {"name": relation, "count": count, "symmetric": entry.symmetric}
        relations.append({**facts, **_describe(graph, relation, lines)})
    extras = {}
    for name, array in graph.extras().items():
        extras[name] = {"dtype": array.dtype, "shape": list(array.shape)}
        lines.append(f"extra {name}: {array.dtype} {list(array.shape)}")
    facts = {"kind": "store", "typed": graph.typed, "nodes": nodes, "relations": relations}
    return {**facts, "extras": extras}, "\n".join(lines)


def describe_spool(path: Path) -> tuple[dict[str, Any], str]:
    found = SpoolSummary.of(_core.Spool(Settings.of().engine(), path))
    store = found.layout.store and found.layout.store.path
    facts = {name: getattr(found, name) for name in ("epochs", "batches", "bytes", "hot_bytes")}
    lines = [
        f"spool {path}",
        f"epochs: {found.epochs}, of {found.batches:,} batches each",
        f"ranks: {found.parts}",
        f"size: {show_size(found.bytes)}, of which {show_size(found.hot_bytes)} is hot rows",
        f"rows come from {store}" if store else "it needs no store",
    ]
    return {"kind": "spool", **facts, "world_size": found.parts, "store": store}, "\n".join(lines)
