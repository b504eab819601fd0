"""One layer over the whole graph."""

import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._base import InputError, npy_rows, progress, show_size, warn
from .gcn import Degrees, normalises_by_degree
from .layers import Caller
from .rows import Inputs
from .subgraphs import Subgraph, Topology
from .trials import Bounds, Trials

#: A layer is taken to hold this many float32 rows at once for each edge and node of a piece.
_COPIES = 6
#: On a CPU, larger tensors miss the caches and get fresh pages from the kernel every time.
_CPU_TENSOR_BYTES = 12 << 20
_TRIAL_NODES = 32
_MOST_CHUNK_BYTES = 4 << 20
#: What PyG's layers remember of the first graph that they see, and the values that stop it.
_CACHES = {"cached": False, "_cached_edge_index": None, "_cached_x": None, "_cached_h": None}


class Pass:
    def __init__(
        self, name: str, caller: Caller, topology: Topology, x: dict[str, Any], memory_bytes: int
    ) -> None:
        self.name, self.caller, self.topology, self.x = name, caller, topology, x
        self.memory_bytes = memory_bytes
        self.width = _widest([*x.values(), *(c for by in caller.edge_columns for c in by.values())])

    def prepare(self, degrees: Degrees, stack: ExitStack) -> dict[str, np.ndarray]:
        """Put the layer's modules in evaluation mode, check it, and give a sample of its output."""
        rng = np.random.default_rng(0)
        counts = self.topology.counts
        drawn = {kind: rng.integers(n, size=32 * _TRIAL_NODES) for kind, n in counts.items() if n}
        few = self.topology.around({kind: self._some(kind, ids) for kind, ids in drawn.items()})
        seen: set[torch.nn.Module] = set()

        def adopt(module: torch.nn.Module, args: Any) -> None:
            outgoing = getattr(module, "flow", None) == "target_to_source"
            if outgoing or type(module).__name__ == "DirGNNConv":
                raise InputError(f"{self.name} reads outgoing edges, so it would not be exact.")
            if module not in seen:
                seen.add(module)
                stack.callback(setattr, module, "training", module.training)
                module.training = False
                for name in _CACHES.keys() & vars(module).keys():
                    stack.callback(setattr, module, name, getattr(module, name))
                    setattr(module, name, _CACHES[name])
                if normalises_by_degree(module):
                    degrees.correct(module, self.caller, stack)

        # A function hides its modules until it calls them.
        with torch.nn.modules.module.register_module_forward_pre_hook(adopt):
            self.width = max(self.width, _widest(list(self._try(few).values())))
            trials = self._trials()
            trials.warm_up()
        sample = self._try(few)
        if not sample and drawn:
            raise InputError(f"{self.name} returned no rows for any node type.")
        if not (self._agrees_around(few, sample) and trials.agree()):
            raise InputError(
                f"{self.name} is random, or depends on more than a node and its incoming edges "
                "(further hops, its neighbours' degrees, or statistics of the graph), so its "
                "output would not be exact. Give each hop as a layer of its own, and call eval() "
                "on the model."
            )
        return sample

    def run(self, sample: dict[str, np.ndarray], paths: dict[str, Path], dtype: Any) -> None:
        inputs, warned = Inputs(self.x, self.memory_bytes // 2), False
        with progress.bar(self.name, sum(self.topology.counts[k] for k in sample), "node") as bar:
            for kind, rows in sample.items():
                saved = np.dtype(dtype) if dtype and rows.dtype.kind == "f" else rows.dtype
                shape = (self.topology.counts[kind], *rows.shape[1:])
                with npy_rows(paths[kind], saved, shape) as append:
                    for piece, x in inputs.attach(self.topology.pieces(kind, self._piece_size())):
                        needed = piece.num_edges * self.width * 4 * _COPIES
                        if needed > self.memory_bytes and not warned:
                            warned = True
                            warn(
                                f"{kind} {piece.n_id[kind][0]} has {piece.num_edges:,} edges, all "
                                f"in one piece. {self.name} may need {show_size(needed)} for it."
                            )
                        append(self.caller(piece, x)[kind])
                        bar.update(piece.targets[kind])

    def _piece_size(self) -> int:
        tensor_bytes = self.memory_bytes // 4 // _COPIES
        limit = _CPU_TENSOR_BYTES if self.caller.device.type == "cpu" else 16 * _CPU_TENSOR_BYTES
        # Even a narrow row has indices beside it.
        return max(1, min(tensor_bytes, limit) // (4 * max(self.width, 16)))

    def _trials(self) -> Trials:
        def bounds(arrays: dict[Any, Any]) -> dict[Any, Bounds]:
            chunk_bytes = min(self.memory_bytes // 16, _MOST_CHUNK_BYTES)
            return {name: Bounds.of(array, chunk_bytes) for name, array in arrays.items()}

        known = bounds(self.x), list(map(bounds, self.caller.edge_columns))
        return Trials(self.caller, self.topology, known, self._piece_size())

    def _some(self, kind: str, candidates: np.ndarray) -> np.ndarray:
        """A few of them that are cheap to compute, those with edges first."""
        ids = np.unique(candidates)
        degrees = self.topology.degrees(kind, ids)
        order = np.lexsort((degrees, degrees < 2))[:_TRIAL_NODES]
        fitting = np.searchsorted(np.cumsum(degrees[order]), self._piece_size() // 2)
        return np.sort(ids[order[: max(1, int(fitting))]])

    def _try(self, piece: Subgraph) -> dict[str, np.ndarray]:
        return self.caller(piece, {kind: rows[piece.n_id[kind]] for kind, rows in self.x.items()})

    def _agrees_around(self, few: Subgraph, sample: dict[str, np.ndarray]) -> bool:
        """Whether the output stays the same when some of the neighbours get their edges too."""
        own = {kind: ids[: few.targets[kind]] for kind, ids in few.n_id.items()}
        more = {
            kind: np.union1d(own[kind], self._some(kind, ids[few.targets[kind] :]))
            for kind, ids in few.n_id.items()
        }
        for kind, rows in self._try(self.topology.around(more)).items():
            if sample[kind].dtype.kind != "f":
                continue
            tolerance = max(1e-4, 16 * torch.finfo(self.caller.dtype).eps)
            scale = np.abs(sample[kind][np.isfinite(sample[kind])]).max(initial=0)
            again = rows[np.searchsorted(more[kind], own[kind])]
            if not np.allclose(again, sample[kind], 0, tolerance * scale, equal_nan=True):
                return False
        return True


def _widest(arrays: list[Any]) -> int:
    return max((math.prod(array.shape[1:]) for array in arrays), default=1)
