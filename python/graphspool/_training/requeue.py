"""A Slurm job that is told of its end saves a checkpoint, is queued again, and then goes on."""

import atexit
import json
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer

from .._base import replacing, slurm
from .._loading import close_group
from . import runs
from .callbacks import Checkpoints
from .request import Request

#: In a run's folder: the job and the command that last trained there.
JOB = "slurm-job.json"
#: If no step ends for this long, as in a long validation, the last checkpoint has to do.
PATIENCE_S = 60.0


class Requeued(SystemExit):
    """With the status of the SIGTERM that Slurm is about to send."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


def _identity(request: Request) -> bytes:
    """One job may train several models."""
    command = {"store": str(request.store.resolve()), "options": request.options()}
    return json.dumps({"job": slurm.job_id(), **command}, sort_keys=True).encode() + b"\n"


def after_requeue(request: Request) -> Request:
    """The request, with `--resume` if this job has begun the same run before."""
    if not slurm.is_restart() or (request.resume is not False and request.out is None):
        return request
    for folder in [request.out] if request.out else sorted(runs.RUNS.glob("*"), reverse=True):
        with suppress(OSError):
            may_go_on = request.resume is False or (folder / runs.LAST).exists()
            if may_go_on and (folder / JOB).read_bytes() == _identity(request):
                return replace(request, out=folder, resume=True)
    return request


class Requeue(Callback):
    """SIGUSR1 only leaves a sign, on which all ranks act together between two steps. It comes
    after `Checkpoints`."""

    def __init__(self, request: Request, checkpoints: Checkpoints) -> None:
        self._request, self._checkpoints = request, checkpoints
        self._is_asked, self._is_first = False, False
        self._timer: threading.Timer | None = None
        signal.signal(signal.SIGUSR1, self._note)

    def _note(self, *_: Any) -> None:
        self._is_asked = True
        if self._is_first and self._timer is None:
            self._timer = threading.Timer(PATIENCE_S, _requeue, ["from its last checkpoint"])
            self._timer.daemon = True
            self._timer.start()

    def start(self, trainer: Trainer) -> None:
        """For once the Trainer is made, since long work may come before its first hook."""
        self._is_first = trainer.is_global_zero

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            with replacing(self._checkpoints.folder / JOB) as file:
                file.write(_identity(self._request))

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # A state that is saved at an epoch's last batch would skip its validation.
        if not trainer.is_last_batch and self._is_agreed(trainer):
            self._stop(trainer, is_saved=False)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.current_epoch + 1 != trainer.max_epochs and self._is_agreed(trainer):
            self._stop(trainer, is_saved=True)

    def _is_agreed(self, trainer: Trainer) -> bool:
        return trainer.strategy.reduce_boolean_decision(self._is_asked, all=False)

    def _stop(self, trainer: Trainer, is_saved: bool) -> None:
        last: Path = self._checkpoints.folder / runs.LAST
        if not is_saved:
            trainer.save_checkpoint(last, weights_only=False)
        # Lightning answers SIGTERM with an exchange that the other ranks would not expect.
        lightnings = signal.signal(signal.SIGTERM, signal.SIG_DFL)
        trainer.strategy.barrier()
        if self._timer is not None:
            self._timer.cancel()
        if trainer.strategy.broadcast(trainer.is_global_zero and _requeue(f"from {last}")):
            atexit.register(close_group)
            raise Requeued
        signal.signal(signal.SIGTERM, lightnings)
        self._is_asked, self._timer = False, None


def _requeue(place: str) -> bool:
    """A job that cannot be requeued trains for as long as it is let."""
    job = str(slurm.job_id())
    print(f"Requeueing job {job}. It will go on {place}.", file=sys.stderr, flush=True)
    try:
        done = subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True)
        # Slurm may end scontrol with the rest of the job.
        if done.returncode in (0, -signal.SIGTERM):
            return True
        cause = " ".join(done.stderr.split()).rstrip(".") or f"status {done.returncode}"
    except OSError as error:
        cause = f"scontrol: {error.strerror}"
    print(
        f"Job {job} was not requeued ({cause}). Training goes on. If it is ended, submit it again "
        "with --resume.",
        file=sys.stderr,
    )
    return False
