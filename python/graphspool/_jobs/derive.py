"""`derive`: a new column of a store, computed from one that it has."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from .._base import (
    InputError,
    Owner,
    PathLike,
    Size,
    explained,
    one_of,
    spelling,
    unknown,
    warn,
    whole_number,
    wrong_form,
)
from .._engine import ArrayEntry, Settings
from .._graph import InnerColumn, InnerGraph, held_out_of_job, inner_graph, open_with
from .columns import check_name, write_column
from .products import NORMS, check_options

OPERATIONS = ("mean", "sum", "propagate", "standard", "minmax", "cast", "quantize")
_MOST_HOPS = 1000
_DTYPES = ("float16", "bfloat16", "float32", "float64")


def derive(
    store: PathLike,
    operation: str,
    column: str,
    *,
    of: Owner | None = None,
    over: Owner | None = None,
    fit: str | None = None,
    dtype: Any = None,
    name: str | None = None,
    overwrite: bool = False,
    memory: Size | None = None,
    held_out: Iterable[str] | None = None,
    bits: int | None = None,
    hops: int | None = None,
    norm: str | None = None,
    self_loops: bool = False,
    weights: str | None = None,
) -> dict[str, Any]:
    """Add a column to the store at `store`, whole or not at all. Open the store again to see it.

    Returns how it was made, which `graph.column(name).derivation` keeps. For a scaled column
    that includes `shift` and `scale`: the original is `scaled * scale + shift`. For a quantised
    one it includes `error`, which says how far the values that readers get are from the original.

    Args:
        store: the path of the store.
        column: the name of the column to start from.
        operation: "mean" or "sum" of the neighbours' `column`; "propagate", which makes a column
            for each hop; "standard" or "minmax" scaling of `column`; "cast"; or "quantize", which
            stores floats in fewer bits.
        of: the node type or the relation that gets the column.
        over: the relation that leads to the neighbours, in either direction.
        fit: the split whose rows alone give the scaling, or "all". By default "train".
        dtype: float16, bfloat16, float32 or float64. By default that of `column`, or float32.
        name: by default `column` if that is free, or else `column` and the operation or dtype,
            as in `x_mean`, `x_float16` or `x_int8`. For "propagate", what comes before `_hop1`.
        overwrite: allow `name` to be that of an existing column.
        memory: the budget. By default half of the machine's memory.
        held_out: with `over`, the edge splits to leave out, as a loader would. By default none,
            with a warning if "val" or "test" would have been; `[]` gives no warning.
        bits: for "quantize", 8 (the default) or 4.
        hops: for "propagate", how many. By default 1. Each is added as soon as it is whole, and a
            job that was cut short goes on from the last.
        norm: for "propagate", "sym" (the default) to divide each edge by the roots of its ends'
            degrees, as GCN does; "mean"; or "sum".
        self_loops: for "propagate", give each node that has none an edge from itself.
        weights: with `over`, an edge column that weighs the edges.

    Example:
        >>> made = graphspool.derive("papers.gs", "mean", "x", name="x_of_citers")
        >>> graphspool.open("papers.gs").column("x_of_citers")[:].tolist()
        [[4.0], [1.0], [2.0], [3.0]]
    """
    one_of(operation, "operation", OPERATIONS)
    if not isinstance(column, str):
        raise wrong_form("column", column, "Give one column's name, and call derive for each")
    if not isinstance(weights, str | None):
        raise wrong_form("weights", weights, "Give the name of an edge column")
    if not isinstance(fit, str | None):
        raise wrong_form("fit", fit, "Give one split's name, as in fit='train'")
    propagates, scales = operation == "propagate", operation in ("standard", "minmax")
    gathers = propagates or operation in ("mean", "sum")
    quantizes = operation == "quantize"
    for option, value, fits in [
        ("over", over, gathers),
        ("held_out", held_out, gathers),
        ("weights", weights, gathers),
        ("hops", hops, propagates),
        ("norm", norm, propagates),
        ("self_loops", self_loops or None, propagates),
        ("fit", fit, scales),
        ("bits", bits, quantizes),
        ("dtype", dtype, not quantizes),
    ]:
        if value is not None and not fits:
            raise InputError(f"{operation} takes no {option}. Leave it out.")
    if bits is not None and not (isinstance(bits, Integral) and bits in (8, 4)):
        raise InputError(f"bits must be 8 or 4, not {bits!r}.")
    if operation == "cast" and dtype is None:
        raise InputError("cast needs a dtype, such as float16 or bfloat16.")
    if name is not None:
        check_name(name)
    hops = 1 if hops is None else whole_number(hops, "hops", 1, _MOST_HOPS)
    norm = one_of("sym" if norm is None else norm, "norm", NORMS) if propagates else operation
    settings = Settings.of(memory)
    graph = inner_graph(open_with(store, settings))
    record: dict[str, Any] = {"operation": operation, "column": column}
    job: Any = "cast"
    owner: Owner
    if gathers:
        owner = _propagated_type(graph, of, over, column) if propagates else graph.node_type(of)
        within = [r for r in graph.row_owners if r[0] == r[2] == owner]
        over = within[0] if propagates and over is None and len(within) == 1 else over
        relation, incoming = _relation_to(graph, owner, over, column)
        source = graph.column(column, graph.relations[relation][0 if incoming else 2])
        record["over"] = followed = graph.relations[relation]
        check_options(graph, followed, (norm, bool(self_loops), hops), weights)
        if weights is not None:
            record["weights"] = weights
        with explained(store):
            splits = held_out_of_job(graph, held_out, [followed]).get(followed, [])
        if splits:
            record["held_out"] = list(dict.fromkeys(split.name for split in splits))
        hidden = [{"split": _entry(of.rows).as_json(), "of": of.of, "by": of.by} for of in splits]
        how = {"relation": relation, "incoming": incoming, "norm": norm, "weights": weights}
        job = {"neighbours": {**how, "self_loops": bool(self_loops), "held_out": hidden}}
    else:
        owner = graph.owner_with(of, column, graph.columns)
        source = graph.column(column, owner)
    if scales:
        record["fit"] = fit = fit or "train"
        job = {"scale": {"split": _fitted(graph, owner, fit), "standard": operation == "standard"}}
    if quantizes:
        record["bits"] = bits = int(bits or 8)
        job = {"quantize": {"bits": bits}}
    # A scaled column that is replaced still needs its shift and scale.
    if name == column and not gathers and column in graph.entry(owner).derivations:
        record["earlier"] = graph.entry(owner).derivations[column]

    record["dtype"] = dtype = _dtype_name(dtype, source)
    listed = {}
    if propagates:
        record |= {"norm": norm, "self_loops": bool(self_loops)}
        listed = {"names": [f"{name or column}_hop{hop}" for hop in range(1, hops + 1)]}
        job, name = {"propagate": job | listed}, listed["names"][-1]
    if name is None:
        suffix = {"cast": dtype, "quantize": f"int{bits}"}.get(operation, operation)
        name = f"{column}_{suffix}" if column in graph.columns(owner) else column
    made = write_column(graph, owner, name, job, record, overwrite)
    if quantizes:
        _warn_if_no_smaller(source, inner_graph(open_with(store, settings)).column(name, owner))
    return {"name": name, **listed, "of": owner, **made}


def _fitted(graph: InnerGraph, owner: Owner, fit: str) -> Any:
    """The split's array, or `None` for all rows. A split that is named "all" comes first."""
    splits = graph.splits(owner)
    if fit not in splits and not graph.is_mask(fit, owner):
        if fit == "all":
            return None
        error = unknown(f"split{graph.whose(owner)}", fit, splits)
        raise InputError(f"{error} To fit on every row, pass --fit all (in Python, fit='all').")
    return _entry(graph.split_rows(fit, owner)).as_json()


