"""`graphspool import`."""

import argparse
from pathlib import Path
from typing import Any

from .._jobs import import_graph
from .common import add_json, add_memory, names, report
from .info import describe_store

_TABLE_OPTIONS = {
    "src": ("COLUMN", "the edges' sources: a name, or a position from 1"),
    "dst": ("COLUMN", "the edges' destinations"),
    "time": ("COLUMN", "the edges' times: numbers or dates"),
    "columns": ("A,B", "the other columns to keep (default: those of numbers or dates)"),
    "relation_column": ("COLUMN", "make one relation for each name in it, as for triples"),
    "bipartite": (None, "whether sources and destinations are two node types"),
    "unknown": ("drop", "drop the rows with an empty end"),
    "header": (None, "whether there is a row of names"),
    "delimiter": (
        "CHARACTER",
        "between columns, such as ; or ::, or tab, or space for any run of spaces",
    ),
    "encoding": ("NAME", "of the text, if not UTF-8, UTF-16 or Windows-1252"),
    "comments": (None, "whether # starts a comment, where it may be part of an id"),
    "verbatim": (None, "take ids like NULL and 2.0, and classes like NA, as they are written"),
    "adjacency": (None, "each row is a node and then its neighbours"),
    "decimal": ("MARK", "a point or a comma"),
    "dates": ("ORDER", "dmy, mdy, ymd, or excel for serial numbers"),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("import", help="make a store from a graph's files")
    parser.add_argument(
        "source",
        metavar="SOURCE",
        help="a data set's folder or archive, a folder of .npy files, a .pt or .npz file, an edge "
        "table (a file, a folder or a quoted glob), or a .toml file that describes several tables",
    )
    parser.add_argument("store", metavar="STORE", type=Path, help="the store to make")
    parser.add_argument("--undirected", action="store_true", help="add each edge's reverse")
    parser.add_argument(
        "--no-copy", action="store_true", help="leave columns in their files, which must not change"
    )
    parser.add_argument(
        "--like",
        metavar="OLD",
        type=Path,
        help="keep this store's node, class and category numbers, and derive its columns again",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace STORE, if it is a store")
    add_memory(parser)
    add_json(parser)
    group = parser.add_argument_group("a lone edge table", "What is not given is inferred.")
    for name, (metavar, text) in _TABLE_OPTIONS.items():
        flag = f"--{name.replace('_', '-')}"
        if name in ("verbatim", "adjacency"):
            group.add_argument(flag, action="store_const", const=True, help=text)
        elif metavar is None:
            group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
        else:
            parse: Any = names if name == "columns" else str
            group.add_argument(flag, metavar=metavar, type=parse, help=text)


def run(args: argparse.Namespace) -> None:
    notes = import_graph(
        args.source,
        args.store,
        undirected=args.undirected,
        copy=not args.no_copy,
        memory=args.memory,
        like=args.like,
        overwrite=args.overwrite,
        **{name: getattr(args, name) for name in _TABLE_OPTIONS},
    )
    facts, text = describe_store(args.store)
    report(args, {**facts, "notes": notes}, "\n".join([text, *(f"note: {n}" for n in notes)]))
