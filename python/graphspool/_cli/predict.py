"""`graphspool predict`: write a trained model's answers."""

import argparse
from pathlib import Path
from typing import Any

from .._base import InputError, explained
from .._training import outputs
from .._training.model_spec import metric_name
from .._training.startup import load_frameworks
from .common import COUNT, add_held_out, add_json, add_resources, fanout, open_store, report


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="write a trained model's classes, values, scores, embeddings or recommendations",
        description="OUT's ending chooses the format: .npy (with the ids in a second file), "
        ".parquet, or .npz for a submission to OGB. Answers about edges go to .parquet.",
    )
    add = parser.add_argument
    add("store", type=Path, metavar="STORE")
    add("out", type=Path, metavar="OUT")
    add("--run", type=Path, dest="folder", metavar="RUN", help="default: the store's latest run")
    rows = parser.add_mutually_exclusive_group().add_argument
    rows("--split", metavar="NAME", help="default: all nodes or edges; test-dev for a submission")
    rows("--pairs", type=Path, metavar="FILE", help="score this table of sources and destinations")
    add("--relation", metavar="RELATION", help="only this one, of a run that has several")
    add("--top", type=COUNT, metavar="K", help="how many to recommend (default: the run's)")
    add("--output", choices=outputs.KINDS, default="classes", help="or a regression's values")
    add("--dtype", choices=["float32", "float16"], default="float32", help="of scores, embeddings")
    add("--exact", action="store_true", help="use all neighbours, in place of a sample")
    add("--fanout", type=fanout, metavar="N,N", help="default: the run's --eval-fanout")
    add("--batch-size", type=COUNT, metavar="N", help="default: the run's --eval-batch-size")
    add("--device", help="such as cpu or cuda:1; default: a GPU if there is one")
    add_held_out(parser, "as in training; with --exact none, with a warning")
    add_resources(parser)
    add("--overwrite", action="store_true", help="replace OUT if it exists")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if args.exact and (args.fanout or args.batch_size):
        raise InputError("--exact samples nothing. Leave out --fanout and --batch-size.")
    outputs.check(args.out, args.output, args.overwrite)
    open_store(args)  # a wrong path is refused before the wait
    load_frameworks(lightning=False)
    graph = open_store(args)  # under `ulimit -v`, its budget comes from what PyTorch has left
    from .._training import predict, runs
    from .._training.asked import Asked

    saved = runs.load(args.folder or runs.latest(args.store, None, runs.BEST), runs.BEST)
    asked = Asked(
        out=args.out,
        split=args.split or ("test-dev" if args.out.suffix == ".npz" else None),
        output=args.output,
        dtype=args.dtype,
        exact=args.exact,
        fanout=args.fanout,
        batch_size=args.batch_size,
        device=args.device,
        held_out=args.held_out,
        pairs=args.pairs,
        relation=args.relation,
        top=args.top,
    )
    with explained(args.out, "Lower --batch-size or --fanout, or use --device cpu."):
        written = predict.predict(graph, saved, asked)
    files, metrics = [str(path) for path in outputs.files(args.out)], written.metrics
    facts = {"rows": written.rows, "files": files, "acc": metrics.get("acc"), "metrics": metrics}
    lines = [f"{written.in_words}: {', '.join(files)}"]
    lines += [f"{metric_name(name, None)}: {value:.4f}" for name, value in metrics.items()]
    report(args, facts | {"checkpoint": str(saved.path)}, "\n".join(lines))
