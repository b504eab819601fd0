"""What the user asks `train` for, and the run that it may go on with."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._base import InputError
from . import runs


@dataclass(frozen=True)
class Request:
    store: Path
    #: Only the fields of `Settings` that the user gave.
    given: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None
    task: str | None = None
    relations: tuple[str, ...] = ()
    aligned: bool = False
    split_by: str | None = None
    top: int | None = None
    node_type: str | None = None
    label: str | None = None
    features: list[str] | None = None
    out: Path | None = None
    #: A run's folder or checkpoint, or True for `out` or else the store's latest run.
    resume: Path | bool = False
    checkpoint_every: int = 200
    loggers: tuple[str, ...] = ("csv",)
    accelerator: str = "auto"
    devices: str | None = None

    def options(self) -> dict[str, Any]:
        """Those that decide the result, by flag."""
        names = ("task", "aligned", "split_by", "top", "node_type", "label", "preset", "devices")
        values = {"relation": list(self.relations), **{of: getattr(self, of) for of in names}}
        found = {flag(name): value for name, value in values.items() if value}
        if self.features is not None:
            found["--features"] = ",".join(self.features)
        for name, value in self.given.items():
            hops = ",".join(map(str, value)).replace("-1", "all") if type(value) is tuple else None
            found[flag(name)] = True if name == "fold" else hops or value
        return found


def flag(name: str) -> str:
    return "--no-fold" if name == "fold" else f"--{name.replace('_', '-')}"


def is_first_rank() -> bool:
    """Known from the environment, before the ranks have met."""
    if "lightning" not in sys.modules:  # `predict` is one process, and starts sooner without it
        return True
    from lightning.pytorch.utilities import rank_zero_only

    return rank_zero_only(lambda: True, default=False)()


def say(text: str) -> None:
    if is_first_rank():
        print(text, file=sys.stderr)


def find_resumed(request: Request) -> runs.Saved | None:
    if request.resume is False:
        return None
    if request.given.get("model") == "label-prop":
        _check_may_run_again(request)
        return None
    if isinstance(request.resume, Path):
        saved = runs.load(request.resume, runs.LAST)
        if saved.epoch is None:
            raise InputError(
                f"{saved.path}: holds only weights. Resume from {runs.LAST} beside it."
            )
        return saved
    if request.out is None:
        return runs.load(runs.latest(request.store, request.given.get("model"), runs.LAST), "")
    if (request.out / runs.LAST).exists():
        return runs.load(request.out, runs.LAST)
    if (request.out / runs.RESULT).exists():
        raise InputError(f"{request.out}: holds a finished run with no {runs.LAST}. Change --out.")
    # So that a job which gets restarted can always have the same command line.
    say(f"{request.out} has no checkpoint yet: starting afresh.")
    return None


def _check_may_run_again(request: Request) -> None:
    """Label propagation has no state to go on from, and replaces only its own results."""
    if request.resume is not True or request.out is None:
        raise InputError("label-prop has nothing to resume. Leave --resume out.")
    for name in (runs.BEST, runs.LAST):
        path = request.out / name
        if path.exists() and (model := runs.load(path, "").settings.model) != "label-prop":
            raise InputError(f"{request.out}: holds a run of {model}. Change --out.")
