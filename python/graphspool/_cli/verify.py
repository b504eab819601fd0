"""`graphspool verify`."""

import argparse
from pathlib import Path
from typing import Any

from .. import _core
from .._engine import Settings
from .._errors import DamagedError
from .._sizes import show_size
from .common import add_json, is_spool, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("verify", help="compare every byte with its checksum")
    parser.add_argument("path", metavar="PATH", type=Path, help="a store or a spool")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    kind = _core.Spool if is_spool(args.path) else _core.Graph
    size, faults = kind(Settings.of().engine(), args.path).verify()
    if args.json or not faults:
        facts = {"ok": not faults, "bytes": size, "faults": faults}
        report(args, facts, f"{args.path}: ok, {show_size(size)} checked")
    if faults:
        raise DamagedError("\n".join(faults))
