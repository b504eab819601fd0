"""The settings of the tasks that have a `ModelSpec`."""

import math
from dataclasses import replace
from typing import Any

from ..settings import Settings, with_given

_NODES = Settings(
    model="sage",
    hidden=128,
    epochs=30,
    batch_size=1024,
    lr=0.005,
    weight_decay=0.1,
    dropout=0.2,
    batch_norm=False,
    fanout=(15, 10),
    eval_fanout=(30, 30),
    eval_batch_size=512,
)
_EDGES = replace(_NODES, hidden=64, dropout=0.0, fanout=(30,), eval_fanout=(100,))
_LINKS = replace(_NODES, hidden=64, batch_size=4096, fanout=(10, 10), eval_batch_size=2048)
_RECOMMEND = replace(_LINKS, lr=0.01)
#: In a batch by time, no two seeds share a neighbour.
_BY_TIME = {"fanout": (20,), "eval_fanout": (30,), "batch_size": 1024, "eval_batch_size": 1024}
#: An epoch has at least so many steps, if batches need not be tiny for that.
_LEAST_STEPS, _LEAST_BATCH = 32, 32
#: A run has about so many steps, in 2 to 30 epochs.
_RUN_STEPS = {"classify": 1000, "regress": 1000, "link": 500, "recommend": 1000}


def default_settings(
    task: str, of_nodes: bool, by_time: bool, seeds: int, given: dict[str, Any]
) -> Settings:
    """With what the user gave on top. `given` names the model."""
    base = _NODES if of_nodes else {"link": _LINKS, "recommend": _RECOMMEND}.get(task, _EDGES)
    if by_time and given["model"] != "lightgcn":
        base = replace(base, **_BY_TIME)  # type: ignore[arg-type]
    size = min(base.batch_size, max(_LEAST_BATCH, math.ceil(seeds / _LEAST_STEPS)))
    steps = math.ceil(seeds / given.get("batch_size", size))
    epochs = min(base.epochs, max(2, round(_RUN_STEPS[task] / steps)))
    return with_given(replace(base, batch_size=size, epochs=epochs, fold=True), given)
