"""What the processes of `test_ranks.py` run: `rank_jobs.py JOB FOLDER [ARGUMENT]`."""

import json
import os
import signal
import sys
import warnings
import zlib
from datetime import timedelta
from pathlib import Path

import numpy as np

import graphspool

#: 11 and 5 batches, the last of each short.
TRAIN, VAL, BATCH = np.arange(103), np.arange(200, 247), 10
WIDTH, CLASSES = 64, 4


def train_loader(graph, **options):
    options = {"nodes": TRAIN, "batch_size": BATCH, "shuffle": True, **options}
    return graphspool.Loader(graph, [4, 3], **options)


def val_loader(graph, **options):
    return graphspool.Loader(graph, [4, 3], nodes=VAL, batch_size=BATCH, seed=0, **options)


def digest(batch):
    parts = (np.asarray(batch[name]).tobytes() for name in ("n_id", "edge_index", "x", "y"))
    return zlib.crc32(b"".join(parts))


def make_model():
    import torch

    torch.manual_seed(0)
    return torch.nn.Linear(WIDTH, CLASSES)


def total_loss(model, batch):
    """Over the seeds, of a model that sums each node's sampled neighbours."""
    import torch

    x, y, (src, dst) = (torch.as_tensor(batch[name]) for name in ("x", "y", "edge_index"))
    out = model(x.index_add(0, dst, x[src])[: batch.batch_size])
    return torch.nn.functional.cross_entropy(out, y[: batch.batch_size], reduction="sum")


def record(folder, name, rank, value):
    """Appends a line, so that a process that is killed loses nothing."""
    with open(folder / f"{name}{rank}.jsonl", "a") as file:
        print(json.dumps(value), file=file)


def fit(folder, train, val, dist):
    import torch

    rank, model = dist.get_rank(), make_model()
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), 0.001)
    for _ in range(2):
        for batch in train:
            optimizer.zero_grad()
            total_loss(ddp, batch).backward()
            optimizer.step()
            record(folder, "train", rank, digest(batch))
    total = torch.zeros(2, dtype=torch.float64)
    for batch in val:
        total += torch.tensor([total_loss(model, batch).item(), batch.batch_size])
    dist.all_reduce(total)
    record(folder, "end", rank, {"seed": train.seed, "val": total.tolist(), **train.stats()})
    if rank == 0:
        torch.save(model.state_dict(), folder / "weights.pt")


def failure(loader):
    try:
        return len(list(loader))
    except graphspool.Error as error:
        return str(error)


def torchrun(folder, store):
    import torch.distributed as dist

    graph = graphspool.open(store, scratch=folder / "scratch", hot_fraction=0.1)
    train = train_loader(graph, shard="even", plan="sweep", epochs=2)
    val = val_loader(graph, shard="exact")
    dist.init_process_group("gloo")
    rank, odd = dist.get_rank(), int(dist.get_rank() == 1)
    fit(folder, train, val, dist)

    late = train_loader(graph, shard="even")
    late.set_epoch(odd)
    loaders = {
        "batch_size": train_loader(graph, shard="even", batch_size=BATCH + odd),
        "seeds": train_loader(graph, shard="exact", nodes=TRAIN + odd),
        "seed": train_loader(graph, shard="even", seed=odd),
        "sampler": train_loader(graph, shard="even", shuffle=False, sampler=range(odd, 50 + odd)),
        "epoch": late,
        "one batch": train_loader(graph, shard="exact", batch_size=1000),
    }
    found = {name: failure(loader) for name, loader in loaders.items()}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found["unsharded"] = [failure(train_loader(graph)), [str(of.message) for of in caught]]
    dist.barrier()
    if rank == 0:
        dist.distributed_c10d._get_default_store().set_timeout(timedelta(seconds=0.3))
        found["alone"] = failure(train_loader(graph, shard="even"))
    record(folder, "errors", rank, found)
    dist.barrier()
    dist.destroy_process_group()


def host(folder, spools):
    import torch.distributed as dist

    train = graphspool.Spool(Path(spools, "train"), shard="even", shuffle=True)
    val = graphspool.Spool(Path(spools, "val"), shard="exact")
    dist.init_process_group("gloo")
    fit(folder, train, val, dist)
    dist.barrier()
    dist.destroy_process_group()


def resume(folder, store):
    """Dies after its 15th step, unless it finds a checkpoint."""
    loader, path = train_loader(store), folder / "state.json"
    resumed = path.exists()
    if resumed:
        loader.load_state_dict(json.loads(path.read_text()))
    for epoch in range(loader.state_dict()["epoch"], 3):
        for step, batch in enumerate(loader):
            record(folder, "train", 0, digest(batch))
            path.write_text(json.dumps(loader.state_dict()))
            if not resumed and (epoch, step) == (1, 3):
                os.kill(os.getpid(), signal.SIGKILL)


def build(folder, store):
    """One of three ranks that need the same hot file. Rank 0 has a slow disk."""
    from graphspool._engine import Settings
    from graphspool._graph import open_with

    rank = int(os.environ["RANK"])
    slow = {"folders": [store], "latency_s": 0.3, "reads_per_s": 1e6, "bytes_per_s": 1e9}
    settings = Settings.of(
        scratch=folder / "scratch", hot_fraction=0.5, slow_disk=None if rank else slow
    )
    loader = train_loader(open_with(store, settings), shard="exact", seed=5)
    for batch in loader:
        record(folder, "train", rank, digest(batch))
    record(folder, "end", rank, loader.stats())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (torchrun, host, resume, build)}
    jobs[sys.argv[1]](Path(sys.argv[2]), sys.argv[3])
