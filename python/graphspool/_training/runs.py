"""A run's folder, and the checkpoints in it."""

import itertools
import operator
import pickle
import re
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from .._base import (
    BudgetError,
    DamagedError,
    ExistsError,
    InputError,
    MissingError,
    check_safe_to_load,
    explained,
)
from .classifier_spec import ClassifierSpec
from .meanings import Meanings
from .model_spec import ModelSpec
from .settings import MODELS, Settings, kind_of

#: The weights with the best validation score, for `predict`.
BEST = "best.ckpt"
#: Lightning's whole state, for `--resume`.
LAST = "last.ckpt"
RESULT = "result.json"
REPORT = "report.html"
RUNS = Path("runs")
#: Of what a checkpoint has under "graphspool": the one that is written, and the oldest one read.
VERSION = 2
OLDEST_VERSION = 1


@dataclass(frozen=True)
class Saved:
    path: Path
    spec: ClassifierSpec | ModelSpec
    settings: Settings
    best: dict[str, Any]
    #: The epoch that training had reached, from 1. None if there are only weights.
    epoch: int | None
    meanings: Meanings
    #: What the run was started with, by flag. Version 1 has none.
    options: dict[str, Any]


def description(
    spec: ClassifierSpec | ModelSpec,
    settings: Settings,
    meanings: Meanings,
    options: dict[str, Any],
    best: dict[str, Any],
) -> dict[str, Any]:
    """Plain values only, so that loading a checkpoint runs no code."""
    model = {"task": asdict(spec), "settings": asdict(settings), "meanings": asdict(meanings)}
    return {"version": VERSION, **model, "options": options, "best": best}


def create(out: Path | None, store: Path, model: str, resuming: bool) -> Path:
    """`out`, or a new folder under `runs/`."""
    if out is not None:
        if not resuming and any((out / name).exists() for name in (BEST, LAST)):
            raise ExistsError(f"{out}: holds a run. Continue it with --resume, or change --out.")
        out.mkdir(parents=True, exist_ok=True)
        return out
    for number in itertools.count(1):
        folder = RUNS / f"{_stem(store)}-{model}-{number}"
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            continue
    raise AssertionError("unreachable")


def latest(store: Path, model: str | None, name: str) -> Path:
    """The newest checkpoint `name` among the runs of `store` that `create` has named."""
    pattern = re.compile(rf"{re.escape(_stem(store))}-({model or '|'.join(MODELS)})-\d+")
    found = [path for path in RUNS.glob(f"*/{name}") if pattern.fullmatch(path.parent.name)]
    if not found:
        raise MissingError(
            f"{RUNS.absolute()}: no {name} from training on {store}. "
            "Name the run's folder, or train first."
        )
    return max(found, key=lambda path: path.stat().st_mtime_ns)


def load(path: Path, name: str) -> Saved:
    """Read a checkpoint, or the one called `name` in a run's folder."""
    path = path / name if path.is_dir() else path
    if not path.exists():
        raise MissingError(f"{path}: not found. Check the path, and that training got that far.")
    check_safe_to_load(path)
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the checksums that it wrote
            if archive.testzip() is not None:
                raise ValueError("wrong checksum")
        with explained(path, ""):  # or too little memory would pass for damage
            whole = torch.load(path, map_location="cpu", weights_only=True)
        own, epoch = whole["graphspool"], whole["epoch"] + 1 if "epoch" in whole else None
        version = operator.index(own["version"])
        if OLDEST_VERSION <= version <= VERSION:
            task, settings = own["task"], kind_of(own["settings"]["model"])(**own["settings"])
            spec = ModelSpec.parse(task) if "targets" in task else ClassifierSpec(**task)
            meanings, options = Meanings(**own.get("meanings", {})), own.get("options", {})
            return Saved(path, spec, settings, own["best"], epoch, meanings, options)
    except BudgetError:
        raise
    except (
        zipfile.BadZipFile,
        pickle.PickleError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
    ):
        raise DamagedError(
            f"{path}: damaged, or not a checkpoint of `graphspool train`. Use another."
        ) from None
    known = (
        f"versions {OLDEST_VERSION} to {VERSION}"
        if VERSION > OLDEST_VERSION
        else f"version {VERSION}"
    )
    remedy = "Upgrade graphspool" if version > VERSION else "Use the release that saved it"
    raise InputError(
        f"{path}: has version {version}, and this release reads checkpoints of {known}. {remedy}."
    )


def _stem(store: Path) -> str:
    return store.resolve().stem
