"""`graphspool verify`."""

import argparse
import json
from pathlib import Path
from typing import Any

from .. import _core
from .._engine import Settings
from .._errors import DamagedError
from .._manifests import check_store
from .._sizes import show_size
from .._spool import summary_of
from .common import add_json, is_spool, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("verify", help="compare every byte with its checksum")
    parser.add_argument("path", metavar="PATH", type=Path, help="a store or a spool")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    engine = Settings.of().engine()
    if is_spool(args.path):
        spool = _core.Spool(engine, args.path)
        summary_of(spool, args.path)
        size, faults = spool.verify()
    else:
        graph = _core.Graph(engine, args.path)
        check_store(args.path, json.loads(graph.manifest()))
        size, faults = graph.verify()
    if args.json or not faults:
        facts = {"ok": not faults, "bytes": size, "faults": faults}
        report(args, facts, f"{args.path}: ok, {show_size(size)} checked")
    if faults:
        raise DamagedError("\n".join(faults))
