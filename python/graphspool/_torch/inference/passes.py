"""One stage over the whole graph: checked, and then run as products or in pieces."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._base import InputError, progress, show_size, warn
from ..._engine import lasting_memory
from . import convs, gcn
from .layers import Caller
from .linear import LinearLayer
from .pieces import Pieces
from .products import LinearPass, Propagators
from .rows import npy_file, widest
from .scope import Scope, without_edges
from .trials import Trials

#: A layer is taken to hold this many float32 rows at once for each edge and node of a piece.
_COPIES = 6
#: On a CPU, larger tensors miss the caches and get fresh pages from the kernel every time.
_CPU_TENSOR_BYTES = 12 << 20
#: The same for a chunk of nodes, whose rows are also read ahead and written behind.
_CHUNK_COPIES, _CPU_CHUNK_BYTES = 12, 4 << 20
_TRIAL_NODES = 32
#: What PyG's layers remember of the first graph that they see, and the values that stop it.
_CACHES = {"cached": False, "_cached_edge_index": None, "_cached_x": None, "_cached_h": None}


@dataclass(frozen=True)
class Shared:
    """What the passes of one call have in common."""

    propagators: Propagators
    degrees: gcn.Degrees
    #: For the engine that samples pieces.
    scratch: Path


class Pass:
    """Until `stack` closes, it holds memory, and the layer's modules are in evaluation mode."""

    def __init__(
        self,
        name: str,
        caller: Caller,
        given: tuple[Scope, dict[str, Any], Shared],
        stack: ExitStack,
    ) -> None:
        self.name, self.caller, self.stack = name, caller, stack
        self.scope, self.x, self.shared = given
        self.engine = self.scope.graph.store.engine
        columns = [of for _, by in self.scope.edge_columns for of in by.values()]
        self.width = widest([*self.x.values(), *columns])
        self._adopted: set[torch.nn.Module] = set()
        self._linear: LinearPass | None = None
        self._pieces = self._pieces_within(self.engine.memory_bytes // 2)
        self._memory_bytes = self.engine.memory_bytes
        #: Of its output, for each type that it gives rows.
        self.sample = self._prepare()

    def write(self, paths: dict[str, Path], dtype: Any) -> None:
        counts = self.scope.counts
        with progress.bar(self.name, sum(counts[kind] for kind in self.sample), "node") as bar:
            for kind, rows in self.sample.items():
                saved = np.dtype(dtype) if dtype and rows.dtype.kind == "f" else rows.dtype
                parts = self._linear.rows_of(kind) if self._linear else self._in_pieces(kind)
                shape = (counts[kind], *rows.shape[1:])
                with npy_file(self.engine, paths[kind], saved, shape) as append, closing(parts):
                    for part in parts:
                        append(part)
                        bar.update(len(part))

    def _prepare(self) -> dict[str, np.ndarray]:
        counts, caller = self.scope.counts, self.caller
        is_known = convs.is_known(caller.stage) and not (caller.typed and caller.stage.layer)
        is_known &= all(len(rows.shape) == 2 for rows in self.x.values())
        useful_bytes = min(
            _CHUNK_COPIES * self._on_device(_CPU_CHUNK_BYTES), self._memory_bytes // 8
        )
        share_bytes = self.stack.enter_context(lasting_memory(self.engine, useful_bytes))
        chunk_bytes = max(share_bytes // _CHUNK_COPIES, 64 << 10)
        with self._adopting():
            try:
                first = {kind: np.arange(min(count, 3)) for kind, count in counts.items()}
                sample = caller(without_edges(self.scope, self.x, first))
            except Exception:
                sample = None
            # Some layers need an edge. Any other error comes again.
            sample = self._try_few()[1] if sample is None else sample
            self.width = max(self.width, widest(list(sample.values())))
        step = max(1, chunk_bytes // (4 * max(self.width, 16)))
        if is_known and (found := self._as_products(step, None)):
            return found
        trials = Trials(caller, self.scope, self.x, self._piece_size(), chunk_bytes)
        with self._adopting():
            trials.warm_up()
        return self._as_products(step, trials) or self._as_pieces(trials, share_bytes)

    def _as_products(self, step: int, trials: Trials | None) -> dict[str, np.ndarray]:
        """No sample if the layer cannot be run so."""
        # A layer that is not linear may fail in any way on what stands for its edges.
        with suppress(Exception):
            layer = LinearLayer(self.caller, self.scope, self.x)
            sample = layer.survey()
            if sample and (trials is None or trials.agree_as_products(layer, list(sample))):
                reads_own = trials is not None or convs.reads_own_rows(self.caller.stage)
                self._linear = LinearPass(
                    self.name, layer, self.shared.propagators, step, reads_own
                )
                return sample
        return {}

    def _as_pieces(self, trials: Trials, share_bytes: int) -> dict[str, np.ndarray]:
        rest = lasting_memory(self.engine, self.engine.memory_bytes - share_bytes)
        self._memory_bytes = share_bytes + self.stack.enter_context(rest)
        layer_bytes = min(self._memory_bytes // 4, _COPIES * self._on_device(_CPU_TENSOR_BYTES))
        self._pieces = self._pieces_within(self._memory_bytes - layer_bytes)
        with self._adopting():
            self._try_few()
        few, sample = self._try_few()
        if not sample and any(self.scope.counts.values()):
            raise InputError(f"{self.name} returned no rows for any node type.")
        agrees = all(self._agrees_around(kind, few[kind], sample[kind]) for kind in sample)
        if not (agrees and trials.agree_in_pieces()):
            raise InputError(
                f"{self.name} is random, or depends on more than a node and its incoming edges "
                "(further hops, its neighbours' degrees, or statistics of the graph), so its "
                "output would not be exact. Give each hop as a layer of its own, and call eval() "
                "on the model."
            )
        return sample

    @contextmanager
    def _adopting(self) -> Iterator[None]:
        """A function hides its modules until it calls them."""

        def adopt(module: torch.nn.Module, args: Any) -> None:
            outgoing = getattr(module, "flow", None) == "target_to_source"
            if outgoing or type(module).__name__ == "DirGNNConv":
                raise InputError(f"{self.name} reads outgoing edges, so it would not be exact.")
            if module not in self._adopted:
                self._adopted.add(module)
                stack.callback(setattr, module, "training", module.training)
                module.training = False
                for name in _CACHES.keys() & vars(module).keys():
                    stack.callback(setattr, module, name, getattr(module, name))
                    setattr(module, name, _CACHES[name])
                convs.answer_all_edges(module, stack)
                if gcn.normalises_by_degree(module):
                    gcn.correct(module, self.caller, stack)

        stack = self.stack
        with torch.nn.modules.module.register_module_forward_pre_hook(adopt):
            yield

    def _in_pieces(self, kind: str) -> Generator[np.ndarray, None, None]:
        warned = False
        with closing(self._pieces.of_type(kind, self._piece_size())) as pieces:
            for piece in pieces:
                needed = piece.num_edges * self.width * 4 * _COPIES
                if needed > self._memory_bytes and not warned:
                    warned = True
                    warn(
                        f"{kind} {piece.n_id[kind][0]} has {piece.num_edges:,} edges, all in one "
                        f"piece. {self.name} may need {show_size(needed)} for it."
                    )
                yield self.caller(piece)[kind]

    def _pieces_within(self, memory_bytes: int) -> Pieces:
        degrees = partial(self.shared.degrees.of, memory_bytes)
        return Pieces(self.scope, self.x, degrees, self.shared.scratch, memory_bytes)

    def _on_device(self, cpu_bytes: int) -> int:
        return cpu_bytes if self.caller.device.type == "cpu" else 16 * cpu_bytes

    def _piece_size(self) -> int:
        tensor_bytes = min(self._memory_bytes // 4 // _COPIES, self._on_device(_CPU_TENSOR_BYTES))
        # Even a narrow row has indices beside it.
        return max(1, tensor_bytes // (4 * max(self.width, 16)))

    def _some(self, kind: str, candidates: np.ndarray) -> np.ndarray:
        """A few of them that are cheap to compute, those with edges first."""
        ids = np.unique(candidates)
        degrees = self._pieces.edge_counts(kind, ids)
        order = np.lexsort((degrees, degrees < 2))[:_TRIAL_NODES]
        fitting = np.searchsorted(np.cumsum(degrees[order]), self._piece_size() // 2)
        return np.sort(ids[order[: max(1, int(fitting))]])

    def _try_few(self) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """For a few nodes of each type: their ids and then their neighbours', and their output."""
        rng, few = np.random.default_rng(0), {}
        sample: dict[str, np.ndarray] = {}
        for kind, count in self.scope.counts.items():
            if count:
                drawn = rng.integers(count, size=32 * _TRIAL_NODES)
                piece = self._pieces.around(kind, self._some(kind, drawn))
                few[kind] = piece.n_id[kind]
                sample |= self.caller(piece)
        return few, sample

    def _agrees_around(self, kind: str, n_id: np.ndarray, sample: np.ndarray) -> bool:
        """Whether the output stays the same when some of the neighbours get their edges too."""
        if sample.dtype.kind != "f":
            return True
        own = n_id[: len(sample)]
        more = np.union1d(own, self._some(kind, n_id[len(sample) :]))
        again = self.caller(self._pieces.around(kind, more))[kind][np.searchsorted(more, own)]
        tolerance = max(1e-4, 16 * torch.finfo(self.caller.dtype).eps)
        scale = np.abs(sample[np.isfinite(sample)]).max(initial=0)
        return np.allclose(again, sample, 0, tolerance * scale, equal_nan=True)
