"""Ranks that `srun` has started.

Lightning's own support needs `--ntasks-per-node`, equally many tasks on every host, and all of a
host's GPUs in sight of each. So it is told instead that each task is a host with one device.
"""

import os

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment

from .._base import InputError, slurm
from .request import Request


class SrunEnvironment(LightningEnvironment):
    def __init__(self, step: slurm.Step) -> None:
        super().__init__()
        self._step = step

    @property
    def creates_processes_externally(self) -> bool:
        return not starts_own_ranks(self._step) or super().creates_processes_externally

    @property
    def main_address(self) -> str:
        first = slurm.first_host() if len(self._step.tasks_by_host) > 1 else "127.0.0.1"
        if not (address := os.environ.get("MASTER_ADDR") or first):
            raise InputError("srun did not name its hosts. Set MASTER_ADDR to the first one.")
        return address

    @property
    def main_port(self) -> int:
        return int(os.environ.get("MASTER_PORT") or slurm.port())

    def node_rank(self) -> int:
        return self._step.rank

    def local_rank(self) -> int:
        return super().local_rank() if starts_own_ranks(self._step) else 0


def starts_own_ranks(step: slurm.Step) -> bool:
    """With one task on each host, `--devices` means what it does without Slurm."""
    return max(step.tasks_by_host) == 1


def device_of_task(step: slurm.Step, request: Request) -> int | list[int]:
    """Lightning's `devices` for a task that is one rank."""
    asked, most = request.devices or "auto", max(step.tasks_by_host)
    listed = [part.strip() for part in asked.split(",") if part.strip()] if "," in asked else []
    is_list = len(listed) == most and all(map(str.isdecimal, listed))
    if not (is_list or asked in ("auto", "1", str(most))):
        raise InputError(
            f"srun started {most} tasks on a host, and each is one rank, which does not fit "
            f"--devices {asked}. Leave it out, or start one task on each host."
        )
    gpus = 0 if request.accelerator == "cpu" else torch.cuda.device_count()
    if is_list:
        return [int(listed[step.local_rank])]
    # A task that is bound to its GPU sees no other.
    return [step.local_rank % gpus] if gpus else 1


def share_cores(step: slurm.Step) -> None:
    """Lightning would give torch all the cores that the task sees, which may be the host's."""
    if "OMP_NUM_THREADS" not in os.environ:
        own = len(os.sched_getaffinity(0))
        threads = max(1, min(own, max(own, slurm.host_cores() or 0) // step.local_tasks))
        torch.set_num_threads(threads)
        os.environ["OMP_NUM_THREADS"] = str(threads)
