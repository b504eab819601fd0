"""A loader's sampling arguments, checked one by one."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from .._base import (
    MAX_HOPS,
    InputError,
    Owner,
    column_name,
    flag,
    is_tensor,
    one_of,
    unknown,
    whole_number,
    wrong_form,
)
from .._graph import InnerGraph
from .folding import REDUCTIONS


@dataclass(frozen=True)
class Sampling:
    """See `Loader`, whose arguments these are."""

    fanout: Any
    batch_size: int
    shuffle: bool = False
    drop_last: bool = False
    columns: Any = None
    replace: bool = False
    disjoint: bool = False
    subgraph_type: Any = "directional"
    layers: bool = False
    shared_fanout: bool = False
    weight_attr: str | None = None
    time_attr: str | None = None
    temporal_strategy: str = "uniform"
    strict_time: bool = False
    time_window: float | None = None
    input_time: Any = None
    edge_label: Any = None
    edge_label_time: Any = None
    neg_sampling: Any = None
    filter_negatives: bool = False
    exclude_targets: bool = False
    aligned: bool = False
    held_out: Any = None
    fold: str | None = None

    def __post_init__(self) -> None:
        for of in fields(self):
            if of.default is False:
                object.__setattr__(self, of.name, flag(getattr(self, of.name), of.name))
        column_name(self.time_attr, "time_attr")
        column_name(self.weight_attr, "weight_attr")
        object.__setattr__(self, "fold", one_of(self.fold, "fold", [None, *REDUCTIONS]))
        # `held_out_splits` says what else is wrong with it.
        if isinstance(self.held_out, Iterable):
            names = _names(self.held_out, "held_out", "List edge splits by name: ['val', 'test']")
            object.__setattr__(self, "held_out", names)

    def check(self, links: bool) -> None:
        """Refuse arguments that would otherwise have no effect."""
        whole_number(self.batch_size, "batch_size", 1)
        last = one_of(self.temporal_strategy, "temporal_strategy", ["uniform", "last"]) == "last"
        timed, negatives = self.time_attr is not None, self.neg_sampling is not None
        for name, is_set, needs, has in [
            ("temporal_strategy", last, "time_attr", timed),
            ("strict_time", self.strict_time, "time_attr", timed),
            ("time_window", self.time_window is not None, "time_attr", timed),
            ("input_time", self.input_time is not None, "time_attr", timed),
            ("edge_label_time", self.edge_label_time is not None, "time_attr", timed),
            ("input_time", self.input_time is not None, "nodes as seeds", not links),
            ("edge_label", self.edge_label is not None, "links as seeds", links),
            ("edge_label_time", self.edge_label_time is not None, "links as seeds", links),
            ("neg_sampling", negatives, "links as seeds", links),
            ("exclude_targets", self.exclude_targets, "links as seeds", links),
            ("filter_negatives", self.filter_negatives, "neg_sampling", negatives),
            ("weight_attr", self.weight_attr, "temporal_strategy='uniform'", not last),
            ("layers", self.layers, "subgraph_type='directional'", self.shape == "directional"),
            ("fold", self.fold, "subgraph_type='directional'", self.shape == "directional"),
        ]:
            if is_set and not has:
                raise InputError(f"{name} needs {needs}. Give that, or leave {name} out.")
        window = self.time_window
        if window is not None and not (isinstance(window, numbers.Real) and 0 <= window < math.inf):
            raise InputError(f"time_window must be a number, 0 or more, not {window!r}.")

    @property
    def shape(self) -> str:
        shapes = ["directional", "bidirectional", "induced"]
        return str(one_of(self.subgraph_type, "subgraph_type", shapes))


def _names(value: Any, label: str, remedy: str) -> list[str]:
    """One name, or several."""
    is_many = isinstance(value, Iterable) and getattr(value, "ndim", 1) == 1
    names = list(value) if is_many and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in names):
        raise wrong_form(label, value, remedy)
    return names


def check_samplers(sampler: Any, batch_sampler: Any) -> None:
    for name, value, example in [
        ("sampler", sampler, "RandomSampler(range(count)) or [2, 0, 1]"),
        ("batch_sampler", batch_sampler, "a BatchSampler or [[2, 0], [1]]"),
    ]:
        can_iterate = isinstance(value, Iterable) or hasattr(value, "__getitem__")
        if value is not None and (isinstance(value, str | type) or not can_iterate):
            raise wrong_form(name, value, f"Give positions among the seeds, such as {example}")


def fanouts_of(graph: InnerGraph, value: Any, shared: bool) -> tuple[int, list[list[int]]]:
    """The number of hops, and each relation's fan-outs, from a list, a dict or `NumNeighbors`."""
    default = None
    if hasattr(value, "default") and hasattr(value, "values"):
        value, default = value.values, value.default
    if not isinstance(value, Mapping):
        value, default = {}, _hops(value) if graph.relations or value is not None else None
    elif shared:
        raise InputError("shared_fanout takes one list of fan-outs, not a dict.")
    named = {
        graph.relation(name.to_tuple() if hasattr(name, "to_tuple") else name): _hops(hops)
        for name, hops in value.items()
    }
    if default is None and (missing := [r for r in graph.relations if r not in named]):
        raise InputError(f"no fan-outs are given for {missing}. Give each relation a list.")
    rest = [] if default is None else [_hops(default)]
    lengths = {len(hops) for hops in [*named.values(), *rest]}
    if len(lengths) > 1:
        raise InputError(f"every relation needs the same number of hops, but they have: {named}.")
    return max(lengths, default=0), [named[r] if r in named else rest[0] for r in graph.relations]


