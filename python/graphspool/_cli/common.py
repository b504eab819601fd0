"""Arguments and output that several commands share."""

import argparse
import json
import math
from collections.abc import Callable
from typing import Any

from .._graph import Graph
from .._importers import open


def fanout(text: str) -> tuple[int, ...]:
    try:
        hops = tuple(-1 if hop.strip() == "all" else int(hop) for hop in text.split(","))
    except ValueError:
        hops = ()
    if not hops or not all(-1 <= hop < 2**31 for hop in hops):
        raise argparse.ArgumentTypeError(f"{text!r} is not a fan-out such as 25,15 or all,all")
    return hops


def number(kind: type, least: float, limit: float, wanted: str) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value < limit:
            raise argparse.ArgumentTypeError(f"{text!r} is not a number {wanted}")
        return value

    return parse


COUNT = number(int, 1, 2**31, "that is whole and 1 or more")


def names(text: str) -> list[str]:
    return [name for name in map(str.strip, text.split(",")) if name]


def add_held_out(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--held-out",
        type=lambda text: [] if text == "none" else names(text),
        metavar="A,B",
        help=f"the edge splits to hide, such as val,test, or none (default: {default})",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_memory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory", metavar="SIZE", help="the budget, such as 4GiB (default: half the machine's)"
    )


def add_scratch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scratch",
        metavar="DIR",
        help="the scratch folder (default: ~/.cache/graphspool, or on a cluster a local disk)",
    )


def add_resources(parser: argparse.ArgumentParser) -> None:
    """For the commands that run a loader. `open_store` reads them."""
    add_memory(parser)
    add_scratch(parser)
    parser.add_argument(
        "--scratch-size", metavar="SIZE", help="the most it may take (default: half the free space)"
    )


def open_store(args: argparse.Namespace) -> Graph:
    return open(args.store, args.memory, args.scratch, args.scratch_size)


def report(args: argparse.Namespace, facts: dict[str, Any], text: str) -> None:
    print(json.dumps(facts) if args.json else text)
