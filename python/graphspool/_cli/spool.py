"""`graphspool spool`."""

import argparse
from pathlib import Path
from typing import Any

from .._base import InputError
from .._graph import InnerGraph, inner_graph
from .._loading import Loader
from .common import add_json, add_resources, fanout, names, open_store, report
from .info import describe_spool


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser("spool", help="write batches ahead, for replay")
    parser.add_argument("store", metavar="STORE", type=Path)
    parser.add_argument("out", metavar="OUT", type=Path, help="the spool to make, or to resume")
    add = parser.add_argument
    add("--fanout", type=fanout, default="25,15", metavar="N,N", help="default: 25,15")
    add("--batch-size", type=int, default=1024, metavar="N", help="default: 1024")
    add("--epochs", type=int, default=1, metavar="N", help="default: 1")
    add(
        "--split",
        metavar="NAME",
        help="the seeds (default: train, or all where there is no such split)",
    )
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--node-type", metavar="TYPE", help="whose nodes are the seeds")
    seeds.add_argument("--relation", metavar="RELATION", help="take its edges as the seeds")
    add("--edge-label", metavar="COLUMN", help="the labels of seed edges")
    add("--columns", type=names, metavar="A,B", help="the columns to keep (default: all)")
    add("--no-shuffle", action="store_true", help="keep the seeds in order")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--topology-only", action="store_true", help="leave the rows in the store")
    add("--world-size", type=int, default=1, metavar="N", help="make a folder for each rank")
    add("--max-size", metavar="SIZE", help="shrink it to fit (default: the free space)")
    add_resources(parser)
    add_json(parser)


def _seeds(graph: InnerGraph, args: argparse.Namespace) -> dict[str, Any]:
    if args.relation is not None:
        owner: Any = graph.relation(args.relation)
    else:
        owner = graph.owner_with(args.node_type, args.split or "train", graph.splits)
    if args.edge_label is not None and isinstance(owner, str):
        raise InputError("--edge-label needs edges as the seeds. Give --relation.")
    split = args.split or ("train" if "train" in graph.splits(owner) else None)
    return {"nodes" if isinstance(owner, str) else "edges": {owner: split}}


def run(args: argparse.Namespace) -> None:
    graph = open_store(args)
    loader = Loader(
        graph,
        args.fanout,
        batch_size=args.batch_size,
        shuffle=not args.no_shuffle,
        seed=args.seed,
        edge_label=args.edge_label,
        columns=args.columns,
        **_seeds(inner_graph(graph), args),
    )
    loader.spool(
        args.out,
        args.epochs,
        topology_only=args.topology_only,
        world_size=args.world_size,
        max_size=args.max_size,
    )
    report(args, *describe_spool(args.out))
