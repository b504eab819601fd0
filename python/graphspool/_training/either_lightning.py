"""The data module for users, whose Trainer may come from `lightning` or `pytorch_lightning`.

Those are two copies of one library, and each accepts only its own classes. `train` does without
this module, to spare itself the import of the second.
"""

from typing import Any

from . import datamodule

try:
    from pytorch_lightning import LightningDataModule as _Second
except ImportError:
    _Second = object  # type: ignore[assignment, misc]


class _TrainersDefault:
    """A hook as the Trainer's own package has it. The other's would pass for the user's override,
    and take the place of the model's hook."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type) -> Any:
        ancestors = type(getattr(module, "trainer", None)).__mro__
        is_second = any(of.__module__.startswith("pytorch_lightning.") for of in ancestors)
        hook = getattr(_Second if is_second else datamodule.DataModule, self._name)
        return hook.__get__(module, owner)


class DataModule(datamodule.DataModule, _Second):  # type: ignore[misc]
    __doc__ = datamodule.DataModule.__doc__

    prepare_data = _TrainersDefault()
    transfer_batch_to_device = _TrainersDefault()
    on_before_batch_transfer = _TrainersDefault()
    on_after_batch_transfer = _TrainersDefault()
