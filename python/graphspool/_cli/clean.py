"""`graphspool clean`."""

import argparse
from typing import Any

from .._base import show_size
from .._engine import Settings
from .common import add_json, add_scratch, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "clean", help="empty the scratch folder of all that is not in use"
    )
    add_scratch(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    settings = Settings.of(scratch=args.scratch)
    freed, left = settings.engine().clean()
    kept = f"; {show_size(left)} is in use by running jobs" if left else ""
    facts = {"scratch": settings.scratch, "freed_bytes": freed, "in_use_bytes": left}
    report(args, facts, f"{settings.scratch}: freed {show_size(freed)}{kept}")
