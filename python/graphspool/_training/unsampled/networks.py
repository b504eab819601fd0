"""The perceptrons. They are called as `models.Network` is, and have no use for its blocks."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from ..classifier_spec import ClassifierSpec
from ..models import BatchNorm, Block, Network, Rows
from ..settings import Settings, UnsampledSettings


class Perceptron(nn.Module):
    def __init__(self, task: ClassifierSpec, settings: UnsampledSettings) -> None:
        super().__init__()
        self.node_type, self.body = task.node_type, nn.Sequential()
        widths = [task.row_width] + [settings.hidden] * (settings.layers - 1)
        for inner, outer in pairwise(widths):
            self.body.extend(_hidden_layer(inner, outer, settings))
        self.head = nn.Linear(widths[-1], task.classes)

    def embed(self, x: Rows, blocks: list[Block]) -> Tensor:
        return self.body(x[self.node_type])

    def forward(self, x: Rows, blocks: list[Block]) -> Tensor:
        return self.head(self.embed(x, blocks))


class Sign(nn.Module):
    """A perceptron for each hop, and one over their outputs. A row has the hops side by side."""

    def __init__(self, task: ClassifierSpec, settings: UnsampledSettings) -> None:
        super().__init__()
        self.node_type, hidden, hops = task.node_type, settings.hidden, settings.hops + 1
        self.hops = nn.ModuleList(
            _hidden_layer(task.row_width, hidden, settings).append(nn.Linear(hidden, hidden))
            for _ in range(hops)
        )
        self.body = _hidden_layer(hops * hidden, hidden, settings)
        self.head = nn.Linear(hidden, task.classes)

    def embed(self, x: Rows, blocks: list[Block]) -> Tensor:
        parts = zip(self.hops, x[self.node_type].chunk(len(self.hops), dim=1), strict=True)
        return self.body(torch.cat([layers(rows) for layers, rows in parts], dim=1).relu())

    def forward(self, x: Rows, blocks: list[Block]) -> Tensor:
        return self.head(self.embed(x, blocks))


AnyNetwork = Network | Perceptron | Sign


def network_for(task: ClassifierSpec, settings: Settings) -> AnyNetwork:
    if not isinstance(settings, UnsampledSettings):
        return Network(task, settings)
    return Sign(task, settings) if settings.model == "sign" else Perceptron(task, settings)


def _hidden_layer(inner: int, outer: int, settings: Settings) -> nn.Sequential:
    norm = BatchNorm(outer) if settings.batch_norm else nn.Identity()
    middle = (norm, nn.ReLU()) if settings.model == "sign" else (nn.ReLU(), norm)
    return nn.Sequential(nn.Linear(inner, outer), *middle, nn.Dropout(settings.dropout))
