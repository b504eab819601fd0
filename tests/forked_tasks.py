"""The processes of a job. They are forked from one that has imported torch and Lightning."""

import json
import multiprocessing
import os
import signal
import sys
import time

#: A job that takes this long has hung.
LIMIT_S = 300

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["graphspool._training.fit", "graphspool._cli", "torch._dynamo"])


def run_all(work, tasks):
    """`work(*arguments)` for each `(variables, log, *arguments)`. Returns the exit statuses."""
    processes = [
        _CONTEXT.Process(target=_start, args=(work, {**os.environ, **variables}, *rest))
        for variables, *rest in tasks
    ]
    deadline = time.monotonic() + LIMIT_S
    for process in processes:
        process.start()
    try:
        # One that has failed leaves the others waiting for it.
        while None in (ends := [of.exitcode for of in processes]) and 1 not in ends:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return ends
    finally:
        for process in processes:
            process.kill()
            process.join()


def _start(work, variables, log, *arguments):
    os.environ.clear()
    os.environ.update({name: str(value) for name, value in variables.items()})
    for number, suffix in [(1, ".out"), (2, ".err")]:
        os.dup2(os.open(log.with_suffix(suffix), os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    sys.exit(work(*arguments))


def train(arguments, signalled_step):
    """The command, which gets SIGUSR1 in the middle of that step."""
    from lightning.pytorch.utilities import rank_zero_only

    from graphspool._cli import main
    from graphspool._training.module import Learner

    # Lightning has read it at import, before this process had its variables.
    rank_zero_only.rank = int(os.environ["SLURM_PROCID"])
    step = Learner.training_step

    def training_step(self, batch, batch_idx):
        if self.global_step == signalled_step:
            os.kill(os.getpid(), signal.SIGUSR1)
        return step(self, batch, batch_idx)

    Learner.training_step = training_step
    return main([str(argument) for argument in arguments])


def meet(store, kept, seed):
    """Prints the seed of a sharded pass that rank 0 gives `seed`. The group's store is `kept`."""
    import torch.distributed as dist
    import torch.testing._internal.distributed.fake_pg

    import graphspool

    rank = int(os.environ["RANK"])
    shared = torch.distributed.FileStore(str(kept))
    dist.init_process_group("fake", store=shared, rank=rank, world_size=2)
    loader = graphspool.Loader(
        graphspool.open(store), [1], shard="even", seed=None if rank else seed
    )
    # Rank 0 comes second, so that the other first finds what the last rank 0 has left.
    if rank:
        shared.set(f"here/{seed}", "")
    shared.wait([f"here/{seed}"])
    list(loader)
    print(json.dumps(loader.seed))
