"""Runs loaders on graphs that are described as plain dicts, and gives their batches as dicts.

`python pyg_peer.py JOBS RESULTS` does so with PyG's own loaders, in an environment with pyg-lib.
"""

import sys
import warnings

import torch
from torch_geometric.data import Data, HeteroData


def to_data(graph):
    """`graph` has the attributes of each node type and relation, and under None the others."""
    if len(graph) == 1:
        return Data(**graph[None])
    data = HeteroData()
    for owner, attributes in graph.items():
        (data._global_store if owner is None else data[owner]).update(attributes)
    return data


def run(loaders, job, data=None):
    torch.manual_seed(0)
    data = to_data(job["graph"]) if data is None else data
    loader = getattr(loaders, job["loader"])(data, **job["arguments"])
    batches = [{store._key: dict(store.items()) for store in batch.stores} for batch in loader]
    assert len(batches) == len(loader)
    return job_counts(job, batches) if job.get("count") else batches


def job_counts(job, batches):
    """For each batch, how often it has each node and each edge, and how many of them in all."""
    columns = []
    for owner, attributes in job["graph"].items():
        for ids, column in (("n_id", "x"), ("e_id", "edge_attr")):
            if column in attributes:
                size = len(attributes[column])
                counts = torch.stack([of[owner][ids].bincount(minlength=size) for of in batches])
                columns += [counts, counts.sum(1, keepdim=True)]
    return torch.cat(columns, dim=1)


if __name__ == "__main__":
    import torch_geometric

    assert torch_geometric.typing.WITH_PYG_LIB, "this environment has no pyg-lib"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    results = {}
    for name, job in torch.load(sys.argv[1], weights_only=True).items():
        print(name, flush=True)
        try:
            results[name] = run(torch_geometric.loader, job)
        except Exception as error:
            results[name] = f"PyG raised {error!r}"
    torch.save(results, sys.argv[2])
