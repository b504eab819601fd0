"""The `graphspool` command. Each subcommand is a module with `add_parser` and `run`."""

import argparse
import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from .._core import __version__
from .._errors import Error
from . import clean, derive, doctor, import_, info, predict, spool, train, verify

COMMANDS = (import_, derive, info, verify, train, predict, spool, doctor, clean)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"graphspool: warning: {message}", file=sys.stderr)


def _join_fanouts(words: Sequence[str]) -> list[str]:
    """argparse would take the value in `--fanout -1,-1` for an option."""
    joined: list[str] = []
    for word in words:
        if word.startswith("-1,") and joined and joined[-1].endswith("fanout"):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def make_parser() -> argparse.ArgumentParser:
    # An abbreviation that works today would break a script once a flag is added.
    exact: Any = functools.partial(argparse.ArgumentParser, allow_abbrev=False)
    parser = exact(
        prog="graphspool", description="Train graph neural networks on graphs larger than memory."
    )
    parser.add_argument("--version", action="version", version=f"graphspool {__version__}")
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=exact
    )
    for command in COMMANDS:
        known = set(subparsers.choices)
        command.add_parser(subparsers)
        for name in set(subparsers.choices) - known:
            subparsers.choices[name].set_defaults(run=command.run)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(_join_fanouts(sys.argv[1:] if argv is None else argv))
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        # A column's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return args.run(args) or 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError, ModuleNotFoundError) as error:
        print(f"graphspool: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("graphspool: interrupted", file=sys.stderr)
        return 130
