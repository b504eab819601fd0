"""The layers that are known by their exact class: PyG's linear ones, and those for single rows."""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import Stage
from .linear import AllEdges, NotLinearError

_ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")
_BY_ROWS = {
    torch.relu,
    torch.tanh,
    torch.sigmoid,
    *(getattr(functional, of) for of in _ACTIVATIONS),
}
_MODULES_BY_ROWS = {nn.ReLU, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid}
_MODULES_BY_ROWS |= {nn.Linear, nn.Identity, nn.Dropout, nn.Sequential, nn.BatchNorm1d}


def _pair(x: Any) -> tuple[Tensor, Tensor | None]:
    return (x, x) if isinstance(x, Tensor) else x


def _plus(rows: Tensor, bias: Tensor | None) -> Tensor:
    return rows if bias is None else rows + bias


def _is_mean(conv: Any) -> bool:
    return type(conv.aggr_module).__name__ == "MeanAggregation"


def _sage(conv: Any, x: Any, edge_index: AllEdges, size: Any = None) -> Tensor:
    sources, own = _pair(x)
    before = (lambda rows: conv.lin(rows).relu()) if conv.project else None
    norm = "count" if _is_mean(conv) else "sum"
    out = edge_index.multiply(sources, norm, before=before, times=conv.lin_l.weight)
    out = _plus(out, conv.lin_l.bias)
    if conv.root_weight and own is not None:
        out = out + edge_index.own(own, conv.lin_r.weight)
    return functional.normalize(out, dim=-1) if conv.normalize else out


def _graph(
    conv: Any, x: Any, edge_index: AllEdges, edge_weight: Any = None, size: Any = None
) -> Tensor:
    (sources, own), norm = _pair(x), "count" if _is_mean(conv) else "sum"
    out = edge_index.multiply(sources, norm, weights=edge_weight, times=conv.lin_rel.weight)
    out = _plus(out, conv.lin_rel.bias)
    return out if own is None else out + edge_index.own(own, conv.lin_root.weight)


def _gin(conv: Any, x: Any, edge_index: AllEdges, size: Any = None) -> Tensor:
    sources, own = _pair(x)
    out = edge_index.multiply(sources, "count" if _is_mean(conv) else "sum")
    return conv.nn(out if own is None else out + (1 + conv.eps) * own)


def _norm(conv: Any, normalizes: bool) -> str:
    if normalizes and _is_mean(conv):
        raise NotLinearError
    return "sym" if normalizes else "count" if _is_mean(conv) else "sum"


def _gcn(conv: Any, x: Tensor, edge_index: AllEdges, edge_weight: Any = None) -> Tensor:
    # PyG doubles the loops only where there are weights.
    loops = 2.0 if conv.improved and edge_weight is not None else 1.0
    out = edge_index.multiply(
        x,
        _norm(conv, conv.normalize),
        weights=edge_weight,
        loops=loops if conv.normalize and conv.add_self_loops else None,
        times=conv.lin.weight,
    )
    return _plus(out, conv.bias)


def _light(conv: Any, x: Tensor, edge_index: AllEdges, edge_weight: Any = None) -> Tensor:
    return edge_index.multiply(x, _norm(conv, conv.normalize), weights=edge_weight)


def _simple(conv: Any, x: Tensor, edge_index: AllEdges, edge_weight: Any = None) -> Tensor:
    if conv.K < 1:
        return conv.lin(x)
    out = edge_index.multiply(
        x,
        _norm(conv, True),
        weights=edge_weight,
        loops=1.0 if conv.add_self_loops else None,
        hops=conv.K,
        times=conv.lin.weight,
    )
    return _plus(out, conv.lin.bias)


#: Each takes the arguments of its class's `forward`.
_FORWARDS: dict[str, Callable[..., Tensor]] = {
    "SAGEConv": _sage,
    "GraphConv": _graph,
    "GINConv": _gin,
    "GCNConv": _gcn,
    "LGConv": _light,
    "SGConv": _simple,
}


def _is_pyg(module: Any, *names: str) -> bool:
    pyg, name = sys.modules.get("torch_geometric.nn"), type(module).__name__
    return name in names and type(module) is getattr(pyg, name, None)


def _is_linear(module: Any) -> bool:
    return (
        _is_pyg(module, *_FORWARDS)
        and _is_pyg(module.aggr_module, "SumAggregation", "MeanAggregation")
        and (module.flow, module.node_dim) in [("source_to_target", -2), ("source_to_target", 0)]
        and not module.explain
        and "forward" not in vars(module)
    )


def answer_all_edges(module: nn.Module, stack: ExitStack) -> None:
    """Until `stack` closes, have a linear layer of PyG's take an `AllEdges` too."""
    if not _is_linear(module):
        return
    plain, own = module.forward, _FORWARDS[type(module).__name__]

    def forward(x: Any, edge_index: Any, *args: Any, **kwargs: Any) -> Tensor:
        if isinstance(edge_index, AllEdges):
            return own(module, x, edge_index, *args, **kwargs)
        return plain(x, edge_index, *args, **kwargs)

    vars(module)["forward"] = forward
    stack.callback(vars(module).pop, "forward")


def is_known(stage: Stage) -> bool:
    """Whether all of it is, so that it is exact on rows of one dimension without any trial."""

    def is_plain(module: nn.Module) -> bool:
        named = vars(module).items()
        hooks = [
            of for name, by in named if "forward" in name and "hooks" in name for of in by.values()
        ]
        return (
            (type(module) in _MODULES_BY_ROWS or _is_pyg(module, *parts) or module is stage.layer)
            and getattr(module, "track_running_stats", True)
            and "forward" not in vars(module)
            and all(getattr(of, "__name__", "") == "initialize_parameters" for of in hooks)
        )

    parts = ("Linear", "SumAggregation", "MeanAggregation")
    return (stage.layer is None or _is_linear(stage.layer)) and all(
        all(map(is_plain, of.modules()))
        if isinstance(of, nn.Module)
        else any(of is known for known in _BY_ROWS)
        for of in [stage.layer, *stage.after]
        if of is not None
    )


def reads_own_rows(stage: Stage) -> bool:
    """Whether a known stage uses a node's own input other than through `AllEdges.own`."""
    layer: Any = stage.layer
    return layer is None or _is_pyg(layer, "GINConv") or getattr(layer, "K", 1) < 1
