"""The settings of a run: defaults by the size of the task, and the presets."""

import math
from dataclasses import dataclass, replace
from typing import Any

from .._base import InputError

SAMPLED = ("mlp", "sage", "gat", "rsage", "rgat")
#: They have passes over the graph before or after training, in place of sampled neighbours.
UNSAMPLED = ("ogb-mlp", "label-prop", "sgc", "sign", "mlp-cs")
MODELS = (*SAMPLED, *UNSAMPLED, "lightgcn")
#: Their answers come from spreading the training labels.
SPREADING = ("label-prop", "mlp-cs")
#: They look at no edge.
WITHOUT_EDGES = ("mlp", "ogb-mlp")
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


@dataclass(frozen=True)
class UnsampledSettings(Settings):
    #: The linear maps of a perceptron.
    layers: int = 2
    #: Of the features in `sgc` and `sign`, and of the scores in `label-prop` and `mlp-cs`.
    hops: int = 0
    #: The part of a score that comes from the neighbours, in each hop.
    alpha: float = 0.0
    #: The same two for the errors in `mlp-cs`.
    correct_hops: int = 0
    correct_alpha: float = 0.0

    @property
    def hops_read(self) -> list[int]:
        """The hops of the features that the network takes, side by side."""
        if self.model == "sign":
            return list(range(self.hops + 1))
        return [self.hops if self.model == "sgc" else 0]


def kind_of(model: str) -> type[Settings]:
    return UnsampledSettings if model in UNSAMPLED else Settings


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

_SMALL_PERCEPTRON = UnsampledSettings(
    model="ogb-mlp",
    hidden=128,
    epochs=30,
    batch_size=256,
    lr=0.005,
    weight_decay=5e-4,
    dropout=0.5,
    batch_norm=False,
    fanout=(),
    eval_fanout=(),
    eval_batch_size=4096,
)
_LARGE_PERCEPTRON = replace(
    _SMALL_PERCEPTRON, hidden=256, batch_size=1024, lr=0.003, weight_decay=0.0, batch_norm=True
)
_OGB_PERCEPTRON = replace(_LARGE_PERCEPTRON, hidden=512, epochs=1000, batch_size=380_000, lr=0.01)
_NO_NETWORK = UnsampledSettings("label-prop", 0, 0, 0, 0.0, 0.0, 0.0, False, (), (), 0, layers=0)

#: For each model: with few training nodes, whose labels have far to go, and with many.
_DEFAULTS: dict[str, tuple[Settings, Settings]] = {
    **dict.fromkeys(SAMPLED, (SMALL, LARGE)),
    "ogb-mlp": (_SMALL_PERCEPTRON, _LARGE_PERCEPTRON),
    "label-prop": (
        replace(_NO_NETWORK, hops=20, alpha=0.95),
        replace(_NO_NETWORK, hops=5, alpha=0.9),
    ),
    "sgc": (replace(_SMALL_PERCEPTRON, hops=3), replace(_LARGE_PERCEPTRON, hops=3)),
    "sign": (replace(_SMALL_PERCEPTRON, hops=3), replace(_LARGE_PERCEPTRON, hops=3)),
    "mlp-cs": (
        replace(_SMALL_PERCEPTRON, hops=10, alpha=0.8, correct_hops=10, correct_alpha=0.9),
        replace(_LARGE_PERCEPTRON, hops=2, alpha=0.8, correct_hops=3, correct_alpha=1.0),
    ),
}
#: Where a preset has other settings for a model than those in `PRESETS`.
_PRESET_MODELS = {
    ("mag240m", "ogb-mlp"): _OGB_PERCEPTRON,
    ("mag240m", "label-prop"): replace(_NO_NETWORK, hops=3, alpha=0.9),
    ("mag240m", "sgc"): replace(_OGB_PERCEPTRON, layers=3, hops=3),
    ("mag240m", "sign"): replace(_OGB_PERCEPTRON, hops=3, batch_size=100_000, epochs=300),
    ("mag240m", "mlp-cs"): replace(
        _OGB_PERCEPTRON, hops=2, alpha=0.8, correct_hops=3, correct_alpha=1.0
    ),
}

_OF_NETWORKS = (
    *("hidden", "epochs", "batch_size", "eval_batch_size", "lr", "weight_decay", "dropout"),
    *("batch_norm", "seed"),
)
#: The settings that matter to each model.
USED = {
    **dict.fromkeys(
        SAMPLED, (*_OF_NETWORKS, "fanout", "eval_fanout", "deep_head", "lr_step", "fold")
    ),
    "lightgcn": (
        *("hidden", "epochs", "batch_size", "eval_batch_size", "lr", "weight_decay", "seed"),
        *("fanout", "eval_fanout"),
    ),
    "ogb-mlp": (*_OF_NETWORKS, "layers"),
    "label-prop": ("hops", "alpha"),
    "sgc": (*_OF_NETWORKS, "layers", "hops"),
    "sign": (*_OF_NETWORKS, "hops"),
    "mlp-cs": (*_OF_NETWORKS, "layers", "hops", "alpha", "correct_hops", "correct_alpha"),
}

#: A sample of the data set may lack the last classes.
PRESET_CLASSES: dict[str | None, int] = {"mag240m": 153}


def of_preset(preset: str, model: str) -> Settings:
    return _PRESET_MODELS.get((preset, model), PRESETS[preset])


def choose(preset: str | None, train_nodes: int, given: dict[str, Any]) -> Settings:
    """The preset or the defaults, with what the user gave on top."""
    model = given.get("model", SMALL.model)
    if model not in _DEFAULTS:
        raise InputError(f"{model} scores pairs of nodes. Give --task recommend or --task link.")
    small, large = _DEFAULTS[model]
    if preset:
        base = of_preset(preset, model)
    elif train_nodes > SMALL_TASK_NODES:
        base = large
    else:
        # A handful of labels still gets a few steps an epoch.
        base = replace(small, batch_size=min(small.batch_size, max(32, math.ceil(train_nodes / 4))))
    return with_given(base, given)


def with_given(base: Settings, given: dict[str, Any]) -> Settings:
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
