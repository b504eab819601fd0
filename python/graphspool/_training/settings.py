"""The settings of a run: defaults by the size of the task, and the presets."""

import math
from dataclasses import dataclass, replace
from typing import Any

from .._base import InputError

MODELS = ("mlp", "sage", "gat", "rsage", "rgat")
RELATIONAL = ("rsage", "rgat")
ATTENTION_HEADS = 4

#: With more training nodes than this, an epoch has enough steps for the large defaults.
SMALL_TASK_NODES = 10_000
#: Evaluation is split into this many batches or more, however many ranks there are, so that each
#: rank has one and the samples are those of a single process.
MIN_EVAL_BATCHES = 8


@dataclass(frozen=True)
class Settings:
    model: str
    hidden: int
    epochs: int
    batch_size: int
    lr: float
    weight_decay: float
    dropout: float
    batch_norm: bool
    #: One entry a layer, from the seeds outwards.
    fanout: tuple[int, ...]
    eval_fanout: tuple[int, ...]
    eval_batch_size: int
    #: End with a two-layer perceptron, in place of one linear map.
    deep_head: bool = False
    #: Epochs between cuts of the learning rate to a quarter. 0 keeps it constant.
    lr_step: int = 0
    seed: int = 0
    #: Whether batches come with their last hop folded.
    fold: bool = False

    def learning_rate(self, epoch: int) -> float:
        return self.lr * 0.25 ** (epoch // self.lr_step if self.lr_step else 0)

    def eval_batch(self, nodes: int) -> int:
        return max(1, min(self.eval_batch_size, nodes // MIN_EVAL_BATCHES))


SMALL = Settings(
    model="sage",
    hidden=128,
    epochs=30,
    batch_size=256,
    lr=0.005,
    weight_decay=5e-4,
    dropout=0.5,
    batch_norm=False,
    fanout=(15, 10),
    eval_fanout=(30, 30),
    eval_batch_size=256,
)
LARGE = Settings(
    model="sage",
    hidden=256,
    epochs=10,
    batch_size=1024,
    lr=0.003,
    weight_decay=0.0,
    dropout=0.3,
    batch_norm=True,
    fanout=(15, 10),
    eval_fanout=(25, 15),
    eval_batch_size=512,
)
PRESETS = {
    "mag240m": Settings(
        model="sage",
        hidden=1024,
        epochs=100,
        batch_size=1024,
        lr=0.001,
        weight_decay=0.0,
        dropout=0.5,
        batch_norm=True,
        fanout=(25, 15),
        eval_fanout=(160, 160),
        eval_batch_size=16,
        deep_head=True,
        lr_step=25,
    )
}


#: A sample of the data set may lack the last classes.
PRESET_CLASSES: dict[str | None, int] = {"mag240m": 153}


def choose(preset: str | None, train_nodes: int, given: dict[str, Any]) -> Settings:
    """The preset or the defaults, with what the user gave on top."""
    if preset:
        base = PRESETS[preset]
    elif train_nodes > SMALL_TASK_NODES:
        base = LARGE
    else:
        # A handful of labels still gets a few steps an epoch.
        base = replace(SMALL, batch_size=min(SMALL.batch_size, max(32, math.ceil(train_nodes / 4))))
    settings = replace(base, **given)
    if "fanout" in given and "eval_fanout" not in given:
        settings = replace(settings, eval_fanout=_widened(settings.fanout, base.eval_fanout))
    if len(settings.fanout) != len(settings.eval_fanout):
        raise InputError(
            f"--eval-fanout has {len(settings.eval_fanout)} hops, but the model has "
            f"{len(settings.fanout)} layers. Give it one number for each in --fanout."
        )
    if settings.model in ("gat", "rgat") and settings.hidden % ATTENTION_HEADS:
        raise InputError(
            f"--hidden {settings.hidden} does not divide among {ATTENTION_HEADS} attention heads. "
            f"Use a multiple of {ATTENTION_HEADS}."
        )
    return settings


def _widened(fanout: tuple[int, ...], usual: tuple[int, ...]) -> tuple[int, ...]:
    """Evaluation looks at no fewer neighbours than training did."""
    if len(fanout) != len(usual):
        return fanout
    return tuple(
        -1 if own == -1 else max(own, wide) for own, wide in zip(fanout, usual, strict=True)
    )
