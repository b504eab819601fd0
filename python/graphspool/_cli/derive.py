"""`graphspool derive`."""

import argparse
from pathlib import Path
from typing import Any

from .._base import show_size
from .._graph import inner_graph
from .._importers import open
from .._jobs import NORMS, OPERATIONS, derive
from .common import add_held_out, add_json, add_memory, report

_OPTIONS = {
    "of": ("OWNER", "the node type or the relation that gets the column"),
    "over": ("RELATION", "for mean, sum and propagate: the relation to the neighbours"),
    "weights": ("COLUMN", "for mean, sum and propagate: an edge column that weighs the edges"),
    "fit": ("SPLIT", "for standard and minmax: the split to fit on, or all (default: train)"),
    "dtype": ("DTYPE", "float16, bfloat16, float32 or float64 (default: the source's)"),
    "name": ("NAME", "the new column (default: COLUMN if that is free, or COLUMN_OPERATION)"),
}


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "derive",
        help="add a column: neighbours' mean or sum, hops, a scaling, a cast, or fewer bits",
        epilog="example: graphspool derive mag.gs mean x --of author --over writes",
    )
    parser.add_argument("store", metavar="STORE", type=Path)
    parser.add_argument("operation", choices=OPERATIONS)
    parser.add_argument("column", metavar="COLUMN", help="the column to compute it from")
    for name, (metavar, text) in _OPTIONS.items():
        parser.add_argument(f"--{name}", metavar=metavar, help=text)
    parser.add_argument("--bits", metavar="8|4", type=int, help="for quantize (default: 8)")
    parser.add_argument("--hops", type=int, help="for propagate: a column each (default: 1)")
    parser.add_argument("--norm", choices=NORMS, help="for propagate (default: sym)")
    parser.add_argument("--self-loops", action="store_true", help="for propagate: add loops")
    parser.add_argument("--overwrite", action="store_true", help="replace a column of that name")
    add_memory(parser)
    add_held_out(parser, "none, with a warning")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    names = (*_OPTIONS, "bits", "hops", "norm", "self_loops", "overwrite", "memory", "held_out")
    options = {name: getattr(args, name) for name in names}
    made = derive(args.store, args.operation, args.column, **options)
    graph, name, of = inner_graph(open(args.store)), made["name"], made["of"]
    column = graph.column(name, of)
    added = made.get("names", [name])
    listed = f"column {name}" if len(added) == 1 else f"columns {added[0]} to {name}"
    text = f"added {listed}{graph.whose(of)}: {made['dtype']} {list(column.shape)}"
    if "error" in made:
        size = show_size(graph.entry(of).columns[name].stored_bytes)
        text += f", {size} in {made['bits']} bits where floats take {show_size(column.nbytes)}"
        text += f"\n{_describe_error(made['error'])}"
    report(args, made, text)


def _describe_error(error: dict[str, Any]) -> str:
    text = (
        f"rounding error: {error['relative']:.2%} of a place's standard deviation, and at worst "
        f"{error['worst_relative']:.2%}, in place {error['worst_place']}; "
        f"root mean square {error['rms']:.3g}, largest {error['max']:.3g}"
    )
    if error["coarse_rows"]:
        text += f"\nrows that are coarse, for having several outliers: {error['coarse_rows']:,}"
    return text
