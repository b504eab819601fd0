"""`graphspool verify`."""

import argparse
from pathlib import Path
from typing import Any

from .. import _core
from .._base import DamagedError, InputError, MissingError, show_size
from .._engine import Settings, is_spool
from .common import add_json, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("verify", help="compare every byte with its checksum")
    parser.add_argument("path", metavar="PATH", type=Path, help="a store or a spool")
    parser.add_argument(
        "--upgrade",
        action="store_true",
        help="add the checksums of single rows to a store that lacks them",
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    engine, upgraded = Settings.of().engine(), 0
    if is_spool(args.path):
        if args.upgrade:
            raise InputError(f"{args.path}: a spool needs no upgrade. Leave --upgrade out.")
        size, faults = _core.Spool(engine, args.path).verify()
    else:
        upgraded = _upgrade(engine, args.path) if args.upgrade else 0
        size, faults = _core.Graph(engine, args.path).verify()
    if args.json or not faults:
        facts = {"ok": not faults, "bytes": size, "faults": faults, "upgraded": upgraded}
        added = f", and checksums added to {upgraded} arrays" if upgraded else ""
        report(args, facts, f"{args.path}: ok, {show_size(size)} checked{added}")
    if faults:
        raise DamagedError("\n".join(faults))


def _upgrade(engine: _core.Engine, path: Path) -> int:
    """How many arrays got checksums. Damage leaves the store as it is, for `verify` to list."""
    try:
        return _core.upgrade(engine, path)
    except (DamagedError, MissingError):
        if _core.Graph(engine, path).verify()[1]:
            return 0
        raise
