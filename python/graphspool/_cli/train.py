"""`graphspool train`: train a model on a store."""

import argparse
import json
import math
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from .._base import MAX_HOPS, explained, show_size
from .._training.features import derive_features, lacks_features
from .._training.model_spec import SPLIT_RULES, TASKS, metric_name
from .._training.settings import MODELS, PRESETS, USED, UnsampledSettings
from .._training.startup import load_frameworks
from .common import COUNT, add_json, add_resources, fanout, names, number, open_store

_RATE = number(float, 0, math.inf, "that is 0 or more")
_HOPS = number(int, 1, MAX_HOPS + 1, f"that is whole, from 1 to {MAX_HOPS}")
_SHARE = number(float, 0, math.nextafter(1, 2), "from 0 to 1")
_NOT_DERIVED = (
    "The run will first derive features for the types that have none. This estimate leaves out "
    "that work and the loading of those rows."
)


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "train",
        help="train a model for labels of nodes or edges, links or recommendations",
        description="Train on the split 'train', keep the weights that do best on 'val', and "
        "score them on 'test'. The defaults follow from the task and the size of its data.",
    )
    parser.add_argument("store", type=Path, metavar="STORE")
    add = parser.add_argument_group("task").add_argument
    add("--task", choices=TASKS, help="default: classify nodes, or what the edges' labels suit")
    add(
        "--relation",
        action="append",
        metavar="RELATION",
        help="whose edges are predicted; may be repeated (default: the only one but reverses)",
    )
    add("--aligned", action="store_true", help="row i of each --relation describes one event")
    add("--split-by", choices=SPLIT_RULES, help="default: the store's split, or time, or random")
    add("--top", type=COUNT, metavar="K", help="how many to recommend (default: 20)")
    add = parser.add_argument_group("model").add_argument
    add(
        "--model",
        choices=MODELS,
        help="default: sage; lightgcn to recommend, and for links with no features",
    )
    add("--preset", choices=PRESETS, help="published settings, which other options override")
    add("--hidden", type=COUNT, metavar="N", help="the width of each layer")
    add(
        "--fanout", type=fanout, metavar="N,N", help="neighbours sampled at each hop; 'all' for all"
    )
    add("--eval-fanout", type=fanout, metavar="N,N", help="the same, in validation and test")
    add("--dropout", type=number(float, 0, 1, "from 0 to below 1"), metavar="P")
    add(
        "--hops",
        type=_HOPS,
        metavar="K",
        help="of sgc, sign and label-prop, and mlp-cs's smoothing",
    )
    add("--alpha", type=_SHARE, metavar="A", help="the part of a score that a hop replaces")
    add("--correct-hops", type=_HOPS, metavar="K", help="--hops for the errors of mlp-cs")
    add("--correct-alpha", type=_SHARE, metavar="A", help="--alpha for them")
    add = parser.add_argument_group("optimiser").add_argument
    add("--epochs", type=COUNT, metavar="N")
    add("--batch-size", type=COUNT, metavar="N", help="seeds in a step of one rank")
    add("--eval-batch-size", type=COUNT, metavar="N")
    add("--lr", type=_RATE, metavar="RATE", help="Adam's learning rate")
    add("--weight-decay", type=_RATE, metavar="RATE")
    add("--seed", type=number(int, 0, 2**63, "that is whole and 0 or more"), metavar="N")
    add = parser.add_argument_group("data").add_argument
    add("--node-type", metavar="TYPE", help="default: the type that has labels")
    add("--label", metavar="COLUMN", help="default: y, label or labels; of edges, edge_label too")
    add("--features", type=names, metavar="A,B", help="default: x, feat or features, and edge_attr")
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
    add("--estimate", action="store_true", help="print the settings, time and memory, and stop")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    open_store(args)  # a wrong path is refused before the wait
    load_frameworks()
    graph = open_store(args)  # under `ulimit -v`, its budget comes from what PyTorch has left
    from .._training import estimate, fit
    from .._training.request import Request, find_resumed
    from .._training.requeue import after_requeue

    given = {field.name: getattr(args, field.name, None) for field in fields(UnsampledSettings)}
    request = Request(
        store=args.store,
        given={name: value for name, value in given.items() if value is not None},
        preset=args.preset,
        task=args.task,
        relations=tuple(args.relation or ()),
        aligned=args.aligned,
        split_by=args.split_by,
        top=args.top,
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
    request = after_requeue(request)
    saved = find_resumed(request)
    if args.preset and not saved and args.task in (None, "classify") and not args.relation:
        model = args.model or PRESETS[args.preset].model
        if lacks_features(graph, args.store, model):
            if args.estimate:
                print(_NOT_DERIVED, file=sys.stderr)
            else:
                derive_features(graph, args.store, args.memory)
                graph = open_store(args)
    work, in_words = (estimate.estimate, _costs) if args.estimate else (fit.fit, _summary)
    with explained(args.out or "the run", "Lower --hidden, a batch size, or a fan-out."):
        result = work(graph, request, saved)
    if result is not None:
        print(json.dumps(result) if args.json else in_words(result))


def _summary(result: dict[str, Any]) -> str:
    how = {"time": "by time", "random": "at random"}.get(result["split_by"], "as in the store")
    lines = [f"task: {result['task']}, with the edges split {how}"] if result["split_by"] else []
    for stage, title in (("val", "validation"), ("test", "test")):
        trivial = result["baseline" if stage == "test" else "val_baseline"] or {}
        for name, value in (result[stage] or {}).items():
            line = f"{title} {metric_name(name, result['top'])}: {value:.4f}"
            beside = (
                f"  ({result['baseline_name']}: {trivial[name]:.4f})" if name in trivial else ""
            )
            lines.append(line + beside)
    saved = f"weights of epoch {result['best_epoch']}" if result["best_epoch"] else "settings"
    lines.append(f"{saved}: {result['checkpoint']}")
    return "\n".join([*lines, f"report: {result['report']}"])


def _costs(result: dict[str, Any]) -> str:
    def value(name: str) -> str:
        found = result[name]
        if isinstance(found, bool):
            return "yes" if found else "no"
        hops = found if isinstance(found, tuple) else None
        return ",".join("all" if hop == -1 else str(hop) for hop in hops) if hops else str(found)

    lines = [f"model: {result['model']}"]
    lines += [f"  {name.replace('_', '-')}: {value(name)}" for name in USED[result["model"]]]
    lines += [
        f"parameters: {result['parameters']:,}",
        f"memory: {show_size(result['peak_bytes'])} for a rank, torch included; the budget is "
        f"{show_size(result['budget_bytes'])}",
    ]
    if result["gpu_bytes"] is not None:
        lines.append(f"GPU memory: {show_size(result['gpu_bytes'])}")
    lines.append(f"scratch: {show_size(result['scratch_bytes'])}")
    if result["passes_seconds"]:
        lines.append(f"passes over the graph: {_duration(result['passes_seconds'])}")
    if result["steps"]:
        lines.append(
            f"an epoch: {_duration(result['epoch_seconds'])} for {result['steps']:,} steps, and "
            f"{_duration(result['validation_seconds'])} to validate"
        )
    return "\n".join([*lines, f"the run: {_duration(result['run_seconds'])}"])


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.{1 if seconds >= 1 else 2}f} s"
