"""Calling a user's layers on a piece as their own `forward` would on the whole graph."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._base import InputError, wrong_form
from ..tensors import to_tensor
from .scope import Piece, Relation

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@dataclass
class Stage:
    """One pass over the graph: a layer that takes edges, and those after it that take only rows."""

    layer: Callable[..., Any] | None
    after: list[Callable[[Tensor], Tensor]] = field(default_factory=list)


def stages(layers: Iterable[Callable[..., Any]]) -> list[Stage]:
    if not isinstance(layers, Iterable):
        raise wrong_form("layers", layers, "Give a list, also of one layer: [conv]")
    found: list[Stage] = []
    for layer in layers:
        if not callable(layer):
            raise InputError(f"layers= holds {layer!r}, which cannot be called.")
        if _takes_edges(layer):
            found.append(Stage(layer))
        else:
            found = found or [Stage(None)]
            found[-1].after.append(layer)
    if not found:
        raise InputError("layers= is empty. Give a list such as [conv1, torch.relu, conv2].")
    return found


class Caller:
    def __init__(self, stage: Stage, typed: bool, columns: int, device: torch.device) -> None:
        self.stage, self.typed, self.device = stage, typed, device
        parameters = _parameters(stage.layer) if stage.layer else []
        self.tells_targets = any(each.name == "num_targets" for each in parameters)
        if not any(each.kind is each.VAR_POSITIONAL for each in parameters):
            names = [each.name for each in parameters if each.kind in _POSITIONAL][2:]
            ends = [at for at, name in enumerate(names) if name in ("size", "num_targets")]
            columns = min(columns, *ends, len(names))
        #: How many of the edge columns the layer has room for.
        self.columns = columns
        #: Floats are converted to this.
        self.dtype = torch.get_default_dtype()
        for layer in [*reversed(stage.after), stage.layer]:
            if isinstance(layer, torch.nn.Module):
                self.dtype = next((each.dtype for each in layer.parameters()), self.dtype)
        #: What the layer is being called with, for hooks to look at.
        self.piece: Piece | None = None
        self.edge_index: dict[Relation, Tensor] = {}
        self.edge_rows: list[dict[Relation, Tensor]] = []

    def __call__(self, piece: Piece) -> dict[str, np.ndarray]:
        """The output for the targets, by type."""
        self.piece = piece
        self.edge_index = {r: self.place(edges) for r, edges in piece.edge_index.items()}
        self.edge_rows = [{r: self.place(of) for r, of in by.items()} for by in piece.edge_rows]
        x = {kind: self.place(part) for kind, part in piece.x.items()}
        try:
            out = self.through_edges(x, [self.edge_index, *self.edge_rows], piece.targets)
        finally:
            # A batch's buffers are used again once nothing refers to them.
            self.piece, self.edge_index, self.edge_rows = None, {}, []
        return self.finish(out, piece.targets, {kind: len(of) for kind, of in piece.n_id.items()})

    def place(self, rows: np.ndarray) -> Tensor:
        tensor = to_tensor(rows).to(self.device)
        return tensor.to(self.dtype) if tensor.is_floating_point() else tensor

    def through_edges(
        self, x: dict[str, Tensor], edges: list[dict[Relation, Any]], targets: Any
    ) -> dict[str, Any]:
        """Calls the stage's first layer. `edges` are its index, and then its columns."""
        if self.stage.layer is None:
            return x
        arguments: list[Any] = [x, *edges]
        if not self.typed:
            *arguments, targets = (next(iter(by.values())) for by in [*arguments, targets])
        out = self.stage.layer(
            *arguments, **({"num_targets": targets} if self.tells_targets else {})
        )
        if not self.typed:
            return dict.fromkeys(x, out)
        if not isinstance(out, dict):
            raise InputError(f"on a typed graph a layer returns a dict by type, not {type(out)}.")
        return {kind: part for kind, part in out.items() if part is not None}

    def finish(
        self, out: dict[str, Any], targets: dict[str, int], counts: dict[str, int]
    ) -> dict[str, np.ndarray]:
        """The targets' rows, after the rest of the stage. The layer was given `counts` nodes."""
        found = {}
        for kind, part in out.items():
            lengths = [(counts.get(kind, 0),), (targets.get(kind),)]
            if not isinstance(part, Tensor) or part.shape[:1] not in lengths:
                got = f"shape {tuple(part.shape)}" if isinstance(part, Tensor) else type(part)
                raise InputError(f"a layer must return a row for each node, not {got}.")
            part = part[: targets[kind]]
            if len(part):
                for layer in self.stage.after:
                    part = layer(part)
                found[kind] = (part.float() if part.dtype == torch.bfloat16 else part).cpu().numpy()
        return found


def _parameters(layer: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        function = layer.forward if isinstance(layer, torch.nn.Module) else layer
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a built-in, such as torch.relu
        return []


def _takes_edges(layer: Callable[..., Any]) -> bool:
    parameters = _parameters(layer)
    needed = [
        each for each in parameters if each.kind in _POSITIONAL and each.default is each.empty
    ]
    return len(needed) > 1 or any(each.kind is each.VAR_POSITIONAL for each in parameters)
