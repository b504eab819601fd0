"""The `graphspool` command. Each subcommand is a module with `add_parser` and `run`."""

import argparse
import functools
import io
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from .._base import Error, explained
from .._core import __version__
from . import clean, derive, doctor, import_, info, predict, spool, train, verify
from .stdout import checked_stdout

__all__ = ["main"]

COMMANDS = (import_, derive, info, verify, train, predict, spool, doctor, clean)


def _say(text: str) -> None:
    with suppress(OSError):  # stderr may be on the disk that is full
        print(f"graphspool: {text}", file=sys.stderr)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _say(f"warning: {message}")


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
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        # A column's name may have letters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), checked_stdout():
            warnings.showwarning = _show_warning
            args = make_parser().parse_args(_join_fanouts(sys.argv[1:] if argv is None else argv))
            with explained(getattr(args, "store", None) or getattr(args, "path", "scratch")):
                return args.run(args) or 0
    except BrokenPipeError:
        return 141
    except (Error, OSError, ModuleNotFoundError) as error:
        _say(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _say("interrupted")
        return 130
