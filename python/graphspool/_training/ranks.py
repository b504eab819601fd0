"""A Lightning `Trainer` for the devices and hosts that the run was started on."""

import os
from datetime import timedelta
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from .._base import InputError
from .callbacks import AtomicCheckpoints
from .module import Learner
from .request import Request

#: How long the other ranks wait while the first one scores an epoch.
_SCORING_ALONE = timedelta(days=1)


def trainer_for(
    request: Request, module: Learner, callbacks: list[Any], **options: Any
) -> Trainer:
    devices, hosts = request.devices or "1", 1
    if torch.distributed.is_torchelastic_launched():
        local = int(os.environ["LOCAL_WORLD_SIZE"])
        if request.devices not in (None, str(local)):
            raise InputError(f"torchrun started {local} ranks on this host. Leave --devices out.")
        devices, hosts = str(local), int(os.environ["WORLD_SIZE"]) // local
    ranks: dict[str, Any] = {"find_unused_parameters": module.task.has_unused_weights}
    if module.task.scores_alone:
        ranks["timeout"] = _SCORING_ALONE
    alone = devices == "1" and hosts == 1
    try:
        return Trainer(
            accelerator=request.accelerator,
            devices=int(devices) if devices.isdigit() else devices,
            num_nodes=hosts,
            strategy="auto" if alone else DDPStrategy(**ranks),
            max_epochs=module.settings.epochs,
            callbacks=callbacks,
            plugins=[AtomicCheckpoints()],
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
