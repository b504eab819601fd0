"""What the page says. The template escapes all of it, and users' names never enter a picture."""

from __future__ import annotations

import shlex
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..._base import Owner, replacing
from ..model_spec import metric_name, named
from ..scores import ClassScores, Scores, Scoring, metrics
from ..settings import USED
from ..tasks.base import Task
from . import charts


@dataclass(frozen=True)
class Run:
    task: Task
    store: Path
    options: dict[str, Any]
    #: What `--json` prints.
    result: dict[str, Any]
    history: list[dict[str, float]]
    #: The last pass over the test split, or else over validation.
    scoring: Scoring | None
    seconds: dict[str, float]


def write(run: Run) -> None:
    task, result = run.task, run.result
    source = (resources.files(__package__) / "page.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    main = metric_name(task.main_metric, result["top"])
    columns = {
        "validation": result["val"],
        "test": result["test"],
        f"{task.baseline_name}, on test": result["baseline"],
        f"{task.baseline_name}, on validation": result["val_baseline"],
    }
    curves = run.history and charts.curves(
        run.history, task.main_metric, main, result["best_epoch"]
    )
    page = template.render(
        title=f"{task.settings.model} on {run.store.resolve().name}",
        introduction=task.introduction(f"{result['parameters']:,} parameters"),
        scores=_table(columns, result["top"]),
        best_epoch=result["best_epoch"],
        curves=curves,
        stage="test" if result["test"] is not None else "validation",
        parts=[_part(run, run.scoring, of) for of in task.owners()] if run.scoring else [],
        seconds={name: max(value, 0) for name, value in run.seconds.items()},
        total_seconds=result["seconds"],
        command=command(run.store, run.options),
        settings={name.replace("_", "-"): _shown(result[name]) for name in USED[result["model"]]},
    )
    with replacing(Path(result["report"])) as file:
        file.write(page.encode(errors="backslashreplace"))


def command(store: Path, options: dict[str, Any]) -> str:
    words = ["graphspool", "train", f"./{store}" if str(store).startswith("-") else str(store)]
    for flag, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            own = [f"{flag}={value}"] if str(value).startswith("-") else [flag, str(value)]
            words += [flag] if value is True else own
    return shlex.join(words)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join("all" if hop == -1 else str(hop) for hop in value)
    return ("no", "yes")[value] if isinstance(value, bool) else str(value)


def _table(columns: dict[str, dict[str, float] | None], top: int | None) -> dict[str, Any]:
    kept = {title: found for title, found in columns.items() if found}
    names = dict.fromkeys(name for found in kept.values() for name in found)
    rows = {metric_name(name, top): [of.get(name) for of in kept.values()] for name in names}
    return {"titles": list(kept), "rows": rows}


def _part(run: Run, scoring: Scoring, owner: Owner) -> dict[str, Any]:
    own, trivial, task = scoring.model[owner], scoring.baseline[owner], run.task
    both = {"the model": metrics([own]), task.baseline_name: metrics([trivial])}
    has_counts = "by_degree" in own.counts
    return {
        "name": named(owner) if task.graph.typed else None,
        "scores": _table({**both}, run.result["top"]) if len(task.owners()) > 1 else None,
        "picture": charts.details(own, trivial, task.baseline_name) if has_counts else None,
        "degree": "edges into a node" if isinstance(owner, str) else "training edges of a source",
        "confusion": _confusion(own, task.class_names(owner)),
    }


def _confusion(scores: Scores, names: list[str]) -> dict[str, Any] | None:
    if (counts := scores.counts.get("confusion")) is None:
        return None
    shown = ["0", "1"]
    if isinstance(scores, ClassScores):
        shown = [*(names[at] for at in scores.shown), "(all others)"][: len(counts)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    cells = (
        list(zip(*row, strict=True)) for row in zip(counts.tolist(), shares.tolist(), strict=True)
    )
    return {"names": shown, "rows": list(zip(shown, cells, strict=True))}