def _warn_if_no_smaller(source: InnerColumn, quantised: InnerColumn) -> None:
    if _entry(quantised).stored_bytes >= source.nbytes > 0:
        warn(
            f"{quantised.label}: rows of {math.prod(source.shape[1:])} numbers are no smaller when "
            "they are quantised. Use the floats."
        )


def _entry(column: InnerColumn) -> ArrayEntry:
    assert isinstance(column.source, ArrayEntry), "the graph was opened from its path"
    return column.source


def _propagated_type(graph: InnerGraph, of: Any, over: Any, column: str) -> str:
    """By default the one that `over` leads to, or else the only one with the column."""
    if of is None and over is not None:
        return graph.relation(over)[2]
    having = [kind for kind in graph.node_types if column in graph.columns(kind)]
    return having[0] if of is None and len(having) == 1 else graph.node_type(of)


def _relation_to(graph: InnerGraph, owner: str, over: Any, column: str) -> tuple[int, bool]:
    """The index of the relation to read, and whether it points to `owner`."""
    touching = [r for r in graph.relations if owner in r[::2]]
    if over is None:
        own = [r for r in touching if graph.relations[graph.row_owner(r)] == r]
        found = [r for r in own if column in graph.columns(r[0] if r[2] == owner else r[2])] or own
        if len(found) != 1:
            names = ", ".join(map("___".join, found)) or "none"
            raise InputError(f"say over which relation. Those of {owner!r} are: {names}.")
        over = found[0]
    fitting = [r for r in touching if r[1] == over]
    relation = fitting[0] if len(fitting) == 1 else graph.relation(over)
    if relation not in touching:
        raise unknown(f"relation of {owner!r}:", relation, touching)
    # A stored reverse has the same edges, already grouped by this end.
    same = [r for r in touching if graph.row_owner(r) == graph.row_owner(relation)]
    relation = next((r for r in [relation, *same] if r[2] == owner), relation)
    return graph.number(relation), relation[2] == owner


def _dtype_name(dtype: Any, source: InnerColumn) -> str:
    if dtype is None:
        own = _entry(source).dtype
        return own if own in _DTYPES else "float32"
    return one_of(spelling(dtype), "dtype", _DTYPES)
