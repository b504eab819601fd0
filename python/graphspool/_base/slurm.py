"""What Slurm tells a process through its environment."""

import os
import re
from dataclasses import dataclass

#: One of the parts of "4(x2),3", which is four tasks on each of two hosts and three on another.
_RUN = re.compile(r"(\d+)(?:\(x(\d+)\))?")
#: The start of "gpu[07-09,12],cpu1" up to the comma that ends a name or a pattern.
_FIRST_HOSTS = re.compile(r"(?:[^,\[]|\[[^\]]*\])*")


@dataclass(frozen=True)
class Step:
    """The tasks of one `srun`, and this process's place among them."""

    rank: int
    local_rank: int
    host: int
    tasks_by_host: tuple[int, ...]

    @property
    def tasks(self) -> int:
        return sum(self.tasks_by_host)

    @property
    def local_tasks(self) -> int:
        return self.tasks_by_host[self.host]


def _number(name: str) -> int | None:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else None


def step() -> Step | None:
    """None unless `srun` has started this command in every task. A batch script and an interactive
    shell have most of the same variables, and no peers."""
    runs = list(map(_RUN.fullmatch, os.environ.get("SLURM_STEP_TASKS_PER_NODE", "").split(",")))
    rank, local_rank, host = map(_number, ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"))
    if rank is None or local_rank is None or host is None or not all(runs) or _is_interactive():
        return None
    counts = tuple(int(run[1]) for run in runs if run for _ in range(int(run[2] or 1)))
    is_sound = host < len(counts) and local_rank < counts[host] and rank < sum(counts)
    return Step(rank, local_rank, host, counts) if is_sound else None


def _is_interactive() -> bool:
    """An `srun` from such a shell hands the variable on to its tasks, but not the terminal."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def host_cores() -> int | None:
    """Those of all the host's tasks, if each task is a rank. One task may see only its own."""
    own = step()
    if own is None or _number("LOCAL_WORLD_SIZE") not in (None, own.local_tasks):
        return None
    return _number("SLURM_CPUS_ON_NODE") or own.local_tasks * (_number("SLURM_CPUS_PER_TASK") or 1)


def first_host() -> str | None:
    """The name of the step's host number 0."""
    names = _FIRST_HOSTS.match(os.environ.get("SLURM_STEP_NODELIST", ""))
    return re.sub(r"\[(\d*)[^\]]*\]", r"\1", names[0]) if names and names[0] else None


def port() -> int:
    """The same in all tasks of a step, and unlike that of steps which start at about its time.
    It lies below those that Linux gives to outgoing connections."""
    job, number = _number("SLURM_JOB_ID") or 0, _number("SLURM_STEP_ID") or 0
    return 15_000 + (101 * job + number) % 15_000


def job_id() -> str | None:
    """As `scontrol` takes it. An array's own number would stand for all of its jobs."""
    array, index = _number("SLURM_ARRAY_JOB_ID"), _number("SLURM_ARRAY_TASK_ID")
    if array is not None and index is not None:
        return f"{array}_{index}"
    return None if (job := _number("SLURM_JOB_ID")) is None else str(job)


def is_restart() -> bool:
    return bool(_number("SLURM_RESTART_COUNT"))
