"""`graphspool derive`."""

import argparse
from pathlib import Path
from typing import Any

from .._graph import inner_graph
from .._importers import open
from .._jobs import OPERATIONS, derive
from .common import add_held_out, add_json, add_memory, report

_OPTIONS = {
    "of": ("OWNER", "the node type or the relation that gets the column"),
    "over": ("RELATION", "for mean and sum: the relation that leads to the neighbours"),
    "fit": ("SPLIT", "for standard and minmax: the split to fit on (default: train)"),
    "dtype": ("DTYPE", "float16, bfloat16, float32 or float64 (default: the source's)"),
    "name": ("NAME", "the new column (default: COLUMN if that is free, or COLUMN_OPERATION)"),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "derive",
        help="add a column: neighbours' mean or sum, a scaling, or a cast",
        epilog="example: graphspool derive mag.gs mean x --of author --over writes",
    )
    parser.add_argument("store", metavar="STORE", type=Path)
    parser.add_argument("operation", choices=OPERATIONS)
    parser.add_argument("column", metavar="COLUMN", help="the column to compute it from")
    for name, (metavar, text) in _OPTIONS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=text)
    parser.add_argument("--overwrite", action="store_true", help="replace a column of that name")
    add_memory(parser)
    add_held_out(parser, "none, with a warning")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    options = {name: getattr(args, name) for name in (*_OPTIONS, "overwrite", "memory", "held_out")}
    made = derive(args.store, args.operation, args.column, **options)
    graph = open(args.store)
    shape, of = (
        list(graph.column(made["name"], made["of"]).shape),
        inner_graph(graph).whose(made["of"]),
    )
    report(args, made, f"added column {made['name']}{of}: {made['dtype']} {shape}")
