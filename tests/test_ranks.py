"""Jobs of real processes, each compared with one process that does the same."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import rank_jobs
from rank_jobs import CLASSES, VAL, WIDTH, digest, train_loader, val_loader

import graphspool

torch = pytest.importorskip("torch")

JOBS = rank_jobs.__file__
#: A job that takes this long has hung.
LIMIT_S = 180


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("ranks"), np.random.default_rng(0)
    np.save(folder / "edge_index.npy", random.integers(0, 3000, (2, 20000)))
    np.save(folder / "x.npy", random.normal(size=(3000, WIDTH)).astype(np.float32))
    np.save(folder / "y.npy", random.integers(0, CLASSES, 3000))
    graphspool.import_graph(folder, folder / "graph.gs")
    return folder / "graph.gs"


@pytest.fixture
def start():
    """Starts Python in a process group of its own, which ends with the test."""
    started = []

    def start(*arguments, stderr=None, **variables):
        command = [sys.executable, *map(str, arguments)]
        env = {**os.environ, "OMP_NUM_THREADS": "1", **{k: str(v) for k, v in variables.items()}}
        started.append(subprocess.Popen(command, env=env, stderr=stderr, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
                os.killpg(process.pid, signal.SIGCONT)
        process.communicate()


def rendezvous():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": server.getsockname()[1]}


def read(folder, name, rank):
    return list(map(json.loads, (folder / f"{name}{rank}.jsonl").read_text().splitlines()))


def until(condition):
    deadline = time.monotonic() + LIMIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def check_training(folder, world, alone):
    """Each rank took its turn of the batches of `alone`, and its first again if one was lacking."""
    epochs = [[digest(batch) for batch in alone] for _ in range(2)]
    for rank in range(world):
        steps = -(-len(alone) // world)
        expected = [(2 * epoch[rank::world])[:steps] for epoch in epochs]
        assert read(folder, "train", rank) == expected[0] + expected[1]


def check_score(folder, world, store, epoch=0):
    model, val = rank_jobs.make_model(), val_loader(store)
    model.load_state_dict(torch.load(folder / "weights.pt"))
    val.set_epoch(epoch)
    loss = sum(rank_jobs.total_loss(model, batch).item() for batch in val)
    for rank in range(world):
        assert read(folder, "end", rank)[0]["val"] == pytest.approx([loss, len(VAL)], rel=1e-6)


def seed_of(folder):
    return read(folder, "end", 0)[0]["seed"]


@pytest.mark.parametrize("world", [2, 3])
def test_torchrun(start, store, tmp_path, world):
    where = rendezvous()
    options = [f"--{name.lower()}={value}" for name, value in where.items()]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={world}", *options]
    assert start(*launcher, JOBS, "torchrun", tmp_path, store).wait(LIMIT_S) == 0
    check_training(tmp_path, world, train_loader(store, seed=seed_of(tmp_path)))
    check_score(tmp_path, world, store)

    ends = [read(tmp_path, "end", rank)[0] for rank in range(world)]
    assert all(end["packed_batches"] == end["batches"] for end in ends)
    for rank in range(world):
        (found,) = read(tmp_path, "errors", rank)
        assert "batch_size is 10 on rank 0 and 11 on rank 1" in found["batch_size"]
        assert "seed is 0 on rank 0 and 1 on rank 1" in found["seed"]
        assert "epoch is 0 on rank 0 and 1 on rank 1" in found["epoch"]
        assert "checksum of the seeds" in found["seeds"]
        assert "sampler's order" in found["sampler"]
        assert found["one batch"] == (rank == 0)
        assert found["unsharded"][0] == 11 and "not sharded" in found["unsharded"][1][0]
    assert f"for ranks {list(range(1, world))}" in read(tmp_path, "errors", 0)[0]["alone"]


def test_two_hosts_with_only_their_parts_of_a_spool(start, store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "graph.gs")
    graph = graphspool.open(copy, hot_fraction=0.1)
    train_loader(graph, seed=1).spool(tmp_path / "whole/train", 2, world_size=2)
    val_loader(graph).spool(tmp_path / "whole/val", world_size=2)
    shutil.rmtree(copy)
    where, hosts = rendezvous(), []
    for rank in range(2):
        own, others = tmp_path / f"host{rank}", shutil.ignore_patterns(f"rank{1 - rank}")
        shutil.copytree(tmp_path / "whole", own, ignore=others)
        assert [path.name for path in own.glob("train/rank*")] == [f"rank{rank}"]
        place = {"RANK": rank, "WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "XDG_CACHE_HOME": own}
        hosts.append(start(JOBS, "host", tmp_path, own, **where, **place))
    assert [host.wait(LIMIT_S) for host in hosts] == [0, 0]
    alone = graphspool.Spool(tmp_path / "whole/train", shuffle=True, seed=seed_of(tmp_path))
    check_training(tmp_path, 2, alone)
    check_score(tmp_path, 2, store)


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning(start, store, tmp_path, strategy):
    pytest.importorskip("lightning")
    pytest.importorskip("torch_geometric")
    command = (Path(JOBS).with_name("lightning_job.py"), strategy, tmp_path, store)
    if strategy == "ddp":
        assert start(*command).wait(LIMIT_S) == -signal.SIGKILL
        assert len(read(tmp_path, "train", 1)) == 6 + 2
    assert start(*command).wait(LIMIT_S) == 0
    check_training(tmp_path, 2, train_loader(store, seed=seed_of(tmp_path)))
    check_score(tmp_path, 2, store, epoch=1)


def test_a_killed_run_resumes_at_the_next_batch(start, store, tmp_path):
    assert start(JOBS, "resume", tmp_path, store).wait(LIMIT_S) == -signal.SIGKILL
    assert len(read(tmp_path, "train", 0)) == 11 + 4
    assert start(JOBS, "resume", tmp_path, store).wait(LIMIT_S) == 0
    alone = train_loader(store, seed=json.loads((tmp_path / "state.json").read_text())["seed"])
    assert read(tmp_path, "train", 0) == [digest(batch) for _ in range(3) for batch in alone]


def test_another_rank_takes_over_from_a_killed_builder(start, store, tmp_path):
    def rank(number, **options):
        place = {"RANK": number, "WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
        return start(JOBS, "build", tmp_path, store, **place, **options)

    builder = rank(0)
    until(lambda: builder.poll() is not None or list(tmp_path.glob("scratch/hot*.partial/*.bin")))
    assert builder.poll() is None
    builder.send_signal(signal.SIGSTOP)
    others = [rank(number, stderr=subprocess.PIPE) for number in (1, 2)]
    for process in others:
        shown = b""
        while b"waiting" not in shown:
            more = process.stderr.read1()
            assert more, shown
            shown += more
    builder.kill()
    assert [process.wait(LIMIT_S) for process in others] == [0, 0]
    alone = [digest(batch) for batch in train_loader(store, seed=5)]
    for number in (1, 2):
        assert read(tmp_path, "train", number) == alone[number::3]
        # Half of the rows are labels, which are cold here. Without a hot file, all would be.
        assert read(tmp_path, "end", number)[0]["hit_rate"] > 0.25
    assert [path.parent.suffix for path in tmp_path.glob("scratch/hot*/rows.bin")] == [""]
