"""A layer's edges as a sparse matrix, which aggregates without copying a row for every edge."""

import warnings

import torch
from torch import Tensor


def adjacency(edges: Tensor, values: Tensor, targets: int, sources: int) -> Tensor:
    """CSR, with a row for each target. An edge that was drawn twice counts twice."""
    starts, ends = edges[0], edges[1].contiguous()
    # A sampler's edges are in order already, but to look would make the host wait for a device.
    if not (ends.is_cpu and bool((ends[1:] >= ends[:-1]).all())):
        ends, order = ends.sort(stable=True)
        starts, values = starts[order], values[order]
    offsets = torch.searchsorted(ends, torch.arange(targets + 1, device=ends.device))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        return torch.sparse_csr_tensor(
            offsets, starts.contiguous(), values, (targets, sources), check_invariants=False
        )
