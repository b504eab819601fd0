"""A Lightning `Trainer` for the devices and hosts that the run was started on."""

import os
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .._base import InputError, slurm
from . import srun
from .callbacks import AtomicCheckpoints, Checkpoints
from .module import Learner
from .request import Request
from .requeue import Requeue

#: How long the other ranks wait while the first one scores an epoch.
_SCORING_ALONE = timedelta(days=1)


def _launched(request: Request) -> tuple[Any, int, list[Any]]:
    """Lightning's `devices` and `num_nodes`, and its environment unless it is to find that."""
    asked = request.devices or "1"
    devices: Any = int(asked) if asked.isdigit() else asked
    if torch.distributed.is_torchelastic_launched():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        if request.devices not in (None, str(local)):
            raise InputError(f"torchrun started {local} ranks on this host. Leave --devices out.")
        return local, int(os.environ["WORLD_SIZE"]) // local, []
    if (step := slurm.step()) and step.tasks > 1:
        if not srun.starts_own_ranks(step):
            devices = srun.device_of_task(step, request)
            srun.share_cores(step)
        return devices, step.tasks, [srun.SrunEnvironment(step)]
    # In a batch script, Lightning would wait for tasks that no one has started.
    return devices, 1, [LightningEnvironment()] if slurm.job_id() else []


def trainer_for(request: Request, module: Learner, callbacks: list[Any], **options: Any) -> Trainer:
    devices, hosts, environment = _launched(request)
    savers = [of for of in callbacks if isinstance(of, Checkpoints)]
    requeue = Requeue(request, savers[0]) if savers and slurm.job_id() else None
    ranks: dict[str, Any] = {"find_unused_parameters": module.task.has_unused_weights}
    if module.task.scores_alone:
        ranks["timeout"] = _SCORING_ALONE
    alone = devices == 1 and hosts == 1
    try:
        trainer = Trainer(
            accelerator=request.accelerator,
            devices=devices,
            num_nodes=hosts,
            strategy="auto" if alone else DDPStrategy(**ranks),
            max_epochs=module.settings.epochs,
            callbacks=[*callbacks, requeue] if requeue else callbacks,
            plugins=[AtomicCheckpoints(), *environment],
            # Under Slurm, any `hpc_ckpt_N.ckpt` there would be loaded in place of our weights.
            default_root_dir=os.devnull,
            logger=False,
            num_sanity_val_steps=0,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise InputError(
            f"cannot train on --accelerator {request.accelerator} --devices {devices}: "
            + " ".join(str(error).split())
        ) from None
    if requeue:
        requeue.start(trainer)
    return trainer
