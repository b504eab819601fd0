"""Arguments and output that several commands share."""

import argparse
import json
from pathlib import Path
from typing import Any


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_memory(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--memory", metavar="SIZE", help="the budget, such as 4GiB (default: half the machine's)"
    )


def add_scratch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scratch", metavar="DIR", help="the scratch folder (default: ~/.cache/graphspool)"
    )


def report(args: argparse.Namespace, facts: dict[str, Any], text: str) -> None:
    print(json.dumps(facts) if args.json else text)


def is_spool(path: Path) -> bool:
    try:
        with (path / "manifest.json").open("rb") as file:
            return b'"graphspool-spool"' in file.read(40)
    except OSError:
        return False
