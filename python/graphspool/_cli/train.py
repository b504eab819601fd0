"""`graphspool train`: classify a store's nodes."""

import argparse
import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

from .._base import explained
from .._training.features import prepare
from .._training.settings import MODELS, PRESETS, Settings
from .._training.startup import load_frameworks
from .common import COUNT, add_json, add_resources, fanout, names, number, open_store

_RATE = number(float, 0, math.inf, "that is 0 or more")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a model to classify a store's nodes",
        description="Train on the split 'train', keep the weights that do best on 'val', and "
        "score them on 'test'. The defaults follow from the number of training nodes.",
    )
    parser.add_argument("store", type=Path, metavar="STORE")
    add = parser.add_argument_group("model").add_argument
    add("--model", choices=MODELS, help="default: sage")
    add("--preset", choices=PRESETS, help="published settings, which other options override")
    add("--hidden", type=COUNT, metavar="N", help="the width of each layer")
    add(
        "--fanout", type=fanout, metavar="N,N", help="neighbours sampled at each hop; 'all' for all"
    )
    add("--eval-fanout", type=fanout, metavar="N,N", help="the same, in validation and test")
    add("--dropout", type=number(float, 0, 1, "from 0 to below 1"), metavar="P")
    add = parser.add_argument_group("optimiser").add_argument
    add("--epochs", type=COUNT, metavar="N")
    add("--batch-size", type=COUNT, metavar="N", help="seeds in a step of one rank")
    add("--eval-batch-size", type=COUNT, metavar="N")
    add("--lr", type=_RATE, metavar="RATE", help="Adam's learning rate")
    add("--weight-decay", type=_RATE, metavar="RATE")
    add("--seed", type=number(int, 0, 2**63, "that is whole and 0 or more"), metavar="N")
    add = parser.add_argument_group("data").add_argument
    add("--node-type", metavar="TYPE", help="default: the type that has labels")
    add("--label", metavar="COLUMN", help="default: y, label or labels")
    add("--features", type=names, metavar="A,B", help="default: x, feat or features")
    add(
        "--no-fold",
        dest="fold",
        action="store_const",
        const=False,
        help="load every neighbour's row, even where the model only averages them",
    )
    add_resources(parser)
    add = parser.add_argument_group("run").add_argument
    add("--out", type=Path, metavar="RUN", help="default: runs/STORE-MODEL-N")
    add(
        "--resume",
        type=Path,
        nargs="?",
        const=True,
        default=False,
        metavar="RUN",
        help="go on from the last checkpoint of RUN, of --out, or of the store's latest run",
    )
    add("--checkpoint-every", type=COUNT, default=200, metavar="STEPS", help="and after each epoch")
    add("--logger", action="append", choices=["csv", "tensorboard", "wandb"], help="default: csv")
    add("--accelerator", choices=["auto", "cpu", "gpu"], default="auto")
    add("--devices", metavar="N", help="ranks on this host: a count, GPUs such as 0,2, or auto")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    open_store(args)  # a wrong path is refused before the wait
    load_frameworks()
    graph = open_store(args)  # under `ulimit -v`, its budget comes from what PyTorch has left
    from .._training import fit

    given = {field.name: getattr(args, field.name, None) for field in fields(Settings)}
    request = fit.Request(
        store=args.store,
        given={name: value for name, value in given.items() if value is not None},
        preset=args.preset,
        node_type=args.node_type,
        label=args.label,
        features=args.features,
        out=args.out,
        resume=args.resume,
        checkpoint_every=args.checkpoint_every,
        loggers=tuple(dict.fromkeys(args.logger or ["csv"])),
        accelerator=args.accelerator,
        devices=args.devices,
    )
    saved = fit.find_resumed(request)
    if args.preset and not saved:
        model = args.model or PRESETS[args.preset].model
        if prepare(graph, args.store, model, args.memory):
            graph = open_store(args)
    with explained(args.out or "the run", "Lower --hidden, a batch size, or a fan-out."):
        result = fit.fit(graph, request, saved)
    if result is not None:
        print(json.dumps(result) if args.json else _summary(result))


def _summary(result: dict[str, Any]) -> str:
    names = {"val_acc": "validation accuracy", "test_acc": "test accuracy"}
    lines = [f"{name}: {result[key]:.4f}" for key, name in names.items() if result[key] is not None]
    return "\n".join([*lines, f"weights of epoch {result['best_epoch']}: {result['checkpoint']}"])
