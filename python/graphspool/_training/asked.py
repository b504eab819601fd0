"""What the user asks `predict` for."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from .._base import InputError


@dataclass(frozen=True)
class Asked:
    out: Path
    #: None is all nodes.
    split: str | None
    #: "classes" stands for the plain answer of any task.
    output: str
    dtype: str
    exact: bool
    fanout: tuple[int, ...] | None
    batch_size: int | None
    device: str | None
    held_out: list[str] | None
    pairs: Path | None
    relation: str | None
    top: int | None

    def torch_device(self) -> torch.device:
        try:
            device = torch.device(self.device or ("cuda" if torch.cuda.is_available() else "cpu"))
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            raise InputError(
                f"--device {self.device}: {str(error).splitlines()[0]} Try --device cpu."
            ) from None
        return device

    def refuse(self, reason: str, *names: str) -> None:
        """If one of these options was given."""
        for name in names:
            if getattr(self, name):
                raise InputError(f"{reason}. Leave --{name.replace('_', '-')} out.")
