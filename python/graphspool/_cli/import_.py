"""`graphspool import`."""

import argparse
from pathlib import Path
from typing import Any

from .._importers import import_graph
from .common import add_json, add_memory, report
from .info import describe_store


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("import", help="make a store from a graph's files")
    parser.add_argument("source", metavar="SOURCE", help="a folder of .npy files")
    parser.add_argument("store", metavar="STORE", type=Path, help="the store to make")
    parser.add_argument("--undirected", action="store_true", help="add each edge's reverse")
    parser.add_argument(
        "--no-copy", action="store_true", help="leave columns in their files, which must not change"
    )
    add_memory(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    notes = import_graph(
        args.source,
        args.store,
        undirected=args.undirected,
        copy=not args.no_copy,
        memory=args.memory,
    )
    facts, text = describe_store(args.store)
    report(args, {**facts, "notes": notes}, "\n".join([text, *(f"note: {n}" for n in notes)]))