def _hops(value: Any) -> list[int]:
    is_array = (isinstance(value, np.ndarray) or is_tensor(value)) and value.ndim > 0
    if not (isinstance(value, list | tuple | range) or is_array) or any(
        isinstance(count, str | list | tuple | Mapping | None) for count in value
    ):
        raise wrong_form(
            "the fan-outs",
            value,
            "Give a list with a number for each hop, such as [25, 15], where -1 is all; or a "
            "dict with such a list for each relation",
        )
    if len(value) > MAX_HOPS:
        raise InputError(
            f"{len(value)} hops were asked for, and the limit is {MAX_HOPS}. Give a fan-out for "
            "each layer of the model."
        )
    return [whole_number(count, "a fan-out", -1, 2**31 - 1) for count in value]


def chosen_columns(
    available: dict[Owner, list[str]], graph: InnerGraph, value: Any
) -> dict[Owner, Any]:
    """The columns to load: all, those named in a list, or those that a dict names for each."""
    if value is None:
        return available
    forms = "Give names such as ['x', 'y'], or a dict of such lists by node type and relation"
    if not isinstance(value, Mapping):
        names = _names(value, "columns", forms)
        known = dict.fromkeys(name for own in available.values() for name in own)
        for name in names:
            if name not in known:
                raise unknown("column", name, known)
        wanted = set(names)
        return {owner: [name for name in own if name in wanted] for owner, own in available.items()}
    chosen: dict[Owner, list[str]] = {owner: [] for owner in available}
    for of, names in value.items():
        owner = graph.owner(of)
        known = dict.fromkeys(available[owner])
        for name in dict.fromkeys(_names(names, f"the columns of {of!r}", forms)):
            if name not in known:
                raise unknown(f"column{graph.whose(owner)}", name, available[owner])
            chosen[owner].append(name)
    return chosen


@dataclass(frozen=True)
class Negatives:
    mode: str = "binary"
    amount: float = 1
    src_weight: Any = None
    dst_weight: Any = None

    @classmethod
    def of(cls, value: Any) -> "Negatives":
        """From a mode, a tuple, a dict or PyG's `NegativeSampling`."""
        found = cls(**cls.settings_of(value))
        if not (isinstance(found.amount, numbers.Real) and 0 < found.amount < 2**31):
            raise InputError(f"the amount of negatives must be above 0, not {found.amount!r}.")
        if found.mode == "triplet" and (found.amount % 1 or found.src_weight is not None):
            raise InputError("triplet negatives take a whole amount, and no src_weight.")
        return found

    @classmethod
    def settings_of(cls, value: Any) -> dict[str, Any]:
        names = list(cls.__dataclass_fields__)
        if isinstance(value, str | tuple | list):
            value = dict(zip(names, [value] if isinstance(value, str) else value, strict=False))
        elif hasattr(value, "amount"):
            both = getattr(value, "weight", None)  # PyG 2.5 has one weight for both ends
            value = {name: getattr(value, name, both) for name in names}
            if both is not None and getattr(value["mode"], "value", None) == "triplet":
                value["src_weight"] = None
        elif not isinstance(value, Mapping):
            forms = f"Give 'binary' or 'triplet', ('binary', amount), or a dict of {names}"
            raise wrong_form("neg_sampling", value, forms)
        for name in set(value) - set(names):
            raise unknown("setting of neg_sampling", name, names)
        mode = one_of(value.get("mode", "binary"), "mode of negatives", ["binary", "triplet"])
        return {**value, "mode": mode}
